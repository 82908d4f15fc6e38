"""Wires a D-RASP program: each aggregate becomes a head, and each element-wise statement some neurons."""

from collections.abc import Iterator

import numpy as np

from w2c.compile.lowering.arithmetic import Arithmetic, as_flag, total
from w2c.compile.lowering.factors import factorise
from w2c.compile.lowering.library import apply_operator
from w2c.compile.lowering.precision import Precision
from w2c.compile.lowering.wiring import NotCompilableError, Signal, Wiring, constant, times_matrix
from w2c.drasp.bases import is_distribution
from w2c.drasp.learnt import LearntOperator, LearntRotary
from w2c.drasp.nodes import Aggregate, ElementWise, Node, Projection, Selector, Variable, distance, pos, token
from w2c.drasp.program import Program

MASK = 1e4  # Minus infinity is this far below the finite numbers of its tensor. The softmax then gives exactly 0.
MAX_TOKENS, MAX_POSITIONS = 4096, 2048  # A program with a larger vocabulary or context is refused.

Score = tuple[list[Signal], list[Signal]]  # Queries and keys, whose dot product is a term of an attention score.


def check_sizes(program: Program) -> None:
    """Raise `NotCompilableError` if the program's tokens or positions do not suit a model."""
    if max(program.vocabulary, program.outputs) > MAX_TOKENS or program.positions > MAX_POSITIONS:
        raise NotCompilableError(f"A program may have {MAX_TOKENS:,} tokens and {MAX_POSITIONS:,} positions at most.")
    if program.padding is not None and program.padding not in range(program.vocabulary):
        raise NotCompilableError(
            f"The program's padding, {program.padding}, is none of its {program.vocabulary} tokens."
        )


def wire(program: Program, precision: Precision) -> tuple[Wiring, list[Signal]]:
    """Return the program's heads and neurons, and its logits. A `NotCompilableError` names the statement at fault."""
    check_sizes(program)
    wirer = _Wirer(program, Wiring(precision, program.vocabulary, program.positions))
    for node in program.statements:
        name = wirer.wiring.statement = program.names[node]
        try:
            wirer.add(node)
        except NotCompilableError as error:
            raise NotCompilableError(f"The statement {name} cannot be compiled, since {error}.") from None
        except Exception as error:  # The program's own functions run here, and may raise anything.
            cause = f"{type(error).__name__}: {error}"
            raise NotCompilableError(f"The statement {name} cannot be compiled, since it raised {cause}") from None
    terms = [wirer.vectors[projection] for projection in program.projections]
    return wirer.wiring, [total(term[output] for term in terms) for output in range(program.outputs)]


class _Wirer:
    """Holds the signals of each variable and projection, and the terms of each selector's score."""

    def __init__(self, program: Program, wiring: Wiring) -> None:
        self._program, self.wiring = program, wiring
        self.vectors: dict[Node | None, list[Signal]] = {None: [constant(1)], token: wiring.token, pos: wiring.pos}
        self._scores: dict[Selector, list[Score]] = {}
        self._gaps = np.arange(program.positions)[:, None] - np.arange(program.positions)  # Query minus key.

    def add(self, node: Node) -> None:
        """Wire one statement, whose operands have been added, or raise NotCompilableError."""
        vectors = self.vectors
        match node:
            case Selector(op=LearntRotary()):
                raise NotCompilableError("it has rotary positions, and GPT-2 has none")
            case Selector(q, k) if k is distance:
                self._scores[node] = list(self._by_distance(q, self._tensor(node, q, self._program.positions)))
            case Selector(q, k):
                self._scores[node] = [_score(vectors[q], self._tensor(node, q, len(vectors[k])), vectors[k])]
            case Aggregate(selectors, v):
                scores = [score for selector in selectors for score in self._scores[selector]]
                scores += self._masks(node, scores)
                queries, keys = ([signal for score in scores for signal in score[side]] for side in (0, 1))
                vectors[node] = self.wiring.head(queries, keys, vectors[v], is_distribution(v))
            case ElementWise(_, LearntOperator()):
                raise NotCompilableError("it is a learnt part of a network, with a norm and an activation of its own")
            case ElementWise(inputs, op):
                given = [vectors[operand] for operand in inputs]
                vectors[node] = apply_operator(op, given, all(map(self._is_one_hot, given)), self.wiring)
            case Projection(v):
                vectors[node] = times_matrix(vectors[v], self._tensor(node, v, self._program.outputs))

    def _is_one_hot(self, vector: list[Signal]) -> bool:
        summed = self.wiring.tight(total(vector))
        return summed.is_constant and summed.low == 1 and all(signal.is_flag for signal in vector)

    def _tensor(self, node: Selector | Projection, rows: Variable | None, columns: int) -> np.ndarray:
        """Return a statement's `op` as a finite matrix, which has one row if there is no variable."""
        shape = (columns,) if rows is None else (len(self.vectors[rows]), columns)
        tensor = np.atleast_2d(self._program.tensor(node, shape))
        if np.isnan(tensor).any() or np.isposinf(tensor).any():
            raise NotCompilableError("its op holds NaN or plus infinity")
        return np.where(np.isneginf(tensor), -MASK - 2 * abs(tensor[np.isfinite(tensor)]).max(initial=0), tensor)

    def _by_distance(self, q: Variable | None, tensor: np.ndarray) -> Iterator[Score]:
        """Write a score that depends on the distance as one between the positions of query and key."""
        positions, distances = self.wiring.pos, abs(self._gaps)
        if q is pos:
            yield _score(positions, np.take_along_axis(tensor, distances, 1), positions)
            return
        left, right = factorise(tensor)
        for weight, profile in zip(times_matrix(self.vectors[q], left), right, strict=True):
            weighted = [Arithmetic(self.wiring).product(weight, as_flag(here)) for here in positions]
            yield _score(weighted, profile[distances], positions)

    def _masks(self, node: Aggregate, scores: list[Score]) -> list[Score]:
        """Return the scores that hide what the aggregate must not see, and the model's own mask leaves visible."""
        wiring, padding = self.wiring, self._program.padding
        hidden = (self._gaps < 0) & (self._program.both_ways and not node.both_ways)
        if node.window is not None:
            hidden |= abs(self._gaps) >= node.window
        if padding is None and not hidden.any():
            return []
        depth = MASK + 2 * sum(max(q.reach * k.reach for q, k in zip(*one, strict=True)) for one in scores if one[0])
        masks = [_score(wiring.pos, -2 * depth * hidden, wiring.pos)] if hidden.any() else []
        return masks + ([] if padding is None else [([constant(-depth)], [wiring.token[padding]])])


def _score(queries: list[Signal], matrix: np.ndarray, keys: list[Signal]) -> Score:
    left, right = factorise(matrix)
    return times_matrix(queries, left), times_matrix(keys, right.T)
