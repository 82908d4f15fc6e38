"""Writes the comment above each statement of a printed program, from what the statement computes."""

from collections.abc import Mapping, Sequence

import numpy as np

from w2c.drasp.bases import basis, output_names
from w2c.drasp.learnt import LearntOperator, LearntRotary
from w2c.drasp.names import next_side, ranked_terms
from w2c.drasp.nodes import (
    Aggregate,
    ElementWise,
    Node,
    Projection,
    Selector,
    Statement,
    Variable,
    distance,
    pos,
    token,
)
from w2c.drasp.operators import VectorOperator
from w2c.drasp.patterns import IndexPattern, PatternTerm
from w2c.drasp.resemblance import nearest_diagonal
from w2c.drasp.tensors import PatternSum

MAX_PHRASES = 4  # A comment lists about this many selectors or entries at most.


class Describer:
    """Writes the comments of a program whose statements have these `names`."""

    def __init__(
        self,
        names: Mapping[Node, str],
        tokens: Sequence[str],
        outputs: int | None = None,
        heads: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self._names, self._heads = names, heads or {}
        self.tokens = [name if name.isprintable() and name.strip() == name != "" else ascii(name) for name in tokens]
        self.outputs = output_names(self.tokens, outputs)

    def comment(self, node: Statement) -> str:
        """Return a sentence on what a statement does. For an aggregate it also names the heads that it came from."""
        heads = self._heads.get(self._names[node])
        return (f"{'Heads' if len(heads) > 1 else 'Head'} {', '.join(heads)}. " if heads else "") + self._meaning(node)

    def _meaning(self, node: Statement) -> str:
        """Return the sentence for one statement, or "" if its `op` is of no known kind."""
        names = self._names
        match node:
            case Aggregate((), v):
                ending = ": each token's share." if basis(v) == "token" else "."
                return f"The mean of {names[v]} {_reach(node)}{ending}"
            case Aggregate(selectors, v) if len(selectors) > MAX_PHRASES:
                return f"Fetch {names[v]} from where these {len(selectors)} selectors together look."
            case Aggregate(selectors, v):
                return f"Fetch {names[v]} from where {' + '.join(names[selector] for selector in selectors)} looks."
            case ElementWise(inputs, LearntOperator() as op):
                return op.meaning.format(inputs=", ".join(names[operand] for operand in inputs))
            case Selector(q, k, LearntRotary()):
                query = f", for the current {names[q]}" if q else ""
                return f"Learnt scores of {names[k]} at each distance{query}."
            case ElementWise(inputs, VectorOperator() as op):
                return op.meaning.format(*(listed := [names[operand] for operand in inputs]), all=" and ".join(listed))
            case Selector(_, _, PatternSum() as rule):
                return _sentence([self._preference(node, term, rule) for term in _described_terms(rule)])
            case Projection(v, PatternSum() as rule) if v is not None and _is_table(rule):
                return f"A table of what each {basis(v) or 'entry'} in {names[v]} adds to each output."
            case Projection(_, PatternSum() as rule):
                terms = ranked_terms(rule)
                mixed = not all(term.on_columns_only for term in terms)
                return _sentence(
                    [("by default, " if mixed and t.on_columns_only else "") + self._prediction(node, t) for t in terms]
                )
            case Selector(q, k, np.ndarray() as matrix):
                query = f" for the current {names[q]}" if q else ""
                return f"Learnt scores of {names[k]}{query}{_likeness(matrix)}"
            case Projection(v, np.ndarray() as matrix):
                return (f"Learnt logits from {names[v]}" if v else "A learnt bias") + _likeness(matrix)
        return ""

    def _preference(self, node: Selector, term: PatternTerm, rule: PatternSum) -> str:
        """Put one term of a selector into words, such as "look at the next larger token"."""
        q, k = self._names[node.q] if node.q else "", self._names[node.k]
        keys = [self._condition(p, k, basis(node.k), q) for p in term.patterns if p.axis != "q"]
        when = [self._condition(p, f"the current {q}", basis(node.q), q) for p in term.patterns if p.axis == "q"]
        where = "where " + " and ".join(keys)
        if q == k == "pos" and [p.kind for p in term.patterns] == ["offset"]:
            where = _steps_back(-term.patterns[0].arguments[0])
        action = "look" if term.coefficient > 0 else "look less"
        match [pattern.kind for pattern in term.patterns if pattern.axis != "q"]:
            case ["larger" | "smaller" as side, _] if next_side(term, rule):
                action, where = "look", f"at the next {side} {k}"
            case ["is"] if node.k is distance:
                where = _steps_back(term.patterns[-1].arguments[0])
            case ["is"] if node.k is pos:
                where = f"at position {term.patterns[-1].arguments[0]}"
            case ["index" | "inverse" as kind] if node.k is distance:
                action, where = "look", "far away" if (term.coefficient > 0) == (kind == "index") else "nearby"
            case ["index"] if node.k is pos:
                action, where = "look", f"at {'later' if term.coefficient > 0 else 'earlier'} positions"
            case [_, *_, "index"] if term.coefficient < 0:  # The other keys score 0, as the smallest does.
                where = f"at a larger {k} where {' and '.join(keys[:-1])}"
            case [*_, "index"]:
                action, where = "look", f"at the {'largest' if term.coefficient > 0 else 'smallest'} {k}"
                where += f" where {' and '.join(keys[:-1])}" if keys[:-1] else ""
            case ["periodic"] if q == k == "pos" and term.patterns[0].arguments[1] == 0:
                where = f"at positions that lie a multiple of {term.patterns[0].arguments[0]} back"
        return f"if {' and '.join(when)}, {action} {where}" if when else f"{action} {where}"

    def _prediction(self, node: Projection, term: PatternTerm) -> str:
        """Put one term of a projection into words, such as "predict pos plus 1"."""
        v = self._names[node.v] if node.v else ""
        outputs = [p for p in term.patterns if p.axis != "q"]
        when = [self._condition(p, v, basis(node.v), v) for p in term.patterns if p.axis == "q"]
        match [(p.kind, *p.arguments) for p in outputs]:
            case [("offset", int(shift))]:
                what = f"{v} {'plus' if shift > 0 else 'minus'} {abs(shift)}" if shift else _held_by(node.v, v)
            case [("cycle", int(shift), int(period))]:
                what = f"{v} plus {shift}, modulo {period}"
            case [("wave", _, int(period))]:
                what = f"{v} modulo {period}, where all the cosines peak"
            case [("is", int(index))]:
                what = self.outputs[index]
            case []:
                what = "every output" if len(self.outputs) > 1 else self.outputs[0]
            case _:
                what = "an output that " + " and ".join(self._condition(p, "", "output", v).strip() for p in outputs)
        phrase = f"{'predict' if term.coefficient > 0 else 'suppress'} {what}"
        if len(self.outputs) == 1 and all(pattern.kind == "is" for pattern in term.patterns):  # It is a number.
            phrase = f"{'add' if term.coefficient > 0 else 'subtract'} {abs(term.coefficient):g}"
            if when and isinstance(node.v, Aggregate):
                return f"{phrase} times the share of {v} that {when[0].removeprefix(f'{v} ')}"
        if when and isinstance(node.v, Aggregate) and not node.v.selectors:  # A plain mean is no one token.
            return f"{phrase} by the share of {v} that {' and '.join(one.removeprefix(f'{v} ') for one in when)}"
        return f"{phrase} if {' and '.join(when)}" if when else phrase

    def _condition(self, pattern: IndexPattern, subject: str, axis: str, query: str) -> str:
        """Return the clause that says `pattern` holds of `subject`, whose indices stand for `axis`."""
        a, b, c = (*pattern.arguments, 0, 0, 0)[:3]
        labels = {"token": self.tokens, "output": self.outputs}.get(axis, [])
        label = labels[a] if 0 <= a < len(labels) else str(a)
        return f"{subject} " + {
            "is": f"is {label}",
            "not": f"is not {label}",
            "below": f"has an id below that of {label}",
            "residue": f"is {b} modulo {a}",
            "index": "is high",
            "inverse": "is low",
            "offset": f"equals the current {query}" + (f" {a:+}" if a else ""),
            "cycle": f"equals the current {query} plus {a}, modulo {b}",
            "mirror": f"equals {a} minus the current {query}",
            "stride": f"equals {a} times the current {query} plus {b}, modulo {c}",
            "periodic": f"is {b} below the current {query}, modulo {a}",
            "wave": f"is in phase with the current {query}",
            "larger": f"is above the current {query}",
            "smaller": f"is below the current {query}",
            "at_least": f"is at least the current {query}",
            "at_most": f"is at most the current {query}",
            "distance": f"is far from the current {query}",
            "nearness": f"is close to the current {query}",
        }[pattern.kind]  # fmt: skip


def _described_terms(rule: PatternSum) -> list[PatternTerm]:
    """Return the terms that get a phrase. "The next larger" already covers the bonus for all larger keys."""
    covered = {term.patterns[:1] for term in rule.terms if next_side(term, rule)}
    return [term for term in ranked_terms(rule) if term.patterns not in covered]


def _held_by(variable: Variable | None, name: str) -> str:
    if isinstance(variable, Aggregate) and not variable.selectors and basis(variable) == "token":
        return f"each token by its share of {name}"
    return (
        "the current token"
        if variable is token
        else f"the {'token' if basis(variable) == 'token' else 'number'} in {name}"
    )


def _is_table(rule: PatternSum) -> bool:
    """Return whether the rule relates no rows to columns, and has more entries than a comment can list."""
    relates = any(pattern.axis == "both" for term in rule.terms for pattern in term.patterns)
    return not relates and sum(term.is_entry(has_rows=True) for term in rule.terms) > MAX_PHRASES + 1


def _steps_back(steps: int) -> str:
    far = f"{steps} positions back" if steps > 0 else f"{-steps} ahead"
    return {0: "at the current position", 1: "at the previous position"}.get(steps, far)


def _likeness(matrix: np.ndarray) -> str:
    diagonal = nearest_diagonal(matrix)
    return "." if diagonal is None else f": {diagonal}."


def _sentence(phrases: Sequence[str]) -> str:
    phrases = list(dict.fromkeys(phrases))
    more = f"; and {len(phrases) - MAX_PHRASES} more terms" if len(phrases) > MAX_PHRASES + 1 else ""
    text = "; ".join(phrases[:MAX_PHRASES] if more else phrases) + more
    return text[:1].upper() + text[1:] + "."


def _reach(node: Aggregate) -> str:
    if node.window is not None:
        return f"at distances below {node.window}"
    return "over the whole input" if node.both_ways else "so far"
