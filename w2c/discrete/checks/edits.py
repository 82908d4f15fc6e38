"""Compares an edited program with the one that was measured, to find changes that the held-out rows do not reach."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from w2c.check.result import Check
from w2c.check.shrinking import shrink, simpler_steps
from w2c.discrete.evaluate.execute import (
    as_arguments,
    as_array,
    as_lists,
    as_shown,
    run_free,
    run_one_step,
    with_words_of,
)
from w2c.discrete.metrics import REAL_TOLERANCE, CallingConvention
from w2c.sandbox import LoadedProgram, ProgramError
from w2c.tasks.numeric.data import Dataset

SHUFFLED = (200, 60)  # This many sequences of this many steps are drawn from the stored inputs.
NAME = "the edited program computes what was measured"


def compare_edit(
    edited: LoadedProgram, source: str, data: Dataset, whole: Sequence[bool], rng: np.random.Generator
) -> tuple[Check, dict[str, object] | None]:
    """Run both programs on the stored inputs and on shuffles of them. Returns the check and a shrunk difference."""
    stored = list(_stored_inputs(data))
    steps = np.concatenate(stored)
    sequences = [*stored, *rng.choice(steps, SHUFFLED)]
    tolerance = np.where(whole, 0.0, REAL_TOLERANCE * np.nanstd(data.train.outputs, axis=(0, 1)))

    def outputs(program: LoadedProgram, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        results = program.map("run", [as_arguments(steps, data.words) for steps in inputs])
        return [as_array(result, len(steps), len(whole), words) for steps, result in zip(inputs, results, strict=True)]

    def changed_steps(new: np.ndarray, old: np.ndarray) -> np.ndarray:
        return np.flatnonzero(~np.isclose(new, old, rtol=1e-12, atol=tolerance).all(axis=1))

    def both(trial: Sequence[tuple[float, ...]]) -> list[np.ndarray]:
        return [outputs(program, [np.array(trial, dtype=float)])[0] for program in (edited, measured)]

    def differs(trial: Sequence[tuple[float, ...]]) -> bool:
        try:
            return len(changed_steps(*both(trial))) > 0
        except ProgramError:  # A simpler number may be the code of no word.
            return False

    try:
        measured = edited.sandbox.load_source(source)
        words = with_words_of([edited.source, source], data.words)
        before = outputs(measured, sequences)
    except ProgramError as error:
        return Check(NAME, None, f"not compared: on other inputs, the measured program {error.reason}"), None
    changes = map(changed_steps, outputs(edited, sequences), before)
    differing = [sequence[: at[0] + 1] for sequence, at in zip(sequences, changes, strict=True) if len(at)]
    check = Check(NAME, not differing, f"the outputs differ on {len(differing):,} of {len(sequences):,} sequences")
    if not differing:
        return check, None
    start = list(zip(*as_lists(min(differing, key=len)), strict=True))
    smallest = shrink(start, differs, simpler_steps(steps))
    inputs = zip(data.input_names, as_arguments(np.array(smallest, dtype=float), data.words), strict=True)
    new, old = (as_shown(side[-1], words) for side in both(smallest))
    last = {"step": len(smallest) - 1, "program": new, "before the edit": old}
    return check, {f"input {name}": column for name, column in inputs} | last


def compare_from_states(
    edited: LoadedProgram,
    source: str,
    data: Dataset,
    whole: Sequence[bool],
    rng: np.random.Generator,
    calling: CallingConvention,
) -> tuple[Check, None]:
    """Compare programs that their own state drives, one step on from training rows whose outputs are shuffled."""
    shuffled, rows = data.train.outputs.copy(), data.train.scored.all(axis=-1)
    shuffled[rows] = rng.permuted(shuffled[rows], axis=0)
    run = run_free if calling.input_lag is None else run_one_step
    part = replace(data.train, outputs=shuffled)
    try:
        before = run(edited.sandbox.load_source(source), calling, part)
    except ProgramError as error:
        return Check(NAME, None, f"not compared: from other states, the measured program {error.reason}"), None
    tolerance = np.where(whole, 0.0, REAL_TOLERANCE * shuffled[rows].std(axis=0))
    same = np.isclose(run(edited, calling, part), before, rtol=1e-12, atol=tolerance, equal_nan=True).all(axis=-1)
    return Check(NAME, bool(same.all()), f"the outputs differ from {np.sum(~same):,} of the states tried"), None


def _stored_inputs(data: Dataset) -> Iterator[np.ndarray]:
    for part in data.whole or (data.train, *data.test):
        for inputs, length in zip(part.inputs, part.lengths, strict=True):
            yield inputs[:length]
