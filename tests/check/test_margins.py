import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from w2c.check.margins import FALSE_CLAIM, Margin


@given(st.integers(0, 999), st.integers(2, 40), st.floats(0, 2))
def test_a_margin_is_clear_when_a_one_sided_t_test_says_so(seed, count, shift):
    differences = np.random.default_rng(seed).normal(shift, size=count)
    margin = Margin.of(differences)
    assert margin.standard_error == pytest.approx(stats.sem(differences))
    assert margin.criterion("margin", 0).passed == (
        stats.ttest_1samp(differences, 0, alternative="greater").pvalue < FALSE_CLAIM
    )


def test_documents_are_weighted_by_their_tokens():
    margin = Margin.of(np.array([2.0, 20.0]), np.array([1, 10]))
    assert (margin.mean, margin.standard_error) == (2, 0)
