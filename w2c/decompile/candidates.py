"""Gets a run's program, from the search (`decompile`) or from the user (`adopt`), and writes it to be measured."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from w2c.decompile.backends import Pruner
from w2c.decompile.extraction import extract
from w2c.decompile.given import GivenProgram
from w2c.decompile.history import NAMING, SearchPoint
from w2c.decompile.inputs import TaskInputs
from w2c.decompile.loading import without_labels
from w2c.decompile.metrics import BestCircuit, Linearity
from w2c.decompile.options import SearchOptions
from w2c.decompile.output import artifacts
from w2c.decompile.output.best_circuit import write_best_circuit
from w2c.decompile.output.outcomes import predict
from w2c.decompile.program_text import statements
from w2c.decompile.record import PROGRAM
from w2c.models.small.network import Network
from w2c.runs.directory import RunDirectory
from w2c.sandbox import Sandbox


class UntestedProgram(NamedTuple):
    """A program that awaits its test, with the heads behind each aggregate and its match on the validation split."""

    code: str
    arrays: Mapping[str, np.ndarray]
    heads: dict[str, list[str]]
    match: float


class SearchRecord(NamedTuple):
    """What `metrics.json` says of the search."""

    linearity: Linearity
    history: list[SearchPoint]
    out_of_time: bool
    circuit: BestCircuit | None = None


def decompile(
    run: RunDirectory, pruner: Pruner, model: Network, inputs: TaskInputs, options: SearchOptions
) -> tuple[UntestedProgram | None, SearchRecord]:
    """Search for a program. If none holds, the best circuit is written too."""
    subject = without_labels(model, inputs)
    found = extract(run, subject, pruner.prune, options)
    search, draft = SearchRecord(found.linearity, found.history, found.out_of_time), found.chosen
    if draft is None or draft.match < options.min_match:
        search = search._replace(circuit=write_best_circuit(run, found.states, subject, options.min_match))
    if draft is None:
        return None, search
    artifacts.write_program(run, draft.code, draft.listing.arrays)
    artifacts.write_lines(run, draft, inputs.alphabet, inputs.splits.validation)
    return UntestedProgram(draft.code, draft.listing.arrays, draft.exported.heads, draft.match), search


def adopt(
    run: RunDirectory, box: Sandbox, given: GivenProgram, model: Network, inputs: TaskInputs
) -> tuple[UntestedProgram, SearchRecord]:
    """Take the user's program in place of a search."""
    artifacts.write_program(run, given.code, given.arrays)
    path, validation = run.path / PROGRAM, inputs.splits.validation
    heads = given.heads(box, path, list(model.description.heads), validation)
    match = sum(one.matches for one in predict(box.load(path), model, validation, inputs.rule)) / len(validation)
    untranslated = Linearity(norm_variation={}, match={}, finetune_steps=0)
    history = [SearchPoint(NAMING, len(statements(given.code)), match)]
    return UntestedProgram(given.code, given.arrays, heads, match), SearchRecord(untranslated, history, False)
