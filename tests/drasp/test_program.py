import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from w2c import drasp
from w2c.drasp import Program, aggregate, element_wise_op, pos, project, select, table, token

IDS = st.lists(st.integers(0, 4), min_size=1, max_size=12)


def induction():
    at_previous = select(q=pos, k=pos, op=lambda q, k: 50 * (k == q - 1))
    previous = aggregate(at_previous, token)
    at_match = select(q=token, k=previous, op=lambda q, k: 50 * (k == q))
    following = aggregate(at_match, token)
    return Program([project(following, op=np.eye(5))], vocabulary=5, positions=20, names=locals())


def counting():
    histogram = aggregate(v=token)
    return Program([project(histogram, op=lambda v, out: out == v)], vocabulary=5, positions=20, names=locals())


def test_an_induction_head_repeats_what_followed_before():
    assert induction().run([4, 1, 2, 3, 1, 2], position_offset=7).argmax(-1)[-2:].tolist() == [2, 3]


@given(IDS)
def test_a_uniform_aggregate_is_the_running_histogram(ids):
    expected = np.eye(5)[ids].cumsum(0) / np.arange(1, len(ids) + 1)[:, None]
    np.testing.assert_allclose(counting().trace(ids)["histogram"], expected)


@given(IDS, IDS)
def test_later_tokens_change_nothing_earlier(ids, more):
    program = induction()
    np.testing.assert_allclose(program.run(ids + more[:5])[: len(ids)], program.run(ids), atol=1e-12)


def test_a_selector_that_excludes_every_key_gives_the_uniform_mean():
    nowhere = select(k=token, op=lambda k: np.where(k == 4, 0, -np.inf))
    program = Program([project(aggregate(nowhere, token), op=np.eye(5))], 5, 9)
    np.testing.assert_allclose(program.run([0, 1, 4]), [[1, 0, 0, 0, 0], [0.5, 0.5, 0, 0, 0], [0, 0, 0, 0, 1]])


def test_a_patch_reaches_the_logits():
    assert counting().trace([0, 0], patch={"histogram": np.eye(5)[[3, 4]]})["logits"].argmax(-1).tolist() == [3, 4]
    with pytest.raises(ValueError, match="no statement named 'histgram'"):
        counting().trace([0], patch={"histgram": 0})


def test_a_line_that_no_projection_reads_can_be_looked_at():
    histogram = aggregate(v=token)
    surplus = element_wise_op(histogram, lambda h: h[0] - h[1])
    stale = project(token, op=np.eye(3))
    program = Program([project(histogram, op=np.eye(5))], 5, 9, names=locals())
    assert len(program.statements) == 2
    assert program.trace([0, 1])["surplus"].tolist() == [[1], [0]]
    assert program.trace([0], patch={"histogram": np.eye(5)[[1]]})["surplus"].tolist() == [[-1]]
    with pytest.raises(KeyError):
        program.trace([0])["surplos"]


def test_edits_that_would_go_wrong_silently_are_named():
    with pytest.raises(ValueError, match=r"entry at row 0, column 5, and the shape is \(5, 5\)"):
        Program([project(token, op=table({0: {5: 1}}))], 5, 9).run([0])
    hard = select(q=token, k=aggregate(v=token), op=lambda q, k: np.where(k == q, 0, -np.inf))
    with pytest.raises(ValueError, match="In hard: an infinite op"):
        Program([project(aggregate(hard, token), op=np.eye(5))], 5, 9, names=locals()).run([0, 1])
    with pytest.raises(ValueError, match=r"patch for histogram has the shape \(5,\), and needs \(2, 5\)"):
        counting().trace([0, 1], patch={"histogram": np.ones(5)})
    with pytest.raises(ValueError, match="position_offset must be a whole number"):
        induction().run([0], 1.5)


def test_rounding_keeps_so_many_bits():
    assert counting().run([0, 1, 1], bits=2)[-1].tolist() == [0.25, 0.75, 0, 0, 0]


def test_a_position_free_program_has_no_length_limit():
    assert counting().position_free
    assert counting().run([1] * 100).shape == (100, 5)
    assert not induction().position_free
    with pytest.raises(ValueError, match="do not fit the 20 positions"):
        induction().run([1] * 21)


def test_a_users_function_sees_one_vector_at_a_time():
    depth = element_wise_op(aggregate(v=token), lambda x: (x[0] - x[1]) / x[4])
    program = Program([project(depth, op=table({0: {2: 1}})), project(op=table({3: 7}))], 5, 9)
    np.testing.assert_allclose(program.run([4, 0, 0, 1])[:, 2:4], [[0, 7], [1, 7], [2, 7], [1, 7]])


@pytest.mark.parametrize(
    ("op", "inputs", "expected"),
    [
        (drasp.harden, [[0.4, 0.4, 0.2]], [1, 0, 0]),
        (drasp.sharpen(2), [[0.75, 0.25]], [0.9, 0.1]),
        (drasp.exists(), [[0.99, 0.01, 0]], [1, 1, 0]),
        (drasp.for_all(), [[0.99, 0.01]], [1, 0]),
        (drasp.balance(0, 1), [[0.4, 0.4, 0.2]], [0, 1, 0]),
        (drasp.equal, [[0, 1], [0.3, 0.7]], [0.7]),
        (drasp.combine, [[0, 1], [0.3, 0.7]], [0, 0, 0.3, 0.7]),
        (drasp.difference(3), [np.eye(9)[7], np.eye(9)[2]], [0, 0, 1]),
        (drasp.count_from(1, 4), [[0.67, 0.33]], [0, 0, 1, 0]),
        (drasp.count_from(1, 4), [[1, 0]], [0, 0, 0, 1]),
        (drasp.add(4), [np.eye(3)[2], np.eye(2)[1]], [0, 0, 0, 1]),
        (drasp.add(3), [np.eye(3)[2], np.eye(2)[1]], [0, 0, 0]),
        (drasp.subtract(3), [np.eye(3)[2], np.eye(2)[1]], [0, 1, 0]),
        (drasp.subtract(3, lowest=-1), [np.eye(3)[0], np.eye(2)[1]], [1, 0, 0]),
    ],
)
def test_library_operators(op, inputs, expected):
    np.testing.assert_allclose(op(*map(np.array, inputs)), expected)


def test_mistakes_are_named():
    with pytest.raises(TypeError, match=r"aggregate\(v=...\)"):
        aggregate(token)
    with pytest.raises(ValueError, match="In line1: its op has the shape"):
        Program([project(token, op=np.eye(3))], 5, 9).run([0])
    with pytest.raises(ValueError, match="from 0 to 4"):
        counting().run([5])
    assert counting().run([]).shape == (0, 5)


def test_the_language_does_not_import_torch():
    code = "import sys, w2c.drasp; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
