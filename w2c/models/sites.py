"""The places in a transformer at which activations are recorded and patched, and the names of heads and neurons."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from w2c.runs.errors import UserError

NAME = re.compile(r"L(\d{1,4})H(\d{1,4})", re.IGNORECASE)
NEURON_NAME = re.compile(r"L(\d{1,4})N(\d{1,7})")


class Site(NamedTuple):
    """An activation of a transformer. The `index` picks one head or neuron, and None stands for all of the layer's.

    - `embedding`: a language model's token embeddings, (rows, tokens, width). Its layer is 0.
    - `attention`: the attention weights, (rows, heads, queries, keys).
    - `head`: the heads' outputs before the output projection, (rows, heads, tokens, head size).
    - `neuron`: the inputs of the MLP's last linear layer, (rows, tokens, neurons).
    - `mlp`: the MLP's output, (rows, tokens, width). If the MLP consists of several modules, `index` numbers them.
    - `residual`: the residual stream after the layer, (rows, tokens, width).

    With an index, the axis of heads or of neurons is left out.
    """

    kind: Literal["embedding", "attention", "head", "neuron", "mlp", "residual"]
    layer: int
    index: int | None = None  # type: ignore[assignment]

    @property
    def whole(self) -> "Site":
        """The site whose activation holds this one's."""
        return self if self.kind == "mlp" else Site(self.kind, self.layer)


class Head(NamedTuple):
    """An attention head, by its layer and number, both from 0. With grouped queries, query heads are counted."""

    layer: int
    number: int

    def __str__(self) -> str:
        return f"L{self.layer}H{self.number}"

    @property
    def attention(self) -> Site:
        """The site of this head's attention weights."""
        return Site("attention", *self)

    @property
    def output(self) -> Site:
        """The site of this head's output."""
        return Site("head", *self)


def parse_head(name: str) -> Head:
    """Return the head that a name such as L4H11 stands for."""
    if not (match := NAME.fullmatch(str(name).strip())):
        raise UserError(f"{name!r} is not the name of a head. Write L4H11 for layer 4, head 11.")
    return Head(int(match[1]), int(match[2]))


def parse_neuron(name: str) -> Site:
    """Return the site of the neuron that a name such as L9N697 stands for."""
    if not (match := NEURON_NAME.fullmatch(name)):
        raise UserError(f"{name!r} is not the name of a neuron. Write L9N697 for layer 9, neuron 697.")
    return Site("neuron", int(match[1]), int(match[2]))


def parse_heads(names: Sequence[str] | str | None) -> list[Head] | None:
    """Return the distinct heads of these names, in the order given. None stands for all heads."""
    if names is None:
        return None
    if not names:
        raise UserError("heads is empty. Name some, as in heads=[L4H11,L5H5], or leave it out.")
    return list(dict.fromkeys(map(parse_head, [names] if isinstance(names, str) else names)))
