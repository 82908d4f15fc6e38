"""Measures by how much programs beat a baseline on the same documents, and tests that against sampling error."""

import math

import numpy as np
from scipy.special import stdtrit

from w2c.runs.record import Criterion, Stored

# The chance that programs which are only as good as a baseline are said to beat it.
FALSE_CLAIM = 0.01


class Margin(Stored):
    """A mean difference in favour of the programs. One document gives no standard error."""

    mean: float | None
    standard_error: float | None
    documents: int

    @staticmethod
    def of(differences: np.ndarray, tokens: np.ndarray | None = None) -> "Margin":
        """Return the mean of one difference for each document, or with `tokens` the mean per token of these sums.

        Both are (documents,). A document's tokens are not independent, so the error is that of a ratio of sums.
        """
        count = len(differences)
        weights = np.ones(count) if tokens is None else tokens
        mean = float(differences.sum() / weights.sum())
        error = np.std(differences - mean * weights, ddof=1) * math.sqrt(count) / weights.sum() if count > 1 else None
        return Margin(mean=mean, standard_error=error, documents=count)

    def criterion(self, name: str, least: float) -> Criterion:
        """Return the criterion that the mean is above 0 by a one-sided paired t-test, and at least `least`."""
        error = math.inf if self.standard_error is None else self.standard_error
        needed = max(least, float(stdtrit(max(self.documents - 1, 1), 1 - FALSE_CLAIM)) * error)
        return Criterion.at_least(name, self.mean, needed, self.standard_error)

    def text(self, form: str) -> str:
        """Return the mean and its standard error as text, each in the format `form`."""
        mean = "undefined" if self.mean is None else f"{self.mean:+z{form}}"
        return mean if self.standard_error is None else f"{mean} ± {self.standard_error:{form}}"
