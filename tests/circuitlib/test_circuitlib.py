import math
import subprocess
import sys

import pytest

from w2c.circuitlib import copy, heads_of, just_before, key_has, run_circuit, trace_circuit
from w2c.circuitlib.operators import OPERATORS, TokenScores

ABA = ["<s>", " Ann", " Bob", " Ann", " to"]
ABB = ["<s>", " Ann", " Bob", " Bob", " to"]
CDC = ["<s>", " Cy", " Di", " Cy", " to"]


def other_name(t):
    repeat = t.head({"L0H0": 1}, 20 * t.first_token + 40 * t.induction)
    subject = t.head({"L1H0": 1}, 20 * t.first_token + 40 * key_has(repeat))
    avoided = just_before(subject.via(repeat)) + t.key_is("repeated")
    mover = t.head({"L2H0": 3, "L2H1": 1}, 40 * t.key_is("capitalised") - 80 * avoided)
    scores = 4 * copy(mover)
    return locals()


@pytest.mark.parametrize(
    ("swap", "expected"),
    [
        (None, {" Bob": 4}),
        ({"L5H5": ABB}, {" Bob": 4}),  # A head that the circuit does not name.
        ({"L0H0": ABB}, {" Ann": 4}),  # A position comes across, and the tokens are still the prompt's.
        ({"L1H0": ["<s>", " Cy", " Di", " Di", " to"]}, {" Ann": 4}),
        ({"L2H0": CDC}, {" Di": 3, " Bob": 1}),  # A token comes across, by the head's share.
        ({"L2H0": CDC, "L2H1": ABB}, {" Di": 3, " Ann": 1}),
    ],
)
def test_a_swap_takes_all_that_a_head_writes_from_the_other_run(swap, expected):
    scores = run_circuit(other_name, ABA, swap)
    assert {token: score for token, score in scores.items() if score > 1e-3} == pytest.approx(expected, abs=1e-3)


def test_trace_and_heads():
    traced = trace_circuit(other_name, ABA)
    assert list(traced) == ["repeat", "subject", "mover", "scores"]
    assert traced["repeat"]["token"] == [None, None, None, " Bob", None]
    assert traced["subject"]["where"][-1].argmax() == 3
    assert heads_of(other_name) == ["L0H0", "L1H0", "L2H0", "L2H1"]


@pytest.mark.parametrize(
    ("circuit", "tokens", "swap", "message"),
    [
        (other_name, "Ann", None, "must be a list"),
        (other_name, ABA, {"L0H0": ABB[:4]}, "L0H0 must be a list of 5"),
        (lambda t: t.head({"mover": 1}, 0), ABA, None, "a share above 0"),
        (lambda t: [t.head({"L0H0": 1}, 0) for _ in range(2)], ABA, None, "L0H0 is in two head groups"),
    ],
)
def test_misuse_is_named(circuit, tokens, swap, message):
    with pytest.raises(ValueError, match=message):
        run_circuit(circuit, tokens, swap)


def test_operators():
    assert OPERATORS["copy"].of_token("Ann", True) == {" Ann": 1}
    assert OPERATORS["first_letter"].of_token(" river", False) == {"R": 1}
    following = [
        next(iter(OPERATORS["next_in_list"].of_token(token)), None)
        for token in (" Sunday", "09", " 9", " B", " ten", " cat", "²")
    ]
    assert following == [" Monday", "10", " 10", " C", " eleven", None, None]
    assert [token for token, score in OPERATORS["larger"].of_token("96").items() if score] == ["97", "98", "99"]
    assert OPERATORS["difference"].of_token("32")["05"] == -0.27
    assert OPERATORS["near"].of_token(" 7")[" 32"] == pytest.approx(1 / math.e)
    assert OPERATORS["lookup"].of_token(" Ann", {" she": "Eva Ann", " he": "Anne"}) == {" she": 1}


def test_it_needs_no_torch():
    subprocess.run([sys.executable, "-c", "import sys, w2c.circuitlib; sys.exit('torch' in sys.modules)"], check=True)


def test_scores_can_be_summed_and_divided():
    assert sum([TokenScores(a=1.0), TokenScores(a=2.0, b=1.0)]) / 2 == {"a": 1.5, "b": 0.5}


@pytest.mark.parametrize("returned", [None, {}])
def test_a_circuit_without_scores_is_told_so(returned):
    with pytest.raises(ValueError, match="must set `scores`"):
        run_circuit(lambda t: returned, ["a"])
