"""`verify --against`: proves the programs of two runs equivalent, or finds an input on which they differ.

An input on which only one raises an error is a difference. Programs on real numbers can be refuted by sampling, but are
proved equivalent only if their code is the same.
"""

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from w2c.check.proof import Proof
from w2c.discrete.evaluate.execute import as_array, as_lists, as_shown
from w2c.discrete.evaluate.scores import Comparison, labels
from w2c.discrete.metrics import REAL_TOLERANCE
from w2c.discrete.network.beyond import points_beyond
from w2c.discrete.network.modules import Input
from w2c.discrete.network.trained import from_safetensors
from w2c.discrete.proof.inputs import CoveredInputs
from w2c.discrete.proof.prover import decide
from w2c.discrete.proof.replay import Sides
from w2c.discrete.record import MODEL, PROGRAM, DiscreteRecord
from w2c.discrete.stored import read_data
from w2c.expr.words import Vocabulary
from w2c.runs.errors import UserError
from w2c.runs.seeds import stream
from w2c.runs.store import Run
from w2c.sandbox import LoadedProgram, Sandbox
from w2c.tasks.numeric.data import Dataset

HISTORIES, HISTORY_STEPS = 500, 32  # Maps are compared one step on from this many histories, of this many steps.


@dataclass(frozen=True, eq=False)
class _Side:
    """One of the two runs: its loaded program, its data, its range of inputs, and each output's tolerance."""

    program: LoadedProgram
    data: Dataset
    inputs: CoveredInputs
    tolerance: np.ndarray

    @classmethod
    def of(cls, run: Run, sandbox: Sandbox) -> "_Side":
        if DiscreteRecord.of(run).program is None:
            raise UserError(f"{run.path} has no program to compare.")
        data, network = read_data(run.path), from_safetensors(run.path / MODEL)[0].network
        by = Comparison.of(network, data)
        tolerance = by.tolerance * by.scale(labels(data.train).reshape(-1, len(by.whole)))
        return cls(sandbox.load(run.path / PROGRAM), data, CoveredInputs.of(data, network), tolerance)

    @property
    def form(self) -> str:
        """What the program takes and gives, which must be the same for two programs to be compared."""
        data = self.data
        kinds = [
            ", ".join("words" if of(index) else "numbers" for index in range(len(names))) or "nothing"
            for names, of in ((data.input_names, data.words.of_input), (data.output_names, data.words.of_output))
        ]
        return f"{'is a flow that ' if data.flow else ''}takes ({kinds[0]}) and gives ({kinds[1]})"


def equivalence(run: Run, other: Run, sandbox: Sandbox, seed: int) -> Proof:
    """Compare the two files as they stand, column by column in their order, on the inputs of both runs."""
    ours, theirs = _Side.of(run, sandbox), _Side.of(other, sandbox)
    if ours.form != theirs.form:
        raise UserError(f"The program of {run.path} {ours.form}, but that of {other.path} {theirs.form}.")
    for first, second in (
        (ours.data.input_names, theirs.data.input_names),
        (ours.data.output_names, theirs.data.output_names),
    ):
        if first != second and set(first) == set(second):
            raise UserError(f"The runs have their columns in different orders: {list(first)} and {list(second)}.")
    inputs, tolerance = _joined(ours.inputs, theirs.inputs), np.maximum(ours.tolerance, theirs.tolerance)
    sides, rng = Sides(ours.program, theirs.program, inputs, tolerance), stream(seed, "compare two programs")
    if ours.data.flow:
        proof = _compare_rates(ours, theirs)
    elif not inputs.names:
        proof = _compare_maps(sides, ours.data, rng)
    else:
        proof = decide(sides, seed).proof
    if proof.status == "undecided" and _code(ours.program) == _code(theirs.program):
        covers = "The two files have the same code, apart from comments, so they agree on every input."
        return Proof(status="proved", covers=covers, method="syntax")
    return proof


def _code(program: LoadedProgram) -> list[str]:
    module = ast.parse(program.source)
    return [ast.dump(line) for line in module.body[ast.get_docstring(module) is not None :]]


