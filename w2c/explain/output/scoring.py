"""Measures a circuit program, by executing its file in the sandbox on trials that were recorded from the model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from w2c.explain.output.parsing import parse, rule_count
from w2c.explain.record import Example, Fit, ProgramFigures
from w2c.explain.trials import PATCHED, PROMPT, VARIATION, Recording, Trial
from w2c.models.sites import NAME, parse_head
from w2c.sandbox import Program, ProgramError, Sandbox

if TYPE_CHECKING:
    from w2c.models.pretrained.model import LanguageModel

IMPORTS = ("numpy", "w2c.circuitlib", "w2c.headlib")

_RESAMPLES = 400  # Bootstrap resamples for each standard error.
_HEADS_READER = "\n\ndef _w2c_heads():\n    return list(HEADS)\n"  # The sandbox can only call functions.


@dataclass(frozen=True)
class Effects:
    """The model's and the program's changes in centred logits, with one point for each candidate of each trial.

    Both have shape (2, points): the response to a varied prompt, and the effect of activation patching.
    """

    real: np.ndarray
    predicted: np.ndarray
    prompt: np.ndarray  # For each point, the index of its prompt.

    def resampled(self) -> np.ndarray:
        """Return the correlations (resamples, 2) under a bootstrap over prompts. All programs get the same draws."""
        count = int(self.prompt.max()) + 1
        products = (self.real * self.predicted, self.real**2, self.predicted**2)
        sums = np.array([[np.bincount(self.prompt, row, count) for row in product] for product in products])
        drawn = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
        return _correlation(*(sums @ drawn.T)).T

    def fits(self) -> list[Fit]:
        """Return the fits of the response and of patching. Each trial's changes sum to 0, so need no centring."""
        squares, errors = (self.real**2).sum(axis=1), self.resampled().std(axis=0)
        found = _correlation((self.real * self.predicted).sum(axis=1), squares, (self.predicted**2).sum(axis=1))
        explained = 1 - ((self.real - self.predicted) ** 2).sum(axis=1) / squares.clip(1e-12)
        return [Fit(correlation=r, standard_error=e, r2=r2) for r, e, r2 in zip(found, errors, explained, strict=True)]


class CircuitProgram:
    """A circuit program that is loaded into a sandbox. Any failure of the program raises ProgramError."""

    def __init__(self, box: Sandbox, source: str, model: "LanguageModel") -> None:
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

    def measure(self, recording: Recording, file: str) -> tuple[ProgramFigures, Effects]:
        """Return the program's metrics on `recording`, and the effects behind them. `file` is its path in the run."""
        predicted, numbers = self.logits(recording.trials), dict[tuple[int, ...], int]()
        prompts = [[numbers.setdefault(one.prompt, len(numbers))] * len(one.candidates) for one in recording.trials]
        effects = Effects(_changes(recording.logits), _changes(predicted), np.concatenate(prompts))
        response, swaps = effects.fits()
        circuit = parse(self.source)
        figures = ProgramFigures(
            file=file,
            heads=list(map(str, self.heads)),
            lines=len(circuit.groups) if circuit else None,
            rules=rule_count(self.source),
            composed=circuit.is_composed if circuit else None,
            has_table="lookup(" in self.source,
            responds=bool(effects.predicted[0].any()),
            response=response,
            swaps=swaps,
            top1=_top1_agreement(recording.logits, predicted),
        )
        return figures, effects

    def example(self, ids: Sequence[int]) -> Example | None:
        """Return the program's variables on one prompt, or None if it has no `trace` in `circuitlib`'s format."""
        try:
            traced = self._program.call("trace", self._spell(ids))
            scores = traced.pop("scores")
            variables = {name: one | {"where": one["where"].round(3).tolist()} for name, one in traced.items()}
            return Example.model_validate({"tokens": self._spell(ids), "variables": variables, "scores": scores})
        except (ProgramError, AttributeError, KeyError, TypeError, ValueError):
            return None


def gain_error(program: Effects, baseline: Effects) -> float:
    """Return the standard error of the difference between two programs' patching correlations on the same trials."""
    return float((program.resampled() - baseline.resampled())[:, 1].std())


def _checked_scores(result: Any) -> dict[str, float]:
    if not isinstance(result, dict) or not all(isinstance(score, int | float) for score in result.values()):
        raise ProgramError("returned something other than a dict of scores by token")
    if not all(abs(score) < 1e100 and math.isfinite(score) for score in result.values()):
        raise ProgramError("returned NaN or infinity")
    return result


def _changes(logits: Sequence[np.ndarray]) -> np.ndarray:
    centred = np.concatenate([one - one.mean(axis=1, keepdims=True, dtype=float) for one in logits], axis=1)
    return np.asarray(centred[[VARIATION, PATCHED]] - centred[PROMPT]).round(9)


def _correlation(products: np.ndarray, squares: np.ndarray, other_squares: np.ndarray) -> np.ndarray:
    """Return the correlation from sums of products and of squares, or 0 where either side never changes."""
    return np.asarray(products / np.sqrt(squares * other_squares).clip(1e-12))


def _top1_agreement(real: Sequence[np.ndarray], predicted: Sequence[np.ndarray]) -> float:
    """Return how often both rank the same candidate first, on prompts and variations. A k-way tie counts 1/k."""
    credits = []
    for model, program in zip(real, predicted, strict=True):
        for run in (PROMPT, VARIATION):
            firsts = program[run] == program[run].max()
            credits.append(firsts[model[run].argmax()] / firsts.sum())
    return float(np.mean(credits))
