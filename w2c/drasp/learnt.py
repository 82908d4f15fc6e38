"""Learnt tensors and operators, which a program loads from `learnt.npz` because they have no short text."""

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
    """A part of the network with its weights. `embed` and `embed_bias` map its inputs to the residual stream."""

    arrays: Mapping[str, np.ndarray]

    def __init__(self, arrays: Mapping[str, np.ndarray], label: str, meaning: str) -> None:
        super().__init__(self._apply, "", label, meaning)
        vars(self).update(arrays=arrays)

    def call(self, name: str) -> str:
        """Return the source text that loads this operator for the statement called `name`."""
        raise NotImplementedError

    def _from_stream(self, stream: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _apply(self, *inputs: np.ndarray) -> np.ndarray:
        stream = np.concatenate(inputs, -1).astype(np.float32) @ self.arrays["embed"] + self.arrays["embed_bias"]
        return np.asarray(self._from_stream(stream), dtype=float)


class LearntMlp(LearntOperator):
    """An MLP of the network, with the norm before it. In a gated MLP, the activated `gate` multiplies `up`."""

    activation: str
    norm: NormKind

    def __init__(self, arrays: Mapping[str, np.ndarray], activation: str, norm: NormKind = "layer") -> None:
        super().__init__(arrays, "mlp", "A learnt MLP of {inputs}.")
        vars(self).update(activation=activation, norm=norm)

    def call(self, name: str) -> str:
        norm = "" if self.norm == "layer" else f', norm="{self.norm}"'
        return f'learnt.mlp("{name}", "{self.activation}"{norm})'

    def _from_stream(self, stream: np.ndarray) -> np.ndarray:
        arrays, activation = self.arrays, ACTIVATIONS[self.activation]
        if self.norm == "layer":
            stream = stream - stream.mean(-1, keepdims=True)
        if self.norm != "none":
            stream = stream / np.sqrt(np.square(stream).mean(-1, keepdims=True) + arrays["epsilon"])
        up = stream @ arrays["up"] + arrays["up_bias"]
        hidden = activation(stream @ arrays["gate"] + arrays["gate_bias"]) * up if "gate" in arrays else activation(up)
        return hidden @ arrays["down"] + arrays["down_bias"]


class LearntScale(LearntOperator):
    """The factor by which one of the network's norms multiplies: one over the root mean square of its input."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().__init__(arrays, "scale", "A norm's scale: one over the learnt length of {inputs}.")

    def call(self, name: str) -> str:
        return f'learnt.scale("{name}")'

    def _from_stream(self, stream: np.ndarray) -> np.ndarray:
        return np.square(stream).mean(-1, keepdims=True) ** -0.5


@dataclass(frozen=True, eq=False)
class LearntRotary:
    """A selector's `op` with rotary position embeddings, which make the score depend on the distance.

    With F `frequencies`, coordinates f and F + f rotate together, and those from 2 F on do not rotate.
    """

    arrays: Mapping[str, np.ndarray]

    def scores(self, q: np.ndarray | None, k: np.ndarray) -> np.ndarray:
        """Return the scores (queries, keys), given `q` and `k` with shape (positions, width)."""
        arrays = self.arrays
        queries = arrays["query_bias"] + (np.zeros((len(k), 1)) if q is None else q @ arrays["query"])
        return self._rotated(queries) @ self._rotated(k @ arrays["key"] + arrays["key_bias"]).T

    def _rotated(self, vectors: np.ndarray) -> np.ndarray:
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
        """Return the `op` of the selector or projection called `name`."""
        return self._arrays[name]

    def mlp(self, name: str, activation: str, norm: NormKind = "layer") -> LearntMlp:
        """Return the MLP that is the `op` of the element-wise statement called `name`."""
        return LearntMlp(self._arrays_of(name), activation, norm)

    def scale(self, name: str) -> LearntScale:
        """Return the norm's scale that is the `op` of the element-wise statement called `name`."""
        return LearntScale(self._arrays_of(name))

    def rotary(self, name: str) -> LearntRotary:
        """Return the rotary `op` of the selector called `name`."""
        return LearntRotary(self._arrays_of(name))

    def _arrays_of(self, name: str) -> dict[str, np.ndarray]:
        prefix = f"{name}."
        return {key.removeprefix(prefix): array for key, array in self._arrays.items() if key.startswith(prefix)}
