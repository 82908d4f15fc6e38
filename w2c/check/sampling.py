"""Tests whether a metric that was measured again differs from the stored one by more than chance."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from w2c.check.result import Check

# A verification makes some ten checks, so about one sound run in a thousand fails by chance.
FALSE_ALARM = 1e-4
_ROUNDING = 1e-6  # Means that differ by this share of their size are equal in single precision.


def rate_check(name: str, stored: float, stored_count: int, hits: int, count: int) -> Check:
    """Compare a stored share of `stored_count` independent trials with `hits` in `count` new ones, by Fisher's test."""
    detail = f"{hits:,} of {count:,} ({hits / max(count, 1):.2%}); the run has {stored:.2%} of {stored_count:,}"
    stored_hits = round(stored * stored_count)
    test = stats.fisher_exact([[stored_hits, stored_count - stored_hits], [hits, count - hits]])
    return Check(name, bool(test.pvalue >= FALSE_ALARM), detail)


def mean_check(name: str, stored: float, stored_count: int, values: ArrayLike, *, slack: float = 0.0) -> Check:
    """Compare a stored mean of `stored_count` independent values with the mean of new `values`, by a t-test.

    The two may differ by `slack` beyond their sampling error.
    """
    sample = np.asarray(values, dtype=np.float64).ravel()
    mean = float(sample.mean())
    margin = slack + _ROUNDING * abs(stored)
    if len(sample) > 1 and math.isfinite(mean):
        error = sample.std(ddof=1) * math.sqrt(1 / len(sample) + 1 / max(stored_count, 1))
        margin += float(stats.t.isf(FALSE_ALARM / 2, len(sample) - 1) * error)
    return Check(name, abs(mean - stored) <= margin, f"{mean:.6g}; the run has {stored:.6g} (allowed: ±{margin:.2g})")
