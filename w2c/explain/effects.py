"""The changes in logits that trials cause in the model and in a program, and how well the two agree."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from w2c.explain.metrics import Estimate, Fit
from w2c.explain.trials import PROMPT, Trial

_RESAMPLES = 400  # Bootstrap resamples for each standard error.
_ROUNDING = 1e-4  # A change of a logit that is this small may be rounding, so nothing correlates with it.
_LOWEST_R2 = -99.0  # Where the model does not change at all, R² has no lower bound.


@dataclass(frozen=True)
class Effects:
    """The model's and a program's changes in centred logits, with one point for each candidate of each trial."""

    real: np.ndarray
    predicted: np.ndarray
    prompt: np.ndarray  # For each point, the index of its prompt.

    @staticmethod
    def of(trials: Sequence[Trial], real: Sequence[np.ndarray], predicted: Sequence[np.ndarray], run: int) -> "Effects":
        """Return the changes from the prompt to `run`, which is VARIATION or PATCHED, given each trial's logits."""
        prompts = np.repeat(numbered([trial.prompt for trial in trials]), [len(trial.candidates) for trial in trials])
        return Effects(changes(real, run), changes(predicted, run), prompts)

    def __sub__(self, other: "Effects") -> "Effects":
        return Effects(self.real - other.real, self.predicted - other.predicted, self.prompt)

    def correlations(self) -> np.ndarray:
        """Return the correlation as `resampled` does. Each trial's changes sum to 0, so they need no centring."""
        columns = (self.real * self.predicted, self.real**2 + _ROUNDING**2, self.predicted**2)
        return resampled(lambda both, real, own: both / np.sqrt(real * own).clip(1e-12), self.prompt, *columns)

    def r2(self) -> Estimate:
        """Return the share of the model's squared changes that the program's account for, at their own scale."""
        columns = ((self.real - self.predicted) ** 2 + _ROUNDING**2, self.real**2 + _ROUNDING**2)
        return estimate(resampled(lambda left, real: (1 - left / real).clip(_LOWEST_R2), self.prompt, *columns))

    def fit(self) -> Fit:
        found = estimate(self.correlations())
        return Fit(correlation=found.value, standard_error=found.standard_error, r2=self.r2().value)


def changes(logits: Sequence[np.ndarray], run: int) -> np.ndarray:
    """Return each candidate's change in centred logit from the prompt to `run`, concatenated over the trials.

    `logits` has one array (runs, candidates) for each trial.
    """
    centred = np.concatenate(
        [trial_logits - trial_logits.mean(axis=1, keepdims=True, dtype=float) for trial_logits in logits], axis=1
    )
    return np.asarray(centred[run] - centred[PROMPT]).round(9)


def numbered(prompts: Sequence[Hashable]) -> np.ndarray:
    """Return a number from 0 for each of `prompts`, which equal ones share."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(prompt, len(numbers)) for prompt in prompts])


def resampled(statistic: Callable[..., np.ndarray], prompt: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """Return `statistic` of the columns' sums: first over all points, and then for each bootstrap resample of prompts.

    `prompt` numbers the prompt of each point. The draws depend only on the number of prompts, so programs share them.
    """
    count = int(prompt.max()) + 1
    drawn = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    weights = np.vstack([np.ones(count), drawn])
    return statistic(*(weights @ np.bincount(prompt, column, count) for column in columns))


def estimate(values: np.ndarray) -> Estimate:
    """Return a statistic with its standard error, from the result of `resampled`."""
    return Estimate(value=values[0], standard_error=values[1:].std())


def top1_agreement(real: np.ndarray, predicted: np.ndarray) -> float:
    """Return 1 if both rank the same candidate first, and else 0. A k-way tie in the program counts 1/k."""
    firsts = predicted == predicted.max()
    return float(firsts[real.argmax()] / firsts.sum())
