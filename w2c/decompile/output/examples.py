"""Examples that show what a program's learnt tensors and operators do."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from w2c.drasp import Program
from w2c.drasp.bases import basis, output_names
from w2c.drasp.learnt import LearntOperator, LearntRotary
from w2c.drasp.nodes import ElementWise, Given, Projection, Selector, Statement, Variable, distance
from w2c.tasks.tokens.base import Example

CASES = 5  # Sentences about each learnt statement.
FAINT = 0.05  # A logit or a share too small to mention.


class _Place(NamedTuple):
    example: Example
    trace: Mapping[str, np.ndarray]
    position: int


def is_learnt(node: Statement) -> bool:
    """Return whether a statement's tensor or operator lies outside the program's text."""
    return isinstance(getattr(node, "op", None), np.ndarray | LearntOperator | LearntRotary)


def explain(program: Program, examples: Sequence[Example], tokens: Sequence[str]) -> dict[str, list[str]]:
    """Return, for each learnt statement, a sentence about each of a few positions where it behaves differently."""
    learnt = [node for node in program.statements if is_learnt(node)]
    traces = [program.trace(*example.key) for example in examples] if learnt else []
    explainer = _Explainer(program, tokens)
    explanations = {}
    for node in learnt:
        places = [
            _Place(example, trace, position)
            for example, trace in zip(examples, traces, strict=True)
            for position in range(
                len(example.input_ids) - (0 if program.both_ways else example.supervised[::-1].index(True))
            )
            if example.supervised[position] or not isinstance(node, Projection)
        ]
        explanations[program.names[node]] = explainer.cases(node, places)
    return explanations


def _spread_out(vectors: np.ndarray) -> list[int]:
    """Pick the most typical row, and then each time the one furthest from those chosen."""
    chosen = [int(np.linalg.norm(vectors - np.median(vectors, 0), axis=1).argmin())]
    while len(chosen) < CASES:
        gaps = np.min([np.linalg.norm(vectors - vectors[index], axis=1) for index in chosen], axis=0)
        if gaps.max() == 0:
            break
        chosen.append(int(gaps.argmax()))
    return chosen


class _Explainer:
    """Puts into words what a program's learnt statements do at single positions."""

    def __init__(self, program: Program, tokens: Sequence[str]) -> None:
        self._program, self._tokens, self._outputs = program, tokens, output_names(tokens, program.outputs)

    def cases(self, node: Statement, places: Sequence[_Place]) -> list[str]:
        """Return a few sentences on what a learnt statement does, each at one of `places`."""
        name = self._program.names[node]
        if isinstance(node, Selector):
            chosen = np.linspace(len(places) // CASES, len(places) - 1, CASES).astype(int)
            return list(dict.fromkeys(self._selection(node, places[index]) for index in chosen))
        values = np.array([place.trace[name][place.position] for place in places])
        sentences = []
        for index in _spread_out(values):
            if isinstance(node, ElementWise):
                inputs, effect = node.inputs, self._effect(name, places[index], values.mean(0))
            else:
                assert isinstance(node, Projection)
                inputs, effect = (node.v,) if node.v else (), self._change(values[index])
            given = "; ".join(self._state(variable, places[index]) for variable in inputs)
            sentences.append(f"Where {given}: it {effect}." if given else f"It {effect}.")
        return list(dict.fromkeys(sentences))

    def _selection(self, node: Selector, place: _Place) -> str:
        scores = place.trace[self._program.names[node]][place.position]
        scores = scores if self._program.both_ways else scores[: place.position + 1]
        high, low = (self._key(node, place, int(at)) for at in (scores.argmax(), scores.argmin()))
        query = f"Where {self._state(node.q, place)}, it" if node.q else "It"
        if np.ptp(scores) < FAINT:
            return f"{query} scores all keys alike."
        return f"{query} prefers a key where {high} to one where {low}, by {np.ptp(scores):.1f}."

    def _key(self, node: Selector, place: _Place, position: int) -> str:
        far = f"distance is {abs(place.position - position)}"
        if node.k is distance:
            return far
        content = self._state(node.k, place._replace(position=position))
        return f"{content} and {far}" if isinstance(node.op, LearntRotary) else content

    def _effect(self, name: str, place: _Place, usual: np.ndarray) -> str:
        """Describe the total effect of a value on the logits, by patching in its mean at this one position."""
        values = place.trace[name].copy()
        values[place.position] = usual
        change = place.trace["logits"] - self._program.trace(*place.example.key, patch={name: values})["logits"]
        sizes = np.abs(change).max(-1) * place.example.supervised
        if sizes.max() < FAINT:
            return "has next to no effect on the logits"
        later = int(sizes.argmax()) - place.position
        return self._change(change[sizes.argmax()]) + (
            f", {abs(later)} positions {'later' if later > 0 else 'earlier'}" if later else ""
        )

    def _change(self, logits: np.ndarray) -> str:
        high, low = int(logits.argmax()), int(logits.argmin())
        return f"favours {self._outputs[high]} ({logits[high]:+.1f}) over {self._outputs[low]} ({logits[low]:+.1f})"

    def _state(self, variable: Variable, place: _Place) -> str:
        """Put a variable's value at one place into words, by its largest entries."""
        name, token = self._program.names[variable], self._tokens[place.example.input_ids[place.position]]
        if isinstance(variable, Given):
            return (
                f"token is {token}" if name == "token" else f"pos is {place.example.position_offset + place.position}"
            )
        vector = place.trace[name][place.position]
        if not basis(variable) and len(vector) > CASES:
            return (
                f"{name} is as at the token {token}, {place.position} into an input of {len(place.example.input_ids)}"
            )
        largest = [index for index in np.argsort(-abs(vector))[:3] if abs(vector[index]) >= FAINT * abs(vector).max()]
        labels = [self._tokens[index] if basis(variable) == "token" else f"[{index}]" for index in largest]
        return f"{name} is " + " + ".join(f"{vector[i]:.2f} {label}" for i, label in zip(largest, labels, strict=True))
