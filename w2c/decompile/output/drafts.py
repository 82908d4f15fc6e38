"""Turns pruned circuits into drafts, the programs among which a search chooses."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from w2c.decompile.circuit.deadline import Deadline
from w2c.decompile.circuit.graph import Circuit
from w2c.decompile.circuit.predictions import decide, model_predictions, supervised_logits
from w2c.decompile.circuit.rewrites import write_out
from w2c.decompile.circuit.scoring import swap_agreement
from w2c.decompile.criteria import MAX_CODE_BYTES
from w2c.decompile.history import NAMING, TRANSLATION, SearchPoint
from w2c.decompile.naming.shortening import is_cheap, is_worth_shortening, shorten
from w2c.decompile.naming.steps import name_circuit
from w2c.decompile.output.export import ExportedProgram, export
from w2c.decompile.output.likeness import likeness_of
from w2c.decompile.prune.staged import Attempt
from w2c.decompile.prune.state import SearchState
from w2c.decompile.prune.subject import ModelAndInputs
from w2c.drasp.printer import Listing, print_program
from w2c.models.small.batching import groups
from w2c.runs.source import format_source

MAX_LINES_TO_NAME = 40  # Naming seldom removes more than a quarter of the lines, so a longer circuit stays too long.
MAX_LINES_TO_RETRY = 12  # Up to here a fallback is named even if a partial program already holds.
SHORTENING = 0.5  # Shortening may take this share of the remaining time, so that naming gets some.
PATIENCE = 3  # Naming refits this many times as long, once shortening has shown that longer refits pay.


@dataclass(frozen=True, eq=False)
class ProgramDraft:
    """A program as it would be emitted, and its metrics on the validation sequences."""

    circuit: Circuit
    exported: ExportedProgram
    listing: Listing
    match: float
    swap_agreement: float | None = None
    attends_alike: bool = True  # Whether each aggregate attends as its heads do.

    @property
    def lines(self) -> int:
        return len(self.exported.program.statements)

    @property
    def opaque_parameters(self) -> int:
        """The number of learnt values that the program loads from `learnt.npz`."""
        return sum(int(np.size(array)) for array in self.listing.arrays.values())

    @cached_property
    def code(self) -> str:
        return format_source(self.listing.code)

    @property
    def symbolic(self) -> bool:
        """Whether the program is all in its text, and that text is short enough to read."""
        return not self.opaque_parameters and len(self.code.encode()) <= MAX_CODE_BYTES

    @property
    def point(self) -> SearchPoint:
        return SearchPoint(NAMING, self.lines, self.match, self.swap_agreement)


def draft_programs(attempt: Attempt, state: SearchState) -> Iterator[ProgramDraft]:
    """Yield the pruned circuit in its named form, and the same for the fallback unless that is symbolic and holds."""
    if state.stage in TRANSLATION and state.history[-1].match < attempt.goal.match:
        return
    search = attempt.search(state, "naming")
    search = replace(search, evidence=search.evidence.decisions_only(), matrices=True, readout=True)
    smallest, fallback = state.circuit, state.fallback or state.circuit
    patient = replace(attempt.search(state, "shortening"), matrices=True, deadline=attempt.deadline.share(SHORTENING))
    if smallest.lines <= MAX_LINES_TO_NAME and is_worth_shortening(smallest, patient):
        shorter = shorten(smallest, patient, attempt.floor)
        if shorter.lines < smallest.lines:
            yield draft_program(smallest, attempt.subject)  # It may be the one that keeps the mechanism.
            smallest, search = shorter, replace(search, patience=PATIENCE)
    untimed = replace(search, deadline=Deadline())
    may_retry = attempt.goal.swap_agreement is None  # With patching, naming costs several times as much.
    closer = may_retry and fallback.lines <= MAX_LINES_TO_NAME and untimed.match(fallback) > untimed.match(smallest)
    for circuit in [smallest, fallback] if closer else [smallest]:
        if circuit.lines > MAX_LINES_TO_NAME or attempt.deadline.cancelled:
            return
        named = name_circuit(circuit, search, attempt.floor)
        yield (draft := draft_program(named, attempt.subject))
        if draft.match < attempt.floor:
            yield (unnamed := draft_program(circuit, attempt.subject))
            # Naming lost the match and still left learnt parts. With more of those to name, it seldom does better.
            if unnamed.match >= attempt.floor and not draft.symbolic and not is_cheap(fallback, search):
                return
        elif not (named.learnt_tensors or named.learnt_operators) or fallback.lines > MAX_LINES_TO_RETRY:
            return


def draft_program(circuit: Circuit, subject: ModelAndInputs) -> ProgramDraft:
    """Return the circuit as a program, with the match that the emitted file's own interpreter gives it."""
    circuit = write_out(circuit)
    exported, matches = export(circuit, subject.sample.probe), 0
    for group, batch in zip(groups(subject.validation), subject.sample.validation, strict=True):
        for example, wanted in zip(group, model_predictions(batch), strict=True):
            logits = supervised_logits(exported.program.run(*example.key), example, exported.program.outputs)
            matches += decide(logits, subject.rule) == wanted
    listing = print_program(
        exported.program, subject.alphabet.tokens, by_sign=subject.rule == "multilabel", heads=exported.heads
    )
    agreement = swap_agreement(circuit, subject.with_patching.half_of_validation)
    likeness = likeness_of(exported.program, exported.heads, subject.model, subject.validation, subject.rule)
    match = matches / len(subject.validation)
    return ProgramDraft(circuit, exported, listing, match, agreement, likeness.attends_alike)
