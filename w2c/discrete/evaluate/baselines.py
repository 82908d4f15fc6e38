"""Tests whether a program beats the trivial baselines by more than sampling error."""

import numpy as np
from scipy.special import stdtrit

from w2c.discrete.evaluate.flows import stretch_starts
from w2c.discrete.evaluate.scores import Comparison, commonest, labels
from w2c.discrete.metrics import REAL_TOLERANCE, Baseline, Lead
from w2c.discrete.network.modules import delayed
from w2c.tasks.numeric.data import Sequences

BLOCKS = 20  # Errors of neighbouring steps are correlated, so the t-test runs on this many blocks of steps.
FALSE_LEAD = 0.01  # The chance that a program which is only as good as a baseline is said to beat it.
LARGEST_LOSS = 1e100  # This loss stands for an output that has overflowed.


def last_outputs(data: Sequences, by: Comparison) -> np.ndarray:
    """Return the baseline that repeats the last output, [sequence, step, output], with NaN where there is none.

    A flow's program is given the true state only where a stretch starts, and so is this baseline.
    """
    return stretch_starts(data) if by.flow else delayed(data.outputs, 1, np.nan)


def leads(data: Sequences, free: np.ndarray, one_step: np.ndarray | None, by: Comparison) -> list[Lead]:
    """Return the program's lead over each baseline.

    The mean and the median are those of the held-out rows themselves, which no constant from training could better.
    Repeating the last output is given the true outputs at every step, so against it the program may be given them too.

    Args:
        data: The held-out sequences.
        free: The program's outputs when it runs free, [sequence, step, output].
        one_step: Its outputs one step ahead, in the same shape, if it can be run that way.
        by: How outputs are compared.
    """
    expected = labels(data)
    known = expected[~np.isnan(expected).any(axis=-1)]
    if not len(known):
        return []
    constants: dict[Baseline, np.ndarray] = {"the mean": known.mean(axis=0), "the median": np.median(known, axis=0)}
    for index in np.flatnonzero(by.words):  # Words have no mean and no median.
        constants["the mean"][index] = constants["the median"][index] = commonest(known[:, index])
    scale = by.scale(known)

    def loss(outputs: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.minimum(np.mean((by.misses(outputs, expected) / scale) ** 2, axis=-1), LARGEST_LOSS).ravel()

    found = [_lead(name, loss(value), loss(free)) for name, value in constants.items()]
    modes = [free] if one_step is None or by.flow else [free, one_step]
    repeating = [_lead("repeating the last output", loss(last_outputs(data, by)), loss(mode)) for mode in modes]
    return [*found, max(repeating, key=lambda lead: lead.lead - lead.margin)]


def _lead(baseline: Baseline, theirs: np.ndarray, ours: np.ndarray) -> Lead:
    """Run a one-sided t-test on (theirs - ours) / (theirs + ours) in each block, which one wild step cannot sway.

    The margin is infinite if the baseline is undefined: it has too few answers to fill the blocks, and lacks most.
    """
    both = np.column_stack([theirs, ours])[~np.isnan(theirs + ours)]
    if len(both) < max(2, min(BLOCKS, np.sum(~np.isnan(ours)) / 2)):
        return Lead(baseline=baseline, lead=0.0, margin=np.inf)
    means = np.array([block.mean(axis=0) for block in np.array_split(both, min(BLOCKS, len(both)))])
    gaps = (means[:, 0] - means[:, 1]) / (means.sum(axis=1) + REAL_TOLERANCE**2)
    margin = stdtrit(len(gaps) - 1, 1 - FALSE_LEAD) * gaps.std(ddof=1) / np.sqrt(len(gaps))
    return Lead(baseline=baseline, lead=float(gaps.mean()), margin=float(margin))
