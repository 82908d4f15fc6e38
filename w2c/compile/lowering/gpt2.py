"""Writes a laid-out program as the config and weights of Hugging Face's `GPT2LMHeadModel`.

A huge epsilon makes LayerNorm linear, and it then only subtracts the stream's mean. Three dimensions follow the
blocks: one holds 1, for the logits' bias; one holds minus the sum of the others, which keeps the mean near 0; and one
stays 0, so that reading each value relative to it cancels what is left of the mean.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from w2c.compile.lowering.layout import Layout, PlacedLayer, StreamBlock
from w2c.compile.lowering.precision import Precision
from w2c.compile.lowering.statements import MASK, wire
from w2c.compile.lowering.wiring import NotCompilableError, Signal, Wiring, constant
from w2c.drasp.program import Program

MAX_PARAMETERS = 50_000_000  # A program that would need a larger model is refused.


class CompiledModel(TypedDict):
    """A model's config, its weights by name, and the heads and neurons that each statement became."""

    config: dict[str, Any]
    weights: dict[str, np.ndarray]
    heads: dict[str, str]
    neurons: dict[str, int]


def compile_weights(program: Program, precision: Precision) -> CompiledModel:
    """Return a GPT-2 that computes the program's logits, or raise `NotCompilableError`."""
    wiring, logits = wire(program, precision)
    logits = [logit.affine(1, -precision.tie_break * (index + 1)) for index, logit in enumerate(logits)]
    logits += [constant(min(logit.low for logit in logits) - MASK)] * (program.vocabulary - program.outputs)
    layout = Layout(wiring, logits)
    writer = _Gpt2Writer(wiring, layout, len(logits))
    heads = {
        wiring.features[placed.head.outputs[0]].statement: f"L{index}H{number}"
        for index, layer in enumerate(layout.layers)
        for number, placed in enumerate(layer.heads)
    }
    neurons = Counter(
        wiring.features[feature].statement for layer in layout.layers if layer.mlp for feature in layer.mlp.features
    )
    if writer.parameters > MAX_PARAMETERS:
        sizes = neurons + Counter({wiring.features[head.outputs[0]].statement: len(head.keys) for head in wiring.heads})
        largest = f" Its largest statement is {sizes.most_common(1)[0][0]}." if sizes else ""
        raise NotCompilableError(
            f"The model would have {writer.parameters:,} parameters, and the limit is {MAX_PARAMETERS:,}.{largest}"
        )
    config = writer.config() | ({"is_causal": False} if program.both_ways else {})
    return {"config": config, "weights": writer.weights(logits), "heads": heads, "neurons": dict(neurons)}


