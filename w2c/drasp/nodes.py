"""The four statements of D-RASP. Each builds a node, and computes nothing until a `Program` runs it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from w2c.drasp.learnt import LearntRotary

TensorLike = np.ndarray | Sequence[Any] | Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Given:
    """An input variable, which is one-hot: `token`, `pos` or `distance`."""

    name: str


@dataclass(frozen=True, eq=False)
class Selector:
    """A `select` statement, which gives attention scores."""

    q: "Variable | None"
    k: "Variable"
    op: TensorLike | LearntRotary


@dataclass(frozen=True, eq=False)
class Aggregate:
    """An `aggregate` statement, which gives an attention-weighted mean."""

    selectors: tuple[Selector, ...]
    v: "Variable"
    both_ways: bool = False
    window: int | None = None


@dataclass(frozen=True, eq=False)
class ElementWise:
    """An `element_wise_op` statement, which applies a function at each position."""

    inputs: "tuple[Variable, ...]"
    op: Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Projection:
    """A `project` statement, which gives a term of the logits."""

    v: "Variable | None"
    op: TensorLike


Variable = Given | Aggregate | ElementWise
Statement = Selector | Aggregate | ElementWise | Projection
Node = Given | Statement

token = Given("token")
pos = Given("pos")
distance = Given("distance")  # The one-hot distance from query to key. Only a selector's `k` can read it.


def select(q: Variable | None = None, k: Variable | None = None, *, op: TensorLike | LearntRotary) -> Selector:
    """Return a selector that gives query i and key j the score `q(i) @ op @ k(j)`, or `op @ k(j)` without `q`.

    `op` is an array (width of q, width of k), or a function of those indices. Without `q` it has only the second axis.
    """
    return Selector(
        None if q is None else _variable(q, "select's q"), distance if k is distance else _variable(k, "select's k"), op
    )


def aggregate(
    selectors: Selector | Sequence[Selector] | None = None,
    v: Variable | None = None,
    *,
    both_ways: bool = False,
    window: int | None = None,
) -> Aggregate:
    """Return the mean of `v` up to the current position, weighted by the softmax of the selectors' sum.

    `both_ways` includes later positions too, and `window` keeps only the positions at a distance below it.
    """
    if window is not None and window < 1:
        raise ValueError(f"A window holds at least the current position, so it cannot be {window}.")
    chosen = tuple(selectors) if isinstance(selectors, Sequence) else () if selectors is None else (selectors,)
    if not all(isinstance(selector, Selector) for selector in chosen):
        raise TypeError("aggregate takes selectors first. For a uniform mean, write aggregate(v=...).")
    return Aggregate(chosen, _variable(v, "aggregate's v"), both_ways, window)


def element_wise_op(inputs: Variable | Sequence[Variable], op: Callable[..., Any]) -> ElementWise:
    """Return `op` applied at each position. It takes one vector for each input, and returns a number or a vector."""
    given = inputs if isinstance(inputs, Sequence) else [inputs]
    return ElementWise(tuple(_variable(operand, "an input of element_wise_op") for operand in given), op)


def project(v: Variable | None = None, *, op: TensorLike) -> Projection:
    """Return the term `v(i) @ op` of the logits, where `op` is (width of v, outputs). Without `v`, `op` is a bias."""
    return Projection(None if v is None else _variable(v, "project's v"), op)


def _variable(value: object, role: str) -> Variable:
    if value is distance:
        raise TypeError(f"distance belongs to a pair of positions, so it can be select's k, but not {role}.")
    if not isinstance(value, Variable):
        raise TypeError(f"{role} must be token, pos, an aggregate or an element-wise result, not {value!r:.40}.")
    return value


def operands(node: Node) -> list[Node]:
    """Return the nodes that a statement reads."""
    match node:
        case Selector(q, k):
            return [k] if q is None else [q, k]
        case Aggregate(selectors, v):
            return [*selectors, v]
        case ElementWise(inputs):
            return list(inputs)
        case Projection(v) if v is not None:
            return [v]
    return []
