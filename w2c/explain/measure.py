"""Measures the model and a run's programs on its held-out trials. The run and `verify` both get their metrics here.

The model is recorded once, and each program is then executed against that recording without it. A new metric of a
program belongs in `score_program`, and one that needs the model itself in `measure`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from w2c.explain.experiment.behaviour import measure_behaviour, measure_pathways
from w2c.explain.metrics import Behaviour, Fit, Measurements, ProgramMetrics
from w2c.explain.output.parsing import parse
from w2c.explain.output.scoring import CircuitProgram
from w2c.explain.record import BASELINE, PROGRAM, HeldOutTrials
from w2c.explain.trials import PATCHED, PROMPT, VARIATION, Recording
from w2c.models.pretrained.model import LanguageModel
from w2c.runs.progress import track

_RESAMPLES = 400  # Bootstrap resamples for each standard error.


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


def measure(
    model: LanguageModel,
    held_out: HeldOutTrials,
    programs: Mapping[str, CircuitProgram],
    recording: Recording,
    behaviour: Behaviour | None = None,
) -> tuple[Measurements, Effects | None]:
    """Return a run's metrics, and the effects of its main program.

    Args:
        model: The run's model.
        held_out: The content of `trials.json`.
        programs: The run's programs by file name. It may have none.
        recording: The model's results on the trials of `held_out`.
        behaviour: The model's metrics on the behaviour prompts of `held_out`, if they have just been measured.
    """
    metrics, effects = {}, {}
    with track("Running the programs on the test prompts", len(programs)) as progress:
        for file, program in programs.items():
            metrics[file], effects[file] = score_program(program, recording, file)
            progress.advance()
    gains = effects[PROGRAM].resampled() - effects[BASELINE].resampled() if BASELINE in effects else None
    measured = Measurements(
        behaviour=behaviour or measure_behaviour(model, held_out.behaviour),
        program=metrics.get(PROGRAM),
        pathways=measure_pathways(model, held_out.test, programs[PROGRAM].heads) if programs else None,
        baseline=metrics.get(BASELINE),
        gain_standard_error=None if gains is None else gains[:, 1].std(),
        front=[one for file, one in metrics.items() if file not in (PROGRAM, BASELINE)],
    )
    return measured, effects.get(PROGRAM)


def score_program(program: CircuitProgram, recording: Recording, file: str = PROGRAM) -> tuple[ProgramMetrics, Effects]:
    """Execute `program` on the recorded trials, and return its metrics and the effects behind them."""
    predicted, numbers = program.logits(recording.trials), dict[tuple[int, ...], int]()
    prompts = [[numbers.setdefault(one.prompt, len(numbers))] * len(one.candidates) for one in recording.trials]
    effects = Effects(_changes(recording.logits), _changes(predicted), np.concatenate(prompts))
    response, swaps = effects.fits()
    circuit = parse(program.source)
    metrics = ProgramMetrics(
        file=file,
        heads=list(map(str, program.heads)),
        lines=len(circuit.groups) if circuit else None,
        rules=circuit.rules if circuit else None,
        composed=circuit.is_composed if circuit else None,
        has_table="lookup(" in program.source,
        responds=bool(effects.predicted[0].any()),
        response=response,
        swaps=swaps,
        top1=_top1_agreement(recording.logits, predicted),
    )
    return metrics, effects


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
