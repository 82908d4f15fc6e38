"""The network's behaviour on inputs alone. Its feedback columns hold its own outputs, never labels."""

import math
from dataclasses import dataclass

import numpy as np

from w2c.discrete.network.graph import Stream, lookback
from w2c.discrete.network.modules import Module
from w2c.discrete.network.trained import Trained

PIECE = 48  # Steps that are probed in each piece of a long series.


@dataclass(frozen=True, eq=False)
class Probe:
    """The columns of a network that ran free, the rows on which they count, and its outputs there."""

    stream: Stream
    rows: np.ndarray  # [sequence, step]
    outputs: np.ndarray  # [row, output]

    def values(self, module: Module) -> np.ndarray:
        """The module's column, on the rows that count."""
        return np.asarray(self.stream[module][self.rows])


def probe(member: Trained, inputs: np.ndarray, lengths: np.ndarray) -> Probe:
    """Run the network on its own outputs, over `inputs` [sequence, step, input] with these `lengths`."""
    network, steps = member.network, np.arange(inputs.shape[1])
    rows = (steps < lengths[:, None]) & (steps >= member.skipped)
    context = lookback(network.columns)
    if math.isfinite(context) and len(steps) > 4 * (width := int(context) + PIECE):
        # Running free goes a step at a time, so many short pieces are far quicker than one long series.
        starts = np.arange(0, len(steps) - width + 1, PIECE)
        places = starts[:, None] + np.arange(width)
        inputs = inputs[:, places].reshape(-1, width, inputs.shape[-1])
        rows = rows[:, places].reshape(-1, width) & (np.arange(width) >= context)
    stream = Stream(inputs, network.run_free(inputs, np.array(member.low), np.array(member.high)))
    outputs = network.forward(stream)
    rows = rows & np.all(np.abs(outputs) < 1e150, axis=-1)
    return Probe(stream, rows, outputs[rows])
