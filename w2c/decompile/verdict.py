"""Choosing among the programs that were found, and saying what the chosen one amounts to."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from w2c.decompile.export import Exported
from w2c.decompile.extraction import STAGES, TRANSLATION
from w2c.decompile.state import Point
from w2c.drasp.printer import Listing
from w2c.runs.source import format_source

MAX_LINES = 30
MAX_SYMBOLIC_BYTES = 6000
DOCSTRING_BYTES = 600  # The most that the docstring adds, which is written once the figures are known.
SHORTER = "shorter inputs (task.max_length, unless they come from your own file)"


@dataclass(frozen=True)
class Draft:
    """A program as it would be emitted, and its match on the validation sequences."""

    exported: Exported
    listing: Listing
    match: float

    @property
    def lines(self) -> int:
        return len(self.exported.program.statements)

    @property
    def opaque_parameters(self) -> int:
        return sum(int(np.size(array)) for array in self.listing.arrays.values())

    @cached_property
    def code(self) -> str:
        return format_source(self.listing.code)

    @property
    def symbolic(self) -> bool:
        return not self.listing.arrays and len(self.code.encode()) + DOCSTRING_BYTES <= MAX_SYMBOLIC_BYTES


def choose(drafts: Sequence[Draft], floor: float, min_match: float) -> Draft | None:
    """The most readable that clears `floor`; else the closest, though a symbolic one need only reach `min_match`."""
    short = [draft for draft in drafts if draft.lines <= MAX_LINES]
    if good := [draft for draft in short if draft.match >= floor]:
        return min(good, key=lambda draft: (not draft.symbolic, draft.lines, draft.opaque_parameters))
    return max(short, key=lambda draft: (draft.symbolic and draft.match >= min_match, draft.match), default=None)


def front(points: Sequence[Point]) -> list[Point]:
    """The points that no shorter one matches or beats, shortest first."""
    best: list[Point] = []
    for point in sorted(points, key=lambda point: (point.lines, -point.match)):
        if not best or point.match > best[-1].match:
            best.append(point)
    return best


@dataclass(frozen=True)
class Verdict:
    word: str
    explanation: str
    failed_stage: str | None = None


def judge(draft: Draft | None, match: float | None, tests: int, history: Sequence[Point], min_match: float) -> Verdict:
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


def _failure(match: float | None, history: Sequence[Point], min_match: float) -> Verdict:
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
