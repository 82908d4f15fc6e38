"""Choosing among the programs that were found, and saying what the chosen one amounts to."""

from collections.abc import Sequence
from dataclasses import dataclass

from w2c.decompile.output.drafts import MAX_LINES, ProgramDraft
from w2c.decompile.prune.staged import STAGES, TRANSLATION
from w2c.decompile.prune.state import SearchPoint

SHORTER = "shorter inputs (task.max_length, unless they come from your own file)"


def front(points: Sequence[SearchPoint]) -> list[SearchPoint]:
    """The points that no shorter one matches or beats, shortest first."""
    best: list[SearchPoint] = []
    for point in sorted(points, key=lambda point: (point.lines, -point.match)):
        if not best or point.match > best[-1].match:
            best.append(point)
    return best


@dataclass(frozen=True)
class Verdict:
    word: str
    explanation: str
    failed_stage: str | None = None


def judge(
    draft: ProgramDraft | None, match: float | None, tests: int, history: Sequence[SearchPoint], min_match: float
) -> Verdict:
    """`match` is that of the emitted file on the test sequences, which number `tests`."""
    if draft is None or match is None or match < min_match:
        return _failure(match, history, min_match)
    size = f"{draft.lines} line{'s' * (draft.lines != 1)}"
    agrees = f"The program has {size} and agrees with the model on {match:.1%} of the {tests:,} test sequences"
    if draft.symbolic:
        return Verdict("symbolic", f"{agrees}. Every tensor and operator is written out in it.")
    if not draft.opaque_parameters:
        return Verdict("partial", f"{agrees}, but its tables are too long to read.")
    return Verdict(
        "partial", f"{agrees}, but {draft.opaque_parameters:,} learnt numbers remain. report.html explains them."
    )


def _failure(match: float | None, history: Sequence[SearchPoint], min_match: float) -> Verdict:
    translated = [point for point in history if point.stage in TRANSLATION][-1]
    pruned = [point for point in history if point.stage in {stage.name for stage in STAGES}]
    if translated.match < min_match:
        return Verdict(
            "failed",
            f"The match was lost in translation: with linear LayerNorms the model agrees with itself on "
            f"{translated.match:.0%} of the sequences. That is usual for a model that errs on long inputs. "
            f"Try {SHORTER}, more finetune_steps, or a lower min_match.",
            "translation",
        )
    if match is None:
        return Verdict(
            "failed",
            f"Pruning stopped at {history[-1].lines:,} lines, and a program may have {MAX_LINES}. "
            f"Try {SHORTER}, the other backend, or a lower min_match.",
            "pruning",
        )
    stage = "test" if history[-1].match >= min_match else "naming" if pruned[-1].match >= min_match else "pruning"
    where = "held on the validation sequences but not on the test" if stage == "test" else f"was lost in {stage}"
    return Verdict(
        "failed",
        f"The closest program agrees with the model on {match:.1%} of the test sequences, and min_match is "
        f"{100 * min_match:g}%. The match {where}. Try another seed, the other backend, or a lower min_match.",
        stage,
    )
