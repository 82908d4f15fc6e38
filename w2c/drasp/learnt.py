"""Learnt tensors and operators: the part of a program that is not written in its text."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from w2c.drasp.operators import VectorOperator

FILE_NAME = "learnt.npz"

ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: 0.5 * x * (1 + np.tanh(x / 2)),
    "gelu": lambda x: 0.5 * x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    "gelu_tanh": lambda x: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
}


NormKind = Literal["layer", "rms", "none"]


class LearntOperator(VectorOperator):
    """A part of the network whose numbers are in `arrays`. `embed` and `embed_bias` take its inputs to the stream."""

    arrays: Mapping[str, np.ndarray]

    def __init__(self, arrays: Mapping[str, np.ndarray], label: str, meaning: str) -> None:
        super().__init__(self._apply, "", label, meaning)
        vars(self).update(arrays=arrays)

    def call(self, name: str) -> str:
        """How a program's text gets this operator, if its statement has this name."""
        raise NotImplementedError

    def _of_stream(self, stream: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _apply(self, *inputs: np.ndarray) -> np.ndarray:
        stream = np.concatenate(inputs, -1).astype(np.float32) @ self.arrays["embed"] + self.arrays["embed_bias"]
        return np.asarray(self._of_stream(stream), dtype=float)


class LearntMlp(LearntOperator):
    """An MLP of the network with its norm. If it has a `gate`, the activation of that multiplies `up`."""

    activation: str
    norm: NormKind

    def __init__(self, arrays: Mapping[str, np.ndarray], activation: str, norm: NormKind = "layer") -> None:
        super().__init__(arrays, "mlp", "A learnt MLP of {inputs}.")
        vars(self).update(activation=activation, norm=norm)

    def call(self, name: str) -> str:
        norm = "" if self.norm == "layer" else f', norm="{self.norm}"'
        return f'learnt.mlp("{name}", "{self.activation}"{norm})'

    def _of_stream(self, stream: np.ndarray) -> np.ndarray:
        arrays, activation = self.arrays, ACTIVATIONS[self.activation]
        if self.norm == "layer":
            stream = stream - stream.mean(-1, keepdims=True)
        if self.norm != "none":
            stream = stream / np.sqrt(np.square(stream).mean(-1, keepdims=True) + arrays["epsilon"])
        up = stream @ arrays["up"] + arrays["up_bias"]
        hidden = activation(stream @ arrays["gate"] + arrays["gate_bias"]) * up if "gate" in arrays else activation(up)
        return hidden @ arrays["down"] + arrays["down_bias"]


class LearntScale(LearntOperator):
    """What one of the network's norms multiplies by: one over the root mean square of its input."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().__init__(arrays, "scale", "A norm's scale: one over the learnt length of {inputs}.")

    def call(self, name: str) -> str:
        return f'learnt.scale("{name}")'

    def _of_stream(self, stream: np.ndarray) -> np.ndarray:
        return np.square(stream).mean(-1, keepdims=True) ** -0.5


@dataclass(frozen=True, eq=False)
class LearntRotary:
    """A selector's `op` that turns query and key by their positions, so that their product depends on the distance.

    With F `frequencies`, coordinates f and F + f turn together, and those from 2 F on stay.
    """

    arrays: Mapping[str, np.ndarray]

    def scores(self, q: np.ndarray | None, k: np.ndarray) -> np.ndarray:
        """Queries × keys, from each variable's values at every position."""
        arrays = self.arrays
        queries = arrays["query_bias"] + (np.zeros((len(k), 1)) if q is None else q @ arrays["query"])
        return self._turned(queries) @ self._turned(k @ arrays["key"] + arrays["key_bias"]).T

    def _turned(self, vectors: np.ndarray) -> np.ndarray:
        frequencies = self.arrays["frequencies"]
        angles = np.arange(len(vectors))[:, None] * frequencies
        x, y, rest = np.split(vectors, [len(frequencies), 2 * len(frequencies)], -1)
        cos, sin = np.cos(angles), np.sin(angles)
        return np.concatenate([x * cos - y * sin, y * cos + x * sin, rest], -1)


class Learnt:
    """The arrays in the `learnt.npz` beside a program's file."""

    def __init__(self, program_file: str | Path) -> None:
        with np.load(Path(program_file).with_name(FILE_NAME), allow_pickle=False) as arrays:
            self._arrays = dict(arrays)

    def tensor(self, name: str) -> np.ndarray:
        """The `op` of the selector or projection of this name."""
        return self._arrays[name]

    def mlp(self, name: str, activation: str, norm: NormKind = "layer") -> LearntMlp:
        """The `op` of the element-wise statement of this name, which is an MLP."""
        return LearntMlp(self._of(name), activation, norm)

    def scale(self, name: str) -> LearntScale:
        """The `op` of the element-wise statement of this name, which is a norm's scale."""
        return LearntScale(self._of(name))

    def rotary(self, name: str) -> LearntRotary:
        """The `op` of the selector of this name, which is part of a rotary head."""
        return LearntRotary(self._of(name))

    def _of(self, name: str) -> dict[str, np.ndarray]:
        return {
            key.removeprefix(f"{name}."): array for key, array in self._arrays.items() if key.startswith(f"{name}.")
        }
