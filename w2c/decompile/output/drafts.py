"""The programs that a search could emit, and the choice among them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from w2c.decompile.circuit.graph import Circuit
from w2c.decompile.circuit.predictions import decide, model_predictions, supervised_logits
from w2c.decompile.circuit.search import Search
from w2c.decompile.figures import ProgramFigures
from w2c.decompile.history import NAMING, SearchPoint
from w2c.decompile.model.batching import groups
from w2c.decompile.naming.steps import name_circuit
from w2c.decompile.output.export import ExportedProgram, export
from w2c.decompile.prune.staged import STAGES, StagedPruning
from w2c.decompile.prune.state import SearchState
from w2c.decompile.verdict import MAX_LINES, is_symbolic
from w2c.drasp.nodes import operands, token
from w2c.drasp.printer import Listing, print_program
from w2c.runs.seeds import stream
from w2c.runs.source import format_source

MAX_LINES_TO_NAME = 40  # Naming seldom removes more than a quarter of the lines, so a longer circuit stays too long.
MAX_LINES_TO_RETRY = 12  # Up to here a fallback is named even if a partial program already holds.


@dataclass(frozen=True)
class ProgramDraft:
    """A program as it would be emitted, and its match on the validation sequences."""

    exported: ExportedProgram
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
        return is_symbolic(self.opaque_parameters, len(self.code.encode()))

    def figures(self) -> ProgramFigures:
        """What `metrics.json` says about the program."""
        program = self.exported.program
        return ProgramFigures(
            lines=self.lines,
            opaque_parameters=self.opaque_parameters,
            code_bytes=len(self.code.encode()),
            position_free=program.position_free,
            reads_token=any(token in operands(node) for node in program.statements),
            validation_match=self.match,
            heads=self.exported.heads,
        )


def choose(drafts: Sequence[ProgramDraft], floor: float, min_match: float) -> ProgramDraft | None:
    """The most readable that clears `floor`; else the closest, though a symbolic one need only reach `min_match`."""
    short = [draft for draft in drafts if draft.lines <= MAX_LINES]
    if good := [draft for draft in short if draft.match >= floor]:
        return min(good, key=lambda draft: (not draft.symbolic, draft.lines, draft.opaque_parameters))
    return max(short, key=lambda draft: (draft.symbolic and draft.match >= min_match, draft.match), default=None)


@dataclass(frozen=True)
class FoundPrograms:
    """Where pruning ended, the programs that were drafted from there, and the one to emit, if any."""

    state: SearchState
    drafts: list[ProgramDraft]
    chosen: ProgramDraft | None
    min_match: float

    @property
    def history(self) -> list[SearchPoint]:
        """Every circuit and program on the way, with the chosen one last."""
        chosen_last = sorted(self.drafts, key=lambda draft: draft is self.chosen)
        return [*self.state.history, *(SearchPoint(NAMING, draft.lines, draft.match) for draft in chosen_last)]


def draft_programs(pruning: StagedPruning, state: SearchState) -> Iterator[ProgramDraft]:
    """The pruned circuit and its named form; then, unless that is symbolic and holds, the same for the fallback."""
    if state.stage != STAGES[-1].name:
        return
    evidence = pruning.search(state, "").evidence
    search = Search(evidence.decisions_only(), stream(pruning.options.seed, "naming"), matrices=True, readout=True)
    smallest, fallback = state.circuit, state.fallback or state.circuit
    for circuit in [smallest] if search.match(fallback) <= search.match(smallest) else [smallest, fallback]:
        if circuit.lines > MAX_LINES_TO_NAME:
            return
        named = name_circuit(circuit, search, pruning.floor)
        yield (draft := _draft(named, pruning))
        if draft.match < pruning.floor:
            yield _draft(circuit, pruning)
        elif not (named.learnt_tensors or named.learnt_operators) or fallback.lines > MAX_LINES_TO_RETRY:
            return


def _draft(circuit: Circuit, pruning: StagedPruning) -> ProgramDraft:
    """Programs are chosen by what the interpreter of the emitted file computes, and not by the search's figure."""
    exported, tokens, matches = export(circuit, pruning.evidence.probe), circuit.alphabet.tokens, 0
    for group, batch in zip(groups(pruning.inputs.validation), pruning.evidence.validation, strict=True):
        for example, wanted in zip(group, model_predictions(batch), strict=True):
            logits = supervised_logits(exported.program.run(*example.key), example, len(tokens))
            matches += decide(logits, pruning.inputs.rule) == wanted
    listing = print_program(exported.program, tokens, by_sign=pruning.inputs.rule == "multilabel")
    return ProgramDraft(exported, listing, matches / len(pruning.inputs.validation))
