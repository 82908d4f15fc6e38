"""The criteria of a `decompile` run, and the verdict that follows from them.

To add a criterion, yield it in `criteria`, and give it a place in `VERDICT_IF_MISSED`.
"""

from collections.abc import Iterator, Sequence

from w2c.decompile.metrics import DecompileMetrics
from w2c.runs.record import Criterion

MAX_LINES = 30  # The search emits no longer program, since nobody would read it.
MAX_CODE_BYTES = 5400  # With its docstring, this is about two pages.

NOT_CONSTANT = "share of sequences that no constant matches"
CONSTANT_TASK = "model accuracy, as the program is constant"
MATCH, SWAP_AGREEMENT = "match with the model", "swap agreement"
LEARNT_NUMBERS, CODE_BYTES = "learnt numbers outside the code", "bytes of code"
# The first of these that a run misses gives its verdict. A run that misses none is `symbolic`.
VERDICT_IF_MISSED = {
    NOT_CONSTANT: "constant",
    CONSTANT_TASK: "constant",
    MATCH: "failed",
    SWAP_AGREEMENT: "failed",
    LEARNT_NUMBERS: "partial",
    CODE_BYTES: "partial",
}


def criteria(metrics: DecompileMetrics) -> Iterator[Criterion]:
    """Yield the criteria that apply to a run. Swap agreement is one only if it was asked for and is defined."""
    program, constant = metrics.program, metrics.constant
    yield Criterion.at_least(MATCH, None if program is None else metrics.match, metrics.min_match)
    if metrics.min_swap_agreement and metrics.swap_agreement is not None:
        yield Criterion.at_least(SWAP_AGREEMENT, metrics.swap_agreement, metrics.min_swap_agreement)
    if program is not None:
        yield Criterion.at_most(LEARNT_NUMBERS, program.opaque_parameters, 0)
        yield Criterion.at_most(CODE_BYTES, program.code_bytes, MAX_CODE_BYTES)
    if constant is None:
        yield Criterion.above(NOT_CONSTANT, None, 0).unchecked()
    elif matches_by_a_constant(metrics):  # That is a success only if the task itself is constant.
        yield Criterion.at_least(CONSTANT_TASK, metrics.model_accuracy, metrics.min_match)
    else:
        yield Criterion.above(NOT_CONSTANT, 1 - constant.match if constant.model_varies else 0, 0)


def verdict(judged: Sequence[Criterion]) -> str:
    """Return `constant`, `failed`, `partial` or `symbolic`."""
    missed = {criterion.name for criterion in judged if criterion.missed}
    return next((word for name, word in VERDICT_IF_MISSED.items() if name in missed), "symbolic")


def matches_by_a_constant(metrics: DecompileMetrics) -> bool:
    """Return whether the program reaches the wanted match although it always predicts the same."""
    return metrics.failed_stage is None and metrics.constant is not None and not metrics.constant.program_varies
