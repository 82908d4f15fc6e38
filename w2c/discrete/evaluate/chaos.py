"""Detects chaotic programs, whose free run must leave the data, and measures for how long a free run follows it."""

from dataclasses import dataclass, replace

import numpy as np

from w2c.discrete.evaluate.execute import run_free
from w2c.discrete.evaluate.scores import output_scale
from w2c.discrete.metrics import CallingConvention
from w2c.sandbox import LoadedProgram, ProgramError
from w2c.tasks.numeric.data import Dataset, Sequences

TRIAL_STEPS = 1000  # A perturbation grows to full size within this many steps, even in weak chaos.
# The perturbation, and the distance at which two runs have diverged, as shares of the standard deviation. No sum or
# double sum of a perturbation grows by that factor in the trial.
NUDGE, APART = 1e-11, 1e-2
HOLDS = 0.1  # A free run has left the data once it is off by this share of the standard deviation.
SHOWN_SERIES, SHOWN_STEPS = 4, 2000  # A plot can show about this many series and steps.


def is_chaotic(loaded: LoadedProgram, calling: CallingConvention, train: Sequences) -> bool:
    """Return whether two free runs from almost the same start diverge, and yet stay near the training rows' range."""
    known = train.outputs[train.scored.all(axis=-1)]
    if calling.flow or not calling.output_lag or calling.input_lag is None or not np.any(known % 1):
        return False
    steps = np.arange(TRIAL_STEPS) % train.lengths[0]
    spread, outputs = output_scale(known), train.outputs[0, steps]
    nudged = outputs + np.where(np.any(known % 1, axis=0), NUDGE * spread, 0.0)
    twins = Sequences.whole(np.stack([train.inputs[0, steps]] * 2), np.stack([outputs, nudged]))
    try:
        runs = run_free(loaded, calling, replace(twins, scored_from=np.full(2, calling.output_lag)))
    except ProgramError:
        return False
    runs, span = runs[:, ~np.isnan(runs).any(axis=(0, 2))], np.ptp(known, axis=0)
    bounded = np.all((runs >= known.min(axis=0) - span) & (runs <= known.max(axis=0) + span))
    return bool(bounded and np.any(np.abs(runs[0] - runs[1]) > APART * spread))


@dataclass(frozen=True, eq=False)
class Trajectories:
    """The start of a table's first series, and the program running free beside them: [series, step, output]."""

    time: np.ndarray  # [series, step]
    data: np.ndarray
    program: np.ndarray

    @classmethod
    def of(cls, loaded: LoadedProgram, calling: CallingConvention, data: Dataset) -> "Trajectories | None":
        """Run the program beside the data. Returns None unless it is a flow, is chaotic, or has no input."""
        if not (calling.flow or calling.chaotic or not (data.input_names or any(data.words.outputs))):
            return None
        whole, shown = data.whole[-1], (slice(SHOWN_SERIES), slice(SHOWN_STEPS))
        lengths = whole.lengths[shown[0]].clip(max=SHOWN_STEPS)
        part = Sequences(whole.inputs[shown], whole.outputs[shown], lengths, whole.scored_from[shown[0]])
        try:
            given = run_free(loaded, calling, part)
        except ProgramError:
            given = part.outputs + np.inf
        time = part.inputs[..., 0] if calling.flow else np.indices(part.inputs.shape[:2])[1]
        return cls(time, part.outputs, given)

    def free_steps(self) -> tuple[int, int]:
        """Return for how many steps the worst free run stays with its series, and how many steps that series has."""
        spread = output_scale(self.data[~np.isnan(self.data).any(axis=-1)])
        missed = np.abs(self.program - self.data) / spread
        runs = [errors[~np.isnan(errors)] > HOLDS for errors in missed.max(axis=-1)]
        held = [(int(np.argmax(left)) if left.any() else len(left), len(left)) for left in runs]
        return min(held, key=lambda pair: (pair[0] == pair[1], pair[0]))
