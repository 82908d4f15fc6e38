"""The criteria of a `train-discrete` run, the verdict that they give, and the stage that is to blame for a miss.

A new requirement for `exact` goes in `_fit` or `_exactness`, and one for `approximate` in `_usefulness`.
"""

import math
from collections.abc import Iterator
from typing import Literal, get_args

from w2c.discrete.metrics import FLOW_TOLERANCE, REAL_TOLERANCE, Baseline, DiscreteMetrics
from w2c.runs.record import Criterion

USEFUL_ERROR = 0.9  # Always answering the mean has an error of 1.
USEFUL_AGREEMENT = 0.98  # A program that is right this often is of use, however far off the other steps are.
ROUNDING_GROWTH = 10  # Feedback carries a table's rounding along, so errors may be this many times as large.
NOISE_GROWTH = 3  # A stretch of a flow starts from a noisy sample and is compared with others, so its error is larger.

# "generalisation" is a program that is right at the training length only, and "validation" one that was exact on that
# split alone. With "data", a question is open, or the error is about the size of the data's rounding or noise.
Stage = Literal["data", "training", "extraction", "validation", "generalisation"]


def criteria(metrics: DiscreteMetrics) -> list[Criterion]:
    """Return the criteria for `exact`, and then those for `approximate` where they decide the verdict."""
    return [*_exactness(metrics), *_usefulness(metrics)]


def verdict(metrics: DiscreteMetrics) -> str:
    """Return the best verdict for which no criterion is missed."""
    if any(criterion.missed for criterion in _usefulness(metrics)):
        return "failed"
    return "approximate" if any(criterion.missed for criterion in _exactness(metrics)) else "exact"


def _exactness(metrics: DiscreteMetrics) -> Iterator[Criterion]:
    """Yield what an `exact` program must meet: it fits, and the data leaves no question open."""
    yield from _fit(metrics)
    if metrics.open_questions is not None:
        yield Criterion.at_most("questions that the data leaves open", len(metrics.open_questions), 0)


def _fit(metrics: DiscreteMetrics) -> Iterator[Criterion]:
    """Yield the criteria that the program makes no error, on the test split and on a table's every row."""
    tolerance = FLOW_TOLERANCE if metrics.is_flow else 0.0 if metrics.whole_numbers else REAL_TOLERANCE
    for part in metrics.tests:
        name = f"test error at length {part.length}" if metrics.generated else "test error"
        # The score says whether it passed, since whole-number outputs get no tolerance even beside real ones.
        yield Criterion.at_most(name, part.task.error, tolerance).model_copy(update={"passed": part.task.exact})
    if metrics.tests and not metrics.generated:
        yield every_row(metrics)


def every_row(metrics: DiscreteMetrics) -> Criterion:
    """Return the criterion that no row of the table is wrong. A run that holds no count may still know of a miss."""
    table, selection = metrics.table, metrics.selection
    criterion = Criterion.at_most("wrong rows in the whole table", table.wrong if table and table.scored else None, 0)
    return criterion if table or selection.training_error or selection.within_rounding else criterion.unchecked()


def _usefulness(metrics: DiscreteMetrics) -> Iterator[Criterion]:
    """Yield what an inexact program must meet. One that is exact, if only on the shorter sequences, is spared."""
    if not metrics.tests:
        yield Criterion.at_least("programs extracted", 0, 1)
        return
    if _fails_only_when_longer(metrics) or not any(criterion.missed for criterion in _fit(metrics)):
        return
    at_rest = metrics.table and metrics.table.at_rest
    judged, rows = (at_rest, "whole table's") if at_rest else (metrics.tests[0], "test")
    if judged.task.error >= USEFUL_ERROR and judged.task.agreement >= USEFUL_AGREEMENT:
        yield Criterion.at_least(f"share of {rows} steps that are right", judged.task.agreement, USEFUL_AGREEMENT)
    else:
        useful = Criterion.at_most(f"{rows} error, where a constant has 1", judged.task.error, USEFUL_ERROR)
        yield useful.model_copy(update={"passed": judged.task.error < USEFUL_ERROR})
    leads = {lead.baseline: lead for lead in judged.leads or ()}
    has_words = metrics.program is not None and any(metrics.program.calling.words.outputs)
    for baseline in get_args(Baseline):
        is_constant = baseline != "repeating the last output"
        name = (f"{rows} " if at_rest else "") + f"lead over {baseline}"
        name += " (of words, the commonest)" if has_words and is_constant else ""
        if judged.leads is None:
            yield Criterion.above(name, None, 0).unchecked()
        elif (lead := leads.get(baseline)) and math.isfinite(lead.margin):  # An undefined baseline sets no bar.
            shown = float(f"{lead.lead:.6g}")  # A perfect lead falls short of 1 by round-off.
            yield Criterion.above(name, lead.lead, lead.margin).model_copy(update={"value": shown})


def _fails_only_when_longer(metrics: DiscreteMetrics) -> bool:
    return metrics.tests[0].task.exact and not metrics.held_out_exact


def failed_stage(metrics: DiscreteMetrics) -> Stage | None:
    """Return the stage that fell short, or None if the verdict is `exact`."""
    word, selection = verdict(metrics), metrics.selection
    if word == "exact":
        return None
    if not metrics.tests:
        return "extraction"
    if metrics.open_questions:
        return "data"
    if word == "approximate" and (within_rounding(metrics) or (within_noise(metrics) and not metrics.held_out_exact)):
        return "data"
    if metrics.held_out_exact:
        return "training"
    if _fails_only_when_longer(metrics):
        return "generalisation"
    return "validation" if selection.exact else "extraction" if selection.a_network_is_exact else "training"


def within_rounding(metrics: DiscreteMetrics) -> bool:
    """Return whether the outputs were rounded, and the program's error is no more than that explains."""
    table, selection = metrics.table, metrics.selection
    if table is None:
        return selection.within_rounding
    close = table.worst is not None and table.worst.error <= ROUNDING_GROWTH * table.rounding
    return close and (selection.within_rounding or selection.exact)


def within_noise(metrics: DiscreteMetrics) -> bool:
    """Return whether a flow's samples are noisy, and the program's error is no more than that explains."""
    return metrics.table is not None and 0 < metrics.test_error <= NOISE_GROWTH * metrics.table.noise
