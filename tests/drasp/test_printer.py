import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from w2c.drasp import Program, aggregate, element_wise_op, pos, project, select, sharpen, token
from w2c.drasp.names import name_statements
from w2c.drasp.patterns import IndexPattern, PatternTerm
from w2c.drasp.printer import print_program
from w2c.drasp.tensors import PatternSum

TOKENS = ("a", "b", "7", "<bos>", "<eos>")
INDEX = st.integers(0, 4)


def on(axis):
    return st.one_of(
        st.builds(IndexPattern, st.sampled_from(["is", "not", "below"]), st.tuples(INDEX), st.just(axis)),
        st.builds(IndexPattern, st.just("residue"), st.tuples(st.just(2), st.integers(0, 1)), st.just(axis)),
        st.just(IndexPattern("index", (), axis)),
    )


RELATIONS = st.one_of(
    st.builds(IndexPattern, st.just("offset"), st.tuples(st.integers(-10, 10))),
    st.builds(IndexPattern, st.just("periodic"), st.tuples(st.just(3), st.integers(0, 2))),
    st.builds(IndexPattern, st.sampled_from(["larger", "smaller", "distance", "nearness"])),
)


def rules(*patterns):
    products = st.one_of(*(st.tuples(*factors) for factors in patterns))
    terms = st.builds(PatternTerm, products, st.sampled_from([1.0, -1.0, 2.5, -11.0, 1e-05]))
    return st.builds(PatternSum, st.lists(terms, min_size=1, max_size=6).map(tuple))


ENTRY = [st.builds(IndexPattern, st.just("is"), st.tuples(INDEX), st.just(axis)) for axis in "qk"]
MATRICES = rules([RELATIONS], [RELATIONS, RELATIONS], [on("q"), on("k")], [on("k")], ENTRY)
VECTORS = rules([on("k")], ENTRY[1:])


def named(projections, tokens=TOKENS):
    names = name_statements(Program(projections, 5, 12).statements, tokens)
    return Program(projections, 5, 12, {name: node for node, name in names.items()})


def executed(listing):
    namespace = {}
    exec(listing.code, namespace)
    return namespace


@given(MATRICES, MATRICES, VECTORS, MATRICES, VECTORS, st.booleans())
def test_the_printed_program_computes_the_same(by_position, by_token, by_key, readout, bias, by_sign):
    selectors = [select(pos, pos, op=by_position), select(token, token, op=by_token), select(k=token, op=by_key)]
    fetched = element_wise_op(aggregate(selectors, token), sharpen(2))
    program = named([project(fetched, op=readout), project(op=bias)])
    listing = print_program(program, TOKENS, by_sign=by_sign)
    ids = [3, 0, 2, 1, 1, 4, 0]
    np.testing.assert_allclose(executed(listing)["run"](ids, 2), program.run(ids, 2), atol=1e-9)
    assert all(listing.comments.values())


def test_names_and_comments_say_what_a_line_does():
    back = select(pos, pos, op=PatternSum((PatternTerm((IndexPattern("offset", (-1,)),), 20),)))
    code = print_program(
        named([project(aggregate(back, token), op=PatternSum((PatternTerm((IndexPattern("offset", (0,)),)),)))]), TOKENS
    ).code
    assert "# Look at the previous position.\nat_previous = select(" in code
    assert "previous_token = aggregate(at_previous, token)" in code
    assert "# Predict the token in previous_token." in code


def entry(row, column, value):
    return PatternTerm((IndexPattern("is", (row,), "q"), IndexPattern("is", (column,), "k")), value)


def test_a_table_read_by_sign_shows_its_threshold():
    depth = project(aggregate(v=token), op=PatternSum((entry(0, 0, -2), entry(1, 0, 2), entry(3, 0, 7))))
    code = print_program(named([depth]), TOKENS, by_sign=True).code
    assert "# a may follow if count(a) - count(b) < 3.5 count(<bos>)." in code


def test_a_threshold_is_not_rounded():
    thirds = PatternSum((entry(0, 0, -3), entry(1, 0, 3), entry(3, 0, 2)))
    code = print_program(named([project(aggregate(v=token), op=thirds)]), TOKENS, by_sign=True).code
    assert "count(a) - count(b) < 2/3 count(<bos>)." in code
    bias = PatternSum(
        (PatternTerm((IndexPattern("is", (0,), "k"),), 2), PatternTerm((IndexPattern("is", (1,), "k"),), -2))
    )
    code = print_program(named([project(op=bias)]), TOKENS, by_sign=True).code
    assert "# a may always follow.\n# b may never follow." in code


