import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import jensenshannon

from tests.tiny_models import PREVIOUS_TOKEN
from w2c.heads.overlap import TextBlind, iou, iou_with_and_without_first, jensen_shannon, uniform
from w2c.heads.programs import HeadPrograms, prefix_cuts

TOKENS = ["A", " cat", " saw", " a", " dog", ".", " It", " ran"]


def program(body):
    return f"import numpy as np\n\ndef attend(tokens):\n    n = len(tokens)\n    {body}\n"


PEEKS = "return np.ones((n, n)) + np.diag([t == '.' for t in tokens[1:] + ['']])"
FAULTS = {
    "return np.full((n, n), np.nan)": "NaN",
    "return np.eye(n + 1)": "shape",
    "return None": "None",
    "return [['a'] * n] * n": "array of numbers",
    "return -np.eye(n)": "negative",
    "return np.eye(n, k=1)": "all of it on later tokens",
    "return np.ones((10**5, 10**5))": "memory",
    "import subprocess": "imports subprocess",
    PEEKS: "looks at later tokens.*row 4",
    "return np.ones((n, n)) + n * np.eye(n)": "looks at later tokens",
}


@pytest.fixture(scope="module")
def checked():
    with HeadPrograms({body: program(body) for body in FAULTS} | {"good": PREVIOUS_TOKEN}, causal=True) as programs:
        return programs, programs.attend_checked(TOKENS, prefix_cuts(len(TOKENS), 0))


@pytest.mark.parametrize(("body", "reason"), FAULTS.items())
def test_a_faulty_program_is_rejected_with_its_reason_and_the_others_go_on(checked, body, reason):
    programs, matrices = checked
    assert re.search(reason, programs.rejected[body])
    assert list(matrices) == programs.accepted == ["good"]


def test_matrices_are_masked_and_normalised():
    with HeadPrograms({0: program("return [[2] * n] * n")}, causal=True) as programs:
        np.testing.assert_allclose(programs.attend_checked(TOKENS, [1, 5])[0], uniform(len(TOKENS), True))


def test_an_encoders_program_may_look_ahead():
    with HeadPrograms({0: program(PEEKS)}, causal=False) as programs:
        assert programs.attend_checked(TOKENS, range(8))[0][4, 4] == pytest.approx(2 / 9)


@given(st.integers(0, 2**32), st.integers(2, 9))
def test_measures_agree_with_their_definitions(seed, size):
    first, second = np.random.default_rng(seed).dirichlet(np.ones(size), (2, size))
    missed = np.abs(first - second).sum() / 2
    assert iou(first, second) == pytest.approx((size - missed) / (size + missed))
    assert jensen_shannon(first, second) == pytest.approx(jensenshannon(first, second, base=2, axis=1).mean())


def test_the_text_blind_mean_averages_by_position_and_covers_longer_texts():
    blind = TextBlind(1, 4, causal=True)
    blind.add(np.array([[[1, 0], [1, 0]]]))
    blind.add(np.eye(3)[None])
    expected = [[1, 0, 0, 0], [0.5, 0.5, 0, 0], [0, 0, 1, 0], [0, 0, 1, 0]]
    np.testing.assert_allclose(blind.predict(4)[0], expected, atol=1e-6)


def test_the_text_blind_mean_of_an_encoder_follows_the_separator():
    blind = TextBlind(1, 8, causal=False)
    blind.add(np.tile(np.eye(6)[-1], (1, 6, 1)))
    np.testing.assert_allclose(blind.predict(4)[0, :, -1], 1)


def test_several_sandboxes_give_each_program_its_own_matrix_and_a_failure_spoils_no_other():
    sources = {key: program(f"return np.ones((n, n)) + {key} * np.eye(n)") for key in range(32)}
    sources[5] = program("return np.ones((n, n)) * (1 // (n - 3)) ** 0")
    with HeadPrograms(sources, causal=False, cores=2) as programs:
        for size in (2, 3, 4):
            found = programs.attend(TOKENS[:size], range(31, -1, -1))
            assert len(found) == 32 - (size > 2)
            assert all(found[key][0, 0] == pytest.approx((1 + key) / (size + key)) for key in found.keys() - {5})
    assert "ZeroDivisionError" in programs.rejected[5]


@pytest.mark.parametrize("size", [1, 5, 200])
def test_both_ious_at_once_equal_each_alone(size):
    random = np.random.default_rng(size)
    actual = random.random((3, size, size), np.float32)
    for predicted in (random.random((3, size, size), np.float32), uniform(size, True)):
        alone = [iou(predicted, actual), iou(predicted[..., 1:], actual[..., 1:])]
        np.testing.assert_allclose(iou_with_and_without_first(predicted, actual), alone, rtol=1e-5)