def _joined(first: CoveredInputs, second: CoveredInputs) -> CoveredInputs:
    """Return the inputs that either run trained on, and the numbers between."""
    words = Vocabulary(
        *(
            tuple(tuple(sorted({*one, *other})) for one, other in zip(ours, theirs, strict=True))
            for ours, theirs in ((first.words.inputs, second.words.inputs), (first.words.outputs, second.words.outputs))
        )
    )
    levels: list[Sequence[float]] = []
    for index, (one, other) in enumerate(zip(first.levels, second.levels, strict=True)):
        low, high = min(one[0], other[0]), max(one[-1], other[-1])
        if own := words.of_input(index):
            levels.append([words.codes[word] for word in own])
        elif isinstance(one[0], float) or isinstance(other[0], float):
            levels.append(sorted({float(value) for own in (one, other) for value in own[:: len(own) // 2000 + 1]}))
        elif isinstance(one, range) or isinstance(other, range):
            levels.append(range(int(low), int(high) + 1))
        else:
            levels.append(sorted({*one, *other}))
    return CoveredInputs(first.names, tuple(levels), words)


def _compare_rates(ours: _Side, theirs: _Side) -> Proof:
    """Compare two flows' rates, within the range of both runs' data and a little beyond."""
    rows = np.concatenate(
        [np.dstack([p.outputs, p.inputs[..., 1:]])[p.scored.all(axis=-1)] for p in (ours.data.train, theirs.data.train)]
    )
    beyond = points_beyond({Input(index=index): column for index, column in enumerate(rows.T)})
    for points in (rows[:: len(rows) // 1000 + 1].tolist(), np.column_stack(list(beyond.values())).tolist()):
        first, second = (np.array(side.program.map("rates", points), dtype=float) for side in (ours, theirs))
        gaps = np.nan_to_num(np.abs(first - second) / np.maximum(np.abs(first).mean(axis=0), 1e-300)).max(axis=1)
        if gaps[row := int(np.argmax(gaps))] > REAL_TOLERANCE:
            point = dict(zip((*ours.data.output_names, *ours.data.input_names[1:]), points[row], strict=True))
            example = point | {"program": first[row].tolist(), "other program": second[row].tolist()}
            covers = f"Their rates differ by up to {gaps[row]:.2g} of their mean size."
            return Proof(status="refuted", covers=covers, method="sampling", counterexample=example)
    covers = (
        "Their rates agree to a millionth on the data and just beyond, but proofs cover only whole numbers and words."
    )
    return Proof(status="undecided", covers=covers)


def _compare_maps(sides: Sides, data: Dataset, rng: np.random.Generator) -> Proof:
    """Compare two programs that have no input, from histories that are drawn from the first one's outputs."""
    assert isinstance(sides.other, LoadedProgram)
    words, seen = data.words, data.train.outputs[data.train.scored.all(axis=-1)]
    drawn = (as_lists(rng.choice(seen, HISTORY_STEPS), words, words.outputs) for _ in range(HISTORIES))
    keywords: list[dict[str, Any]] = [{"history": history if len(history) > 1 else history[0]} for history in drawn]
    joined = sides.inputs.words
    results = (side.map("run", [[1]] * HISTORIES, keywords) for side in (sides.program, sides.other))
    for given, *pair in zip(keywords, *results, strict=True):
        first, second = (as_array(result, 1, seen.shape[1], joined)[0] for result in pair)
        if not np.allclose(first, second, rtol=0, atol=sides.tolerance):
            example = given | {"program": as_shown(first, joined), "other program": as_shown(second, joined)}
            covers = "They give different outputs after the same history."
            return Proof(status="refuted", covers=covers, method="sampling", counterexample=example)
    if difference := sides.replayed(np.zeros((HISTORY_STEPS, 0))):
        example = {"steps": len(difference.steps), "program": difference.ours, "other program": difference.theirs}
        return Proof(
            status="refuted", covers="They differ from an empty history.", method="sampling", counterexample=example
        )
    covers = f"They agree after {HISTORIES} random histories, but no proof covers all the histories of a map."
    return Proof(status="undecided", covers=covers)
