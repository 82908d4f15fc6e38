"""A D-RASP program, and the interpreter that runs it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from w2c.drasp.learnt import LearntRotary
from w2c.drasp.nodes import (
    Aggregate,
    ElementWise,
    Given,
    Node,
    Projection,
    Selector,
    Statement,
    Variable,
    distance,
    operands,
    pos,
    token,
)
from w2c.drasp.operators import VectorOperator
from w2c.drasp.tensors import dense

LOGITS = "logits"


class Program:
    """A D-RASP program, whose logits are the sum of its projections.

    Args:
        projections: The results of `project`. The program consists of these and every statement that they read.
        vocabulary: The number of token ids.
        positions: The number of positions.
        names: Statements by name, usually `globals()`. `trace` uses these names.
        outputs: The number of logits, if that is not the size of the vocabulary.
        padding: The id of a token to which no aggregate attends.
    """

    def __init__(
        self,
        projections: Sequence[Projection],
        vocabulary: int,
        positions: int,
        names: Mapping[str, Any] | None = None,
        *,
        outputs: int | None = None,
        padding: int | None = None,
    ) -> None:
        if not all(isinstance(projection, Projection) for projection in projections):
            raise TypeError("A Program takes a list of the results of project.")
        self.projections = tuple(projections)
        self.vocabulary = vocabulary
        self.positions = positions
        self.outputs = outputs or vocabulary
        self.padding = padding
        self.statements = _in_order(self.projections)
        given = {node: name for name, node in reversed(dict(names or {}).items()) if isinstance(node, Statement)}
        self.names: dict[Node, str] = {token: "token", pos: "pos", distance: "distance"}
        self.names |= {node: given.get(node, f"line{line}") for line, node in enumerate(self.statements, 1)}
        self._unused: dict[Node, str] = {node: name for node, name in given.items() if node not in self.names}
        self.tensors: dict[Node, np.ndarray] = {}  # Each `op` as an array, once a run has needed it.

    def run(self, input_ids: Sequence[int], position_offset: int = 0, *, bits: int | None = None) -> np.ndarray:
        """Return the logits on one sequence, with shape (tokens, outputs).

        Args:
            input_ids: The token ids.
            position_offset: The position of the first token.
            bits: If given, each variable is rounded to a multiple of `2 ** -bits`.
        """
        return _Evaluation(self, input_ids, position_offset, {}, bits).logits()

    def trace(
        self,
        input_ids: Sequence[int],
        position_offset: int = 0,
        *,
        patch: Mapping[str, Any] | None = None,
        bits: int | None = None,
    ) -> dict[str, np.ndarray]:
        """Return every statement's values by name, and the `logits`. `patch` replaces the values of named statements.

        A named statement that no projection reads is computed when it is looked up.
        """
        if unknown := set(patch or {}) - {self.names[node] for node in self.statements}:
            raise ValueError(f"The program has no statement named {unknown.pop()!r}.")
        evaluation = _Evaluation(self, input_ids, position_offset, patch or {}, bits)
        values = {self.names[node]: evaluation.value(node) for node in self.statements} | {LOGITS: evaluation.logits()}
        return _Trace(values, self._unused, evaluation) if self._unused else values

    def attention(
        self, input_ids: Sequence[int], position_offset: int = 0, *, scored: Sequence[bool] | None = None
    ) -> dict[str, np.ndarray]:
        """Return each aggregate's attention weights (queries, keys) by name.

        With `scored`, each row is multiplied by how much the logits at the scored positions draw on it, directly or
        through later attention. A row that they never read is then 0.
        """
        evaluation = _Evaluation(self, input_ids, position_offset, {}, None)
        weights = {node: evaluation._attention(node) for node in self.statements if isinstance(node, Aggregate)}
        if scored is None:
            return {self.names[node]: rows for node, rows in weights.items()}
        use: dict[Node, np.ndarray] = dict.fromkeys(self.projections, np.asarray(scored, dtype=float))
        for node in reversed(self.statements):
            reads = [] if isinstance(node, Selector) else [(operand, use[node]) for operand in operands(node)]
            if isinstance(node, Aggregate):
                keys = use[node] @ weights[node]
                reads = [(node.v, keys), *((selector.k, keys) for selector in node.selectors)]
                reads += [(selector.q, use[node]) for selector in node.selectors if selector.q is not None]
            for operand, amount in reads:
                use[operand] = use.get(operand, 0) + amount
        return {self.names[node]: use[node][:, None] * rows for node, rows in weights.items()}

    def name(self, node: Node) -> str:
        return self.names.get(node) or self._unused.get(node, "a statement with no name")

    def tensor(self, node: Selector | Projection, shape: tuple[int, ...]) -> np.ndarray:
        """Return a statement's `op` as an array of this shape."""
        assert not isinstance(node.op, LearntRotary)
        if node not in self.tensors:
            try:
                self.tensors[node] = dense(node.op, shape)
            except (ValueError, TypeError) as error:
                raise ValueError(f"In {self.name(node)}: {error}.") from error
        return self.tensors[node]

    @property
    def both_ways(self) -> bool:
        """Whether some aggregate reads later positions."""
        return any(isinstance(node, Aggregate) and node.both_ways for node in self.statements)

    @property
    def position_free(self) -> bool:
        """Whether the program never reads a position or a distance, so that any length will run.

        With `bits`, it then lies in the fragment that arXiv 2602.08857 relates to C-RASP, though the theorem's
        rationality condition is not checked.
        """
        rotary = any(isinstance(node, Selector) and isinstance(node.op, LearntRotary) for node in self.statements)
        return not rotary and not any({pos, distance} & set(operands(node)) for node in self.statements)


