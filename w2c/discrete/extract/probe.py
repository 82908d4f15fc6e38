"""Records a network's activations for extraction. Its feedback columns hold its own outputs, never labels."""

import math
from dataclasses import dataclass

import numpy as np

from w2c.discrete.network.graph import Stream, lookback
from w2c.discrete.network.modules import Module
from w2c.discrete.network.trained import Trained

PIECE = 48  # A long series is probed in pieces of this many steps.
STARTS = 128  # A network that has no input is run from this many random starts.


@dataclass(frozen=True, eq=False)
class Probe:
    """The columns of a network that ran free, the rows on which they count, and its outputs there."""

    stream: Stream
    rows: np.ndarray  # [sequence, step]
    outputs: np.ndarray  # [row, output]

    def values(self, module: Module) -> np.ndarray:
        """Return the module's column on the rows that count."""
        return np.asarray(self.stream[module][self.rows])


def probe(member: Trained, inputs: np.ndarray, lengths: np.ndarray) -> Probe:
    """Run the network on its own outputs, over `inputs` [sequence, step, input] with these `lengths`."""
    network, steps = member.network, np.arange(inputs.shape[1])
    rows = (steps < lengths[:, None]) & (steps >= member.skipped)
    context, low, high, first = lookback(network.columns), np.array(member.low), np.array(member.high), None
    if not inputs.shape[-1] and math.isfinite(context):
        # With no input, only the start makes one run differ from another. They are drawn from the range.
        inputs = np.zeros((STARTS, int(context) + PIECE, 0))
        first = network.rounded(np.random.default_rng(0).uniform(low, high, (STARTS, int(context), len(low))))
        # Several earlier outputs that were drawn apart are like none that the network has seen.
        rows = np.tile(np.arange(inputs.shape[1]) >= (context if context < 2 else 2 * context), (STARTS, 1))
    elif math.isfinite(context) and len(steps) > 4 * (width := int(context) + PIECE):
        # Running free goes a step at a time, so many short pieces are far quicker than one long series.
        starts = np.arange(0, len(steps) - width + 1, PIECE)
        places = starts[:, None] + np.arange(width)
        inputs = inputs[:, places].reshape(-1, width, inputs.shape[-1])
        rows = rows[:, places].reshape(-1, width) & (np.arange(width) >= context)
    stream = Stream(inputs, network.run_free(inputs, low, high, first))
    outputs = network.forward(stream)
    rows = rows & np.all(np.abs(outputs) < 1e150, axis=-1)  # The squares of larger outputs could overflow.
    return Probe(stream, rows, outputs[rows])
