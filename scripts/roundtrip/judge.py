"""Decides whether a decompiled program is its source.

It is *recovered* if:

- the graph of statements is the same, apart from a bias;
- each aggregate's attention is the same, to within 2% of its weight on average;
- it has no learnt numbers, and no table where the source has a formula;
- it predicts the same on 200 inputs of the task, and on 200 that are longer, skewed or sorted. Ties are not scored.
"""

import ast
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from scripts.roundtrip.draw import load
from scripts.roundtrip.inputs import predicts_alike, task_input, unusual_input
from w2c.decompile.program_text import statements
from w2c.drasp import Program, distance, pos
from w2c.drasp.nodes import Aggregate, ElementWise, Given, Node, Projection, Selector
from w2c.runs.seeds import stream

INPUTS = 200  # Of the task, and again from outside its distribution.
MAX_MOVED = 0.02  # Attention is the same if at most this share of it lies elsewhere, on average over the queries.


@dataclass(frozen=True)
class Judgement:
    """How a program compares with its source.

    Attributes:
        same_graph: Whether they have the same statements, which read the same variables.
        attention_moved: The largest share of an aggregate's attention that lies elsewhere. None if the graphs differ.
        tables: The statements that hold a table or learnt numbers. A drawn program has none.
        agreement: The share of the task's inputs with the same prediction at every scored position.
        unusual_agreement: The same outside the task's distribution.
    """

    same_graph: bool
    attention_moved: float | None
    tables: list[str]
    agreement: float
    unusual_agreement: float

    @property
    def faults(self) -> list[str]:
        """What keeps the program from counting as recovered."""
        found = {
            "another graph": not self.same_graph,
            "other attention": (self.attention_moved or 0) > MAX_MOVED,
            "a table": bool(self.tables),
            "other predictions": min(self.agreement, self.unusual_agreement) < 1,
        }
        return [fault for fault, present in found.items() if present]


def judge(source: str, decompiled: Path, seed: int = 0) -> Judgement:
    """Compare the program in the file `decompiled` with the text of a drawn one."""
    text = decompiled.read_text(encoding="utf-8")
    true, found = load(source), load(text, str(decompiled))
    rng = stream(seed, "judge")
    usual, unusual = ([draw(rng, true.vocabulary - 1) for _ in range(INPUTS)] for draw in (task_input, unusual_input))
    agreement, unusual_agreement = (_agreement(true, found, inputs) for inputs in (usual, unusual))
    same_graph = _graph(true) == _graph(found)
    moved = (
        max(_attention_moved(true, found, inputs[: INPUTS // 4]) for inputs in (usual, unusual)) if same_graph else None
    )
    tables = [name for name, statement in statements(text).items() if _has_table(statement)]
    return Judgement(same_graph, moved, tables, agreement, unusual_agreement)


def computes(folder: Path, program: Program, seed: int) -> bool:
    """Return whether the model in `folder` predicts as its source does. If not, a miss is the compiler's."""
    model, rng = AutoModelForCausalLM.from_pretrained(folder), stream(seed, "judge the model")
    inputs = (task_input(rng, program.vocabulary - 1) for _ in range(INPUTS))
    pairs = ((program.run(ids), model(torch.tensor([ids])).logits[0].detach().numpy()) for ids in inputs)
    return all(predicts_alike(*pair) for pair in pairs)


def _agreement(true: Program, found: Program, inputs: Sequence[list[int]]) -> float:
    return float(np.mean([predicts_alike(true.run(ids), found.run(ids)) for ids in inputs]))


def _has_table(statement: ast.stmt) -> bool:
    return any(isinstance(node, ast.Name) and node.id in ("table", "learnt") for node in ast.walk(statement))


def _graph(program: Program) -> Counter[str]:
    """Return the shape of each statement. A bias is left out, since it can be a part of another projection."""
    kept = (node for node in program.statements if not isinstance(node, Selector))
    return Counter(_shape(program, node) for node in kept if not (isinstance(node, Projection) and node.v is None))


def _shape(program: Program, node: Node | None) -> str:
    """Describe what a statement reads, all the way down, without its name and its numbers."""
    match node:
        case Given(name):
            return name
        case Selector(q, k) if q in (None, pos) and k in (pos, distance):
            return "select(positions)"
        case Selector(q, k):
            return f"select({_shape(program, q)}, {_shape(program, k)})"
        case Aggregate(selectors, v, both_ways, window):
            scores = sorted({_shape(program, selector) for selector in selectors})
            return f"aggregate({', '.join(scores)}; {_shape(program, v)}; {both_ways}, {window})"
        case ElementWise(inputs):
            return f"function({', '.join(sorted(_shape(program, one) for one in inputs))})"
        case Projection(v):
            return f"project({_shape(program, v)})"
    return ""


def _attention_moved(true: Program, found: Program, inputs: Sequence[list[int]]) -> float:
    """Return the largest total variation between an aggregate's attention and its closest counterpart's."""
    wanted, given = _attention(true, inputs), _attention(found, inputs)
    queries = sum(map(len, inputs)) - len(inputs)
    return max(
        min(float(abs(weights - other).sum()) / (2 * queries) for other_shape, other in given if other_shape == shape)
        for shape, weights in wanted
    )


def _attention(program: Program, inputs: Sequence[list[int]]) -> list[tuple[str, np.ndarray]]:
    """Return the shape of each aggregate, with all its attention weights on these inputs in one vector."""
    traces = [program.trace(ids) for ids in inputs]

    def weights(node: Aggregate, trace: dict[str, np.ndarray]) -> np.ndarray:
        mask = np.where(np.tri(len(trace["logits"])), 0, -np.inf)
        scores = sum((trace[program.names[selector]] for selector in node.selectors), mask)
        powers = np.exp(scores - scores.max(-1, keepdims=True))
        return (powers / powers.sum(-1, keepdims=True)).ravel()

    aggregates = [node for node in program.statements if isinstance(node, Aggregate)]
    return [(_shape(program, node), np.concatenate([weights(node, one) for one in traces])) for node in aggregates]