class _Gpt2Writer:
    """Works out the sizes of the GPT-2 for a layout, and builds its config and weights."""

    def __init__(self, wiring: Wiring, layout: Layout, vocabulary: int) -> None:
        self._wiring, self._layout, self._precision, self._vocabulary = wiring, layout, wiring.precision, vocabulary
        self._one, self._balance, self._zero = range(layout.width, layout.width + 3)
        self._heads = max(1, *(len(layer.heads) for layer in layout.layers))
        needs = [max(len(placed.head.keys), len(placed.values)) for layer in layout.layers for placed in layer.heads]
        self._head_size = max([-(-(layout.width + 3) // self._heads), *needs])
        self._width = self._heads * self._head_size
        self._neurons = max(len(layer.mlp.features) if layer.mlp else 1 for layer in layout.layers)
        self._is_gelu = any(wiring.smooth.intersection(layer.mlp.features) for layer in layout.layers if layer.mlp)
        per_layer = 4 * self._width + 2 * self._neurons
        self.parameters = self._width * (len(layout.layers) * per_layer + 2 * vocabulary + wiring.positions)

    def config(self) -> dict[str, Any]:
        return {
            "model_type": "gpt2",
            "architectures": ["GPT2LMHeadModel"],
            "dtype": self._precision.dtype,
            "vocab_size": self._vocabulary,
            "n_positions": self._wiring.positions,
            "n_layer": len(self._layout.layers),
            "n_head": self._heads,
            "n_embd": self._width,
            "n_inner": self._neurons,
            "activation_function": "gelu" if self._is_gelu else "relu",
            "layer_norm_epsilon": self._precision.epsilon,
            "tie_word_embeddings": False,
            **dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.0),
            **dict.fromkeys(("bos_token_id", "eos_token_id")),
        }

    def weights(self, logits: Sequence[Signal]) -> dict[str, np.ndarray]:
        """Return GPT-2's state dict, with an unembedding that reads these `logits`."""
        tokens = self._writing(self._layout.token, self._vocabulary)
        tokens[:, self._one] += 1
        tokens[:, self._balance] -= 1
        unembedding, bias = self._reading(logits, len(logits))
        unembedding[self._one] += bias
        unembedding[self._zero] -= bias
        body = {"wte.weight": tokens, "wpe.weight": self._writing(self._layout.pos, self._wiring.positions)}
        named = {f"transformer.{name}": one for name, one in (body | self._norm("ln_f")).items()}
        weights = self._stored(named | {"lm_head.weight": unembedding.T})
        for index, layer in enumerate(self._layout.layers):
            parts = self._norm("ln_1") | self._attention(layer) | self._norm("ln_2") | self._mlp(layer.mlp)
            weights |= self._stored({f"transformer.h.{index}.{name}": array for name, array in parts.items()})
        return weights

    def _stored(self, weights: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: np.ascontiguousarray(array, dtype=self._precision.dtype) for name, array in weights.items()}

    def _norm(self, name: str) -> dict[str, np.ndarray]:
        gain = np.full(self._width, self._precision.epsilon**0.5)
        return {f"{name}.weight": gain, f"{name}.bias": np.zeros(self._width)}

    def _attention(self, layer: PlacedLayer) -> dict[str, np.ndarray]:
        """Return the weights of a layer's attention. It is filled up with heads that write nothing."""
        size, heads, idle = self._head_size, layer.heads, self._heads - len(layer.heads)
        queries, keys = [placed.head.queries for placed in heads], [placed.head.keys for placed in heads]
        sides = queries, keys, [placed.values for placed in heads]
        readings = [self._reading(signals, size) for side in sides for signals in [*side, *[[]] * idle]]
        for matrix, bias in readings[: self._heads]:  # GPT-2 divides the scores by this.
            matrix *= size**0.5
            bias *= size**0.5
        writings = [self._writing(placed.block, size, as_is=True) for placed in heads]
        writings.append(np.zeros((idle * size, self._width)))
        return {
            "attn.c_attn.weight": np.concatenate([matrix for matrix, _ in readings], 1),
            "attn.c_attn.bias": np.concatenate([bias for _, bias in readings]),
            "attn.c_proj.weight": np.concatenate(writings),
            "attn.c_proj.bias": np.zeros(self._width),
        }

    def _mlp(self, block: StreamBlock | None) -> dict[str, np.ndarray]:
        """Return the weights of the MLP that computes a block's features, or of one that writes nothing."""
        features = block.features if block else ()
        up, bias = self._reading([self._wiring.neurons[feature] for feature in features], self._neurons)
        down = self._writing(block, self._neurons) if block else np.zeros((self._neurons, self._width))
        scales = np.ones(self._neurons)
        if self._is_gelu:  # Scaled up, a GELU is a ReLU.
            scales[: len(features)] = [
                1 if feature in self._wiring.smooth else 256 / self._precision.resolution for feature in features
            ]
        return {
            "mlp.c_fc.weight": up * scales,
            "mlp.c_fc.bias": bias * scales,
            "mlp.c_proj.weight": down / scales[:, None],
            "mlp.c_proj.bias": np.zeros(self._width),
        }

    def _reading(self, signals: Sequence[Signal], columns: int) -> tuple[np.ndarray, np.ndarray]:
        matrix, bias = np.zeros((self._width, columns)), np.zeros(columns)
        matrix[: self._layout.width, : len(signals)], bias[: len(signals)] = self._layout.reading(signals)
        matrix[self._zero] = -matrix.sum(0)
        return matrix, bias

    def _writing(self, block: StreamBlock, rows: int, as_is: bool = False) -> np.ndarray:
        """Return the matrix that writes a block from its features, or `as_is` from values that are in its basis."""
        matrix, basis = np.zeros((rows, self._width)), np.eye(block.basis.shape[1]) if as_is else block.basis
        matrix[: len(basis), block.dimensions] = basis
        matrix[:, self._balance] = -matrix.sum(1)
        return matrix
