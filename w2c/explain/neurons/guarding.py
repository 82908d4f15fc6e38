"""Checks on validation trials that adding neurons makes a program no worse. Both versions are executed as files."""

import numpy as np

from w2c.explain.circuit import CircuitTree
from w2c.explain.effects import Effects
from w2c.explain.output.emitting import emit
from w2c.explain.output.scoring import IMPORTS, CircuitProgram
from w2c.explain.trials import PATCHED, VARIATION, Recording
from w2c.models.pretrained.model import LanguageModel
from w2c.sandbox import Sandbox

_SLACK = 0.02  # How much R² may be lost, which allows for rounded weights.
_SLACK_OF_A_PART = 0.06  # The same on the few trials that test one head group, or that change a word outside the slots.
_FEWEST_TRIALS = 8  # A subset of the trials is tested by itself only if it has this many.


class Guard:
    """Compares circuits with `original` on a `recording`: in their response, and when heads are patched."""

    def __init__(self, model: LanguageModel, original: CircuitTree, recording: Recording) -> None:
        self._model, self._recording, trials = model, recording, recording.trials
        changed = [set(np.flatnonzero(np.not_equal(trial.prompt, trial.variation))) for trial in trials]
        distracted = [at for at, trial in enumerate(trials) if not changed[at] <= set(trial.slots)]
        tests = [(VARIATION, range(len(trials)), _SLACK), (PATCHED, range(len(trials)), _SLACK)]
        parts = [(VARIATION, distracted)]
        for heads in (set(map(str, group.heads)) for group in original.groups.values()):
            parts.append(
                (PATCHED, [at for at, trial in enumerate(trials) if trial.group and heads.issuperset(trial.group)])
            )
        self._tests = [*tests, *((run, own, _SLACK_OF_A_PART) for run, own in parts if len(own) >= _FEWEST_TRIALS)]
        self._least = self._r2(original) - [slack for *_, slack in self._tests]

    def allows(self, circuit: CircuitTree) -> bool:
        """Return whether `circuit` does about as well as the original in every test."""
        return bool((self._r2(circuit) >= self._least).all())

    def _r2(self, circuit: CircuitTree) -> np.ndarray:
        """Execute the circuit's emitted code, and return its R² against the model in each test."""
        trials, real = self._recording.trials, self._recording.logits
        with Sandbox(IMPORTS) as box:
            predicted = CircuitProgram(box, emit(circuit), self._model).logits(trials)
        return np.array(
            [
                Effects.of([trials[at] for at in own], [real[at] for at in own], [predicted[at] for at in own], run)
                .r2()
                .value
                for run, own, _ in self._tests
            ]
        )
