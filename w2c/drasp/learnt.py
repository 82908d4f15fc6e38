"""Learnt tensors and operators: the part of a program that is not written in its text."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from w2c.drasp.operators import VectorOperator

FILE_NAME = "learnt.npz"

ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: 0.5 * x * (1 + np.tanh(x / 2)),
    "gelu": lambda x: 0.5 * x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    "gelu_tanh": lambda x: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
}


class LearntMlp(VectorOperator):
    """An MLP of the network. Its `arrays` embed the inputs, normalise them, and apply two layers."""

    arrays: Mapping[str, np.ndarray]
    activation: str

    def __init__(self, arrays: Mapping[str, np.ndarray], activation: str) -> None:
        super().__init__(self._apply, "", "mlp", "")
        vars(self).update(arrays=arrays, activation=activation)

    def _apply(self, *inputs: np.ndarray) -> np.ndarray:
        arrays = self.arrays
        stream = np.concatenate(inputs, -1).astype(np.float32) @ arrays["embed"] + arrays["embed_bias"]
        stream = (stream - stream.mean(-1, keepdims=True)) / np.sqrt(stream.var(-1, keepdims=True) + arrays["epsilon"])
        hidden = ACTIVATIONS[self.activation](stream @ arrays["up"] + arrays["up_bias"])
        return np.asarray(hidden @ arrays["down"] + arrays["down_bias"], dtype=float)


class Learnt:
    """The arrays in the `learnt.npz` beside a program's file."""

    def __init__(self, program_file: str | Path) -> None:
        with np.load(Path(program_file).with_name(FILE_NAME), allow_pickle=False) as arrays:
            self._arrays = dict(arrays)

    def tensor(self, name: str) -> np.ndarray:
        """The `op` of the selector or projection of this name."""
        return self._arrays[name]

    def mlp(self, name: str, activation: str) -> LearntMlp:
        """The `op` of the element-wise statement of this name."""
        own = {key.removeprefix(f"{name}."): array for key, array in self._arrays.items() if key.startswith(f"{name}.")}
        return LearntMlp(own, activation)
