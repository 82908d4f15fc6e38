"""Executes two sides on the same inputs, and searches for an input on which they differ.

The first side is a program's file. The second is its network, which is shown the program's outputs, or another file.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from w2c.check.domains import Case, Domain
from w2c.check.search import search
from w2c.discrete.evaluate.execute import as_arguments, as_array, as_shown, with_words_of
from w2c.discrete.network.graph import HardNetwork, Stream
from w2c.discrete.proof.circuit import LARGEST_EXACT
from w2c.discrete.proof.inputs import CoveredInputs
from w2c.expr.words import Vocabulary
from w2c.sandbox import LoadedProgram, ProgramError

# A network's round-off grows with its columns, so no proof can hold for all their values. It covers those up to this.
LARGEST_COLUMN = 10**12
SEARCHED_LENGTH, SEARCHED_STEPS = 200, 30_000  # The longest input of the shared search, and its budget.
LONG_RUNS = (256, 12_000)  # Counters drift slowly, so a few plain inputs are also run for this many steps.
OWN_FAULTS = ("raised", "does not return")  # Unlike a time limit, these errors say something of the program itself.


@dataclass(frozen=True, eq=False)
class DifferingSteps:
    """An input [step, input] at whose last step the sides differ, and what each gives there."""

    steps: np.ndarray
    ours: list[Any] | str  # A text says which error the program raises.
    theirs: list[Any] | str


@dataclass(frozen=True, eq=False)
class Sides:
    """A program, what it is compared with, and how far apart each of their outputs may be."""

    program: LoadedProgram
    other: HardNetwork | LoadedProgram
    inputs: CoveredInputs
    tolerance: np.ndarray

    @cached_property
    def _words(self) -> Vocabulary:
        sources = [side.source for side in (self.program, self.other) if isinstance(side, LoadedProgram)]
        return with_words_of(sources, self.inputs.words)

    def replayed(self, steps: np.ndarray) -> DifferingSteps | None:
        """Run both sides on one input, and return the first difference. An error on one side alone counts as one."""
        try:
            ((ours, theirs),) = self._outputs([steps])
        except ProgramError:
            return self._one_raises(steps)
        if not len(wrong := np.flatnonzero(self._margins(ours, theirs) < 0)):
            return None
        step = int(wrong[0])
        if isinstance(self.other, LoadedProgram):
            shown = as_shown(theirs[step], self._words)
        else:
            shown = as_shown(self.other.rounded(theirs)[step], self.inputs.words)
        return DifferingSteps(steps[: step + 1], as_shown(ours[step], self._words), shown)

    def searched(self, rng: np.random.Generator) -> DifferingSteps | None:
        """Look for a difference with the shared search for counterexamples, and then on very long inputs."""
        latest: list[np.ndarray] = []

        def margins(cases: Sequence[Case]) -> list[float]:
            latest[:] = (np.array(case.steps, dtype=float) for case in cases)
            return [float(self._margins(*pair).min()) for pair in self._outputs(latest)]

        try:
            domain = Domain(self.inputs.symbols(rng), range(1, SEARCHED_LENGTH + 1))
            for case in search(domain, margins, rng, budget=SEARCHED_STEPS, keep=1).failures:
                return self.replayed(np.array(case.steps, dtype=float))
            for length in LONG_RUNS:
                latest[:] = runs = list(self._long_runs(length, rng))
                found = [self._margins(*pair) < 0 for pair in self._outputs(runs)]
                if cut := [run[: np.argmax(wrong) + 1] for run, wrong in zip(runs, found, strict=True) if wrong.any()]:
                    return self.replayed(min(cut, key=len))
        except ProgramError as error:
            if error.reason.startswith(OWN_FAULTS):
                return self._earliest_error(latest)
        return None

    def _earliest_error(self, sequences: Sequence[np.ndarray]) -> DifferingSteps | None:
        """Return the shortest of `sequences` on which the sides differ, cut where they begin to."""
        if not (found := next(filter(None, map(self.replayed, sorted(sequences, key=len))), None)):
            return None
        steps = found.steps
        last = bisect_left(range(1, len(steps)), True, key=lambda end: self.replayed(steps[:end]) is not None)
        return self.replayed(steps[: last + 1])

    def _long_runs(self, length: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        low, high = ([float(own[end]) for own in self.inputs.levels] for end in (0, -1))
        for pattern in ([low], [high], [low, high]):
            yield np.tile(pattern, (length // len(pattern), 1))
        yield self.inputs.draw(rng, length)

    def _run(self, program: LoadedProgram, sequences: Sequence[np.ndarray]) -> list[np.ndarray]:
        words = self._words
        results = program.map("run", [as_arguments(steps, words) for steps in sequences])
        return [
            as_array(one, len(steps), len(self.tolerance), words) for one, steps in zip(results, sequences, strict=True)
        ]

    def _outputs(self, sequences: Sequence[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return both sides' outputs [step, output] for each input. Those of a network are not rounded."""
        ours = self._run(self.program, sequences)
        if isinstance(self.other, LoadedProgram):
            return list(zip(ours, self._run(self.other, sequences), strict=True))
        longest = max(map(len, sequences))
        padded = [np.zeros((len(sequences), longest, side[0].shape[1])) for side in (sequences, ours)]
        for index, (steps, outputs) in enumerate(zip(sequences, ours, strict=True)):
            padded[0][index, : len(steps)], padded[1][index, : len(steps)] = steps, outputs
        theirs = replace(self.other, whole=(False,) * len(self.tolerance)).forward(Stream(*padded))
        return [(own, other[: len(own)]) for own, other in zip(ours, theirs, strict=True)]

    def _margins(self, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        """Return for each step a number that is negative if the sides differ, and small if they nearly do."""
        with np.errstate(all="ignore"):
            if isinstance(self.other, LoadedProgram):
                same = np.isclose(ours, theirs, rtol=1e-9 * (self.tolerance > 0), atol=self.tolerance)
                margins = np.where(same, 1.0, -1.0)
            else:
                margins = np.where(np.rint(theirs) == ours, 0.5 - np.abs(theirs - ours), -1.0)
            is_exact = isinstance(self.other, LoadedProgram) and not self.tolerance.any()
            largest = LARGEST_EXACT if is_exact else LARGEST_COLUMN
            too_large = np.minimum(np.abs(ours), np.abs(theirs)).max(axis=1) > largest
        return np.where(np.maximum.accumulate(too_large), 1.0, margins.min(axis=1))

    def _one_raises(self, steps: np.ndarray) -> DifferingSteps | None:
        """Return a difference if just one side raises an error of its own making on `steps`."""

        def last_output(side: HardNetwork | LoadedProgram) -> list[Any] | str:
            if isinstance(side, HardNetwork):
                unbounded = np.full(len(self.tolerance), np.inf)
                return as_shown(side.run_free(steps[None], -unbounded, unbounded)[0, -1], self.inputs.words)
            try:
                return as_shown(self._run(side, [steps])[0][-1], self._words)
            except ProgramError as error:
                return error.reason

        ours, theirs = last_output(self.program), last_output(self.other)
        errors = [side for side in (ours, theirs) if isinstance(side, str)]
        return DifferingSteps(steps, ours, theirs) if len(errors) == 1 and errors[0].startswith(OWN_FAULTS) else None