@pytest.mark.parametrize(
    ("q", "k", "patterns", "coefficient", "name"),
    [
        (None, token, [IndexPattern("is", (3,), "k")], -30, "at_non_bos"),
        (None, token, [IndexPattern("below", (3,), "k")], -30, "at_other"),
        (None, pos, [IndexPattern("index", (), "k")], 4, "at_recent"),
        (token, token, [IndexPattern("offset", (0,))], 9, "at_matching"),
        (token, token, [IndexPattern("offset", (1,))], 9, "at_plus1"),
        (token, token, [IndexPattern("larger"), IndexPattern("nearness")], 9, "at_next_larger"),
        (token, token, [IndexPattern("larger"), IndexPattern("distance")], 9, "at_larger"),
        (aggregate(v=pos), pos, [IndexPattern("offset", (-1,))], 9, "at_minus1"),
    ],
)
def test_a_selectors_name_says_where_it_looks(q, k, patterns, coefficient, name):
    selector = select(q, k, op=PatternSum((PatternTerm(tuple(patterns), coefficient),)))
    assert named([project(aggregate(selector, token), op=np.eye(5))]).names[selector] == name


def comments(*selectors):
    return print_program(named([project(aggregate(selectors, token), op=np.eye(5))]), TOKENS).comments


def test_a_penalty_on_distance_finds_the_next_token_only_with_a_bonus_for_its_side():
    bonus, penalty = (
        PatternTerm((IndexPattern("larger"),), 40),
        PatternTerm((IndexPattern("larger"), IndexPattern("distance")), -0.5),
    )
    assert (
        "at the next larger token" in comments(select(token, token, op=PatternSum((bonus, penalty))))["at_next_larger"]
    )
    assert "next" not in comments(select(token, token, op=PatternSum((penalty,))))["at_other"]


def test_a_comment_keeps_the_condition_on_a_slope():
    patterns = (IndexPattern("below", (3,), "k"), IndexPattern("index", (), "k"))
    largest, smallest = (select(k=token, op=PatternSum((PatternTerm(patterns, slope),))) for slope in (2, -2))
    assert comments(smallest)["at_smallest"] == "Look less at a larger token where token has an id below that of <bos>."
    assert comments(largest)["at_largest"] == "Look at the largest token where token has an id below that of <bos>."


def test_an_aggregate_is_named_for_what_it_is_known_to_seek():
    avoid = select(k=token, op=PatternSum((PatternTerm((IndexPattern("is", (3,), "k"),), -30),)))
    third = select(pos, pos, op=PatternSum((PatternTerm((IndexPattern("periodic", (3, 0)),), 7),)))
    assert "period3_token" in comments(avoid, third)
    assert "fetched_token" in comments(third, select(k=token, op=np.ones(5)))


@pytest.mark.parametrize("name", ["</script>", "x\nimport os", '"""', "é", "", "A", "None", "{0}", "\\", "\x00"])
def test_a_tokens_name_stays_text(name):
    tokens = (name, "a", *TOKENS[2:])
    at = select(k=token, op=PatternSum((PatternTerm((IndexPattern("is", (0,), "k"),), 9),)))
    program = named(
        [project(aggregate(at, token), op=PatternSum((entry(0, 1, 1), entry(1, 0, 2), entry(0, 0, 3))))], tokens
    )
    namespace = executed(print_program(program, tokens, by_sign=True))
    assert "os" not in namespace
    np.testing.assert_allclose(namespace["run"]([1, 0, 2]), program.run([1, 0, 2]))


def test_a_comment_tells_the_query_from_the_key_and_a_share_from_a_token():
    assert comments(select(token, token, op=PatternSum((entry(3, 3, 9),))))["at_bos"] == (
        "If the current token is <bos>, look where token is <bos>."
    )
    few, many = (PatternSum(tuple(entry(row % 5, row // 5, 1) for row in range(count))) for count in (1, 7))
    said = [print_program(named([project(aggregate(v=token), op=op)]), TOKENS).comments for op in (few, many)]
    assert [one["from_histogram"] for one in said] == [
        "Predict a by the share of histogram that is a.",
        "A table of what each token in histogram adds to each output.",
    ]


def test_a_threshold_with_mixed_signs_sets_for_against_against():
    mixed = PatternSum((entry(0, 0, 4), entry(1, 0, -1), entry(2, 0, 300)))
    code = print_program(named([project(aggregate(v=token), op=mixed)]), TOKENS, by_sign=True).code
    assert "# a may follow if 4 count(a) + 300 count(7) > count(b)." in code
