"""Executes a circuit program's file in the sandbox, to get its scores on trials."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from w2c.explain.record import Example
from w2c.explain.trials import Trial
from w2c.models.pretrained.model import LanguageModel
from w2c.models.sites import NAME, parse_head
from w2c.sandbox import Program, ProgramError, Sandbox

IMPORTS = ("numpy", "w2c.circuitlib", "w2c.headlib")
_HEADS_READER = "\n\ndef _w2c_heads():\n    return list(HEADS)\n"  # The sandbox can only call functions.


class CircuitProgram:
    """A circuit program that is loaded into a sandbox. Any failure of the program raises ProgramError."""

    def __init__(self, box: Sandbox, source: str, model: LanguageModel) -> None:
        self.source, self._spell = source, model.tokenizer.strings
        self._program: Program = box.load_source(source + _HEADS_READER)
        try:
            named = self._program.call("_w2c_heads")
        except ProgramError:
            raise ProgramError('defines no list HEADS, such as ["L9H9", "L10H0"]') from None
        if wrong := [name for name in named if not NAME.fullmatch(str(name)) or parse_head(name) not in model.heads]:
            raise ProgramError(f"names {wrong[0]!r} in HEADS, but {model.name} has L0H0 to {model.heads[-1]}")
        self.heads = sorted(set(map(parse_head, named)))

    def logits(self, trials: Sequence[Trial]) -> list[np.ndarray]:
        """Return the candidates' scores (runs, candidates) for each trial, patching only the program's own heads."""
        own = set(map(str, self.heads))
        runs = [
            [(trial.prompt, (), ()), (trial.variation, (), ()), (trial.prompt, group, trial.variation * bool(group))]
            for trial in trials
            for group in [tuple(sorted(own.intersection(trial.group)))]
        ]
        calls = list(dict.fromkeys(run for three in runs for run in three))
        swaps = [{"swap": dict.fromkeys(group, self._spell(other))} if group else {} for _, group, other in calls]
        results = self._program.map("run", [[self._spell(ids)] for ids, _, _ in calls], swaps)
        scores = dict(zip(calls, map(_checked_scores, results), strict=True))
        return [
            np.array([[scores[run].get(text, 0.0) for text in self._spell(trial.candidates)] for run in three], float)
            for trial, three in zip(trials, runs, strict=True)
        ]

    def example(self, ids: Sequence[int]) -> Example | None:
        """Return the program's variables on one prompt, or None if it has no `trace` in `circuitlib`'s format."""
        try:
            traced = self._program.call("trace", self._spell(ids))
            scores = traced.pop("scores")
            variables = {name: one | {"where": one["where"].round(3).tolist()} for name, one in traced.items()}
            return Example.model_validate({"tokens": self._spell(ids), "variables": variables, "scores": scores})
        except (ProgramError, AttributeError, KeyError, TypeError, ValueError):
            return None


def _checked_scores(result: Any) -> dict[str, float]:
    if not isinstance(result, dict) or not all(isinstance(score, int | float) for score in result.values()):
        raise ProgramError("returned something other than a dict of scores by token")
    if not all(abs(score) < 1e100 for score in result.values()):  # NaN fails this too.
        raise ProgramError("returned NaN or infinity")
    return result
