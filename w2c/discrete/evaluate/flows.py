"""Integrates the derivatives that a network gives for a flow, in the same short stretches as its program is run in."""

import numpy as np

from w2c.discrete.network.graph import HardNetwork, Stream
from w2c.tasks.numeric.data import Sequences

# A flow is run for this many steps from a true state. Much longer, and chaos would magnify the solver's own error past
# the tolerance; much shorter, and standing still would do.
STRETCH = 32
SUBSTEPS = 4  # This many Runge-Kutta steps between two samples are ample for the tolerance on a flow.


def stretch_starts(data: Sequences) -> np.ndarray:
    """Return the true state from which each step's stretch starts, [sequence, step, output]. Step 0 has NaN."""
    starts = data.outputs[:, np.maximum(np.arange(data.outputs.shape[1]) - 1, 0) // STRETCH * STRETCH].copy()
    starts[:, 0] = np.nan
    return starts


def integrated(network: HardNetwork, data: Sequences) -> np.ndarray:
    """Return the states that the network's rates lead to, [sequence, step, output].

    The first input is the time. The others are ramped between two rows, unless the network holds them.
    """
    steps = data.outputs.shape[1]
    held = np.isin(np.arange(data.inputs.shape[-1]), network.held)
    firsts = np.arange(0, steps - 1, STRETCH)
    outputs, state = np.full(data.outputs.shape, np.nan), data.outputs[:, firsts]

    def rates(state: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        return network.forward(Stream(np.concatenate([state, inputs[..., 1:]], axis=-1), state))

    with np.errstate(all="ignore"):
        for ahead in range(1, min(STRETCH + 1, steps)):
            places = np.minimum(firsts + ahead, steps - 1)
            inputs = data.inputs[:, places - 1]
            change = np.where(held, 0.0, data.inputs[:, places] - inputs) / SUBSTEPS
            length = change[..., :1]
            for _ in range(SUBSTEPS):
                a = rates(state, inputs)
                b = rates(state + length / 2 * a, inputs + change / 2)
                c = rates(state + length / 2 * b, inputs + change / 2)
                d = rates(state + length * c, inputs := inputs + change)
                state = state + length / 6 * (a + 2 * b + 2 * c + d)
            inside = firsts + ahead < steps
            outputs[:, places[inside]] = np.where(np.isnan(state), np.inf, state)[:, inside]
    return outputs
