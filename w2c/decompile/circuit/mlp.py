"""One of the network's MLPs, as the function of a circuit's variable."""

from dataclasses import dataclass, replace

import torch.nn.functional as F
from torch import Tensor

from w2c.drasp.learnt import NormKind
from w2c.models.small.description import FeedForward

MLP_TENSORS = ("up", "up_bias", "down", "down_bias", "gate", "gate_bias")


@dataclass(frozen=True, eq=False)
class Mlp:
    """An MLP with its exact norm, whose gain and bias are folded into the first matrices."""

    up: Tensor
    up_bias: Tensor
    down: Tensor
    down_bias: Tensor
    activation: str
    epsilon: float
    norm: NormKind = "layer"
    gate: Tensor | None = None
    gate_bias: Tensor | None = None

    @classmethod
    def of(cls, mlp: FeedForward) -> "Mlp":
        up, down, norm = mlp.norm.before(mlp.up), mlp.down, mlp.norm
        plain = cls(up.matrix, up.bias, down.matrix, down.bias, mlp.activation, norm.epsilon, norm.kind)
        if mlp.gate is None:
            return plain
        gate = norm.before(mlp.gate)
        return replace(plain, gate=gate.matrix, gate_bias=gate.bias)

    @property
    def tensors(self) -> dict[str, Tensor]:
        """The MLP's matrices and biases, by name."""
        return {name: tensor for name in MLP_TENSORS if (tensor := getattr(self, name)) is not None}

    def __call__(self, stream: Tensor) -> Tensor:
        if self.norm != "none":
            stream = (F.layer_norm if self.norm == "layer" else F.rms_norm)(stream, stream.shape[-1:], eps=self.epsilon)
        up = F.linear(stream, self.up.T, self.up_bias)
        if self.gate is None:
            return F.linear(self.activate(up), self.down.T, self.down_bias)
        return F.linear(self.activate(F.linear(stream, self.gate.T, self.gate_bias)) * up, self.down.T, self.down_bias)

    def activate(self, hidden: Tensor) -> Tensor:
        if self.activation in ("relu", "silu"):
            return hidden.relu() if self.activation == "relu" else F.silu(hidden)
        return F.gelu(hidden, approximate="tanh" if self.activation == "gelu_tanh" else "none")