def _in_order(projections: Sequence[Projection]) -> tuple[Statement, ...]:
    order: dict[Statement, None] = {}

    def visit(node: Node) -> None:
        if not isinstance(node, Given) and node not in order:
            for operand in operands(node):
                visit(operand)
            order[node] = None

    for projection in projections:
        visit(projection)
    return tuple(order)


class _Trace(dict[str, np.ndarray]):
    """A trace that computes unused statements on demand, since in a notebook they may belong to another program."""

    def __init__(self, values: Mapping[str, np.ndarray], unused: Mapping[Node, str], run: "_Evaluation") -> None:
        super().__init__(values)
        self._unused, self._run = {name: node for node, name in unused.items()}, run

    def __missing__(self, name: str) -> np.ndarray:
        return self._run.value(self._unused[name])


class _Evaluation:
    """The values of one program on one sequence, each computed once."""

    def __init__(
        self, program: Program, input_ids: Sequence[int], offset: int, patch: Mapping[str, Any], bits: int | None
    ) -> None:
        ids = np.asarray(input_ids) if len(input_ids) else np.zeros(0, dtype=int)
        if ids.ndim != 1 or ids.dtype.kind not in "iu" or ((ids < 0) | (ids >= program.vocabulary)).any():
            raise ValueError(f"input_ids must be a list of whole numbers from 0 to {program.vocabulary - 1}.")
        if not isinstance(offset, int | np.integer) or offset < 0:
            raise ValueError(f"position_offset must be a whole number of 0 or more, not {offset!r}.")
        self._offset = offset
        self._program, self._patch, self._bits, self._length = program, patch, bits, len(ids)
        self._indices: dict[Node, np.ndarray] = {token: ids, pos: offset + np.arange(len(ids))}
        self._gaps = np.arange(len(ids))[:, None] - np.arange(len(ids))  # Query minus key.
        self._values: dict[Node, np.ndarray] = {}
        self._weights: dict[object, np.ndarray] = {}

    def logits(self) -> np.ndarray:
        nothing = np.zeros((self._length, self._program.outputs))
        return sum(map(self.value, self._program.projections), nothing) if self._length else nothing

    def value(self, node: Node) -> np.ndarray:
        if node not in self._values:
            name, values = self._program.name(node), self._compute(node)
            if name in self._patch:
                if (patch := np.asarray(self._patch[name], dtype=float)).shape != values.shape:
                    raise ValueError(f"The patch for {name} has the shape {patch.shape}, and needs {values.shape}.")
                values = patch
            if self._bits is not None and isinstance(node, Aggregate | ElementWise):
                values = np.round(values * 2.0**self._bits) / 2.0**self._bits
            self._values[node] = values
        return self._values[node]

    def _compute(self, node: Node) -> np.ndarray:
        """Return a node's value: scores (queries, keys) for a selector, and otherwise a vector at each position."""
        match node:
            case Given():
                return 1.0 * (self._indices[node][:, None] == np.arange(self._width(node)))
            case Selector(q, k, LearntRotary() as op):
                return op.scores(None if q is None else self.value(q), self.value(k))
            case Selector(q, k) if k is distance:
                return np.take_along_axis(self._rows(node, q, self._width(k)), abs(self._gaps), 1)
            case Selector(q, k):
                by_query = self._rows(node, q, self._width(k))
                self._check_product(node, k, by_query)
                return by_query[:, self._indices[k]] if isinstance(k, Given) else by_query @ self.value(k).T
            case Aggregate(_, v):
                return self._attention(node) @ self.value(v)
            case ElementWise(inputs, op):
                values = [self.value(operand) for operand in inputs]
                if isinstance(op, VectorOperator):
                    return op(*values)
                return np.array([np.atleast_1d(op(*vectors)) for vectors in zip(*values, strict=True)], dtype=float)
            case Projection(v):
                return self._rows(node, v, self._program.outputs)

    def _rows(self, node: Selector | Projection, variable: Variable | None, columns: int) -> np.ndarray:
        """Return `variable @ op` at each position, or `op` itself if there is no variable."""
        if variable is None:
            return np.broadcast_to(self._program.tensor(node, (columns,)), (self._length, columns))
        tensor = self._program.tensor(node, (self._width(variable), columns))
        self._check_product(node, variable, tensor)
        return tensor[self._indices[variable]] if isinstance(variable, Given) else self.value(variable) @ tensor

    def _check_product(self, node: Node, variable: Variable, factor: np.ndarray) -> None:
        """Refuse an infinite factor, since 0 times infinity would make every later value NaN."""
        if not isinstance(variable, Given) and np.isinf(factor).any():
            names = self._program.name(node), self._program.name(variable)
            raise ValueError("In {}: an infinite op cannot be multiplied by {}. Use a large number.".format(*names))

    def _width(self, variable: Variable) -> int:
        if variable not in (pos, distance):
            return self._program.vocabulary if variable is token else int(self.value(variable).shape[1])
        if self._offset * (variable is pos) + self._length > (positions := self._program.positions):
            raise ValueError(f"{self._length} tokens at offset {self._offset} do not fit the {positions} positions.")
        return positions

    def _attention(self, node: Aggregate) -> np.ndarray:
        if (head := (node.selectors, node.both_ways, node.window)) not in self._weights:
            visible = self._visible(node)
            scores = sum(map(self.value, node.selectors), np.where(visible, 0.0, -np.inf))
            top = scores.max(-1, keepdims=True)
            # Where every score is minus infinity, all are equal, and the mean is uniform as for any other tie.
            scores = np.where(np.isneginf(top), 0.0, scores - np.where(np.isneginf(top), 0.0, top))
            weights = np.exp(scores, where=visible, out=np.zeros_like(scores))
            self._weights[head] = weights / weights.sum(-1, keepdims=True)
        return self._weights[head]

    def _visible(self, node: Aggregate) -> np.ndarray:
        """Return the attention mask (queries, keys). A position that could see only padding sees itself."""
        visible = (self._gaps >= 0) | node.both_ways
        if node.window is not None:
            visible &= abs(self._gaps) < node.window
        if self._program.padding is not None:
            visible &= self._indices[token] != self._program.padding
            visible |= (self._gaps == 0) & ~visible.any(-1, keepdims=True)
        return visible
