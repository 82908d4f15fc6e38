"""Names and comments for a program's statements, derived from what each computes."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from fractions import Fraction

import numpy as np

from w2c.drasp.learnt import LearntMlp
from w2c.drasp.nodes import Aggregate, ElementWise, Given, Node, Projection, Selector, Statement, Variable, pos
from w2c.drasp.operators import VectorOperator
from w2c.drasp.patterns import IndexPattern, PatternTerm
from w2c.drasp.tensors import PatternSum

MAX_PHRASES = 4
RESERVED = ("token", "pos", "program", "run", "trace", "learnt", "logits", "table", "equal", "balance", "q", "k", "v")


def basis(variable: Variable | None) -> str:
    """What a variable's coordinates stand for: `token`, `pos`, or nothing that has a name."""
    match variable:
        case Given(name):
            return name
        case Aggregate(_, v):
            return basis(v)
        case ElementWise(inputs, VectorOperator(keeps_basis=True)):
            return basis(inputs[0])
    return ""


def identifier(text: str) -> str:
    """The ASCII letters and digits of a token's name, such as `bos` for `<bos>`."""
    return "".join(char for char in text if char.isascii() and char.isalnum())[:12]


def name_statements(statements: Sequence[Statement], tokens: Sequence[str]) -> dict[Node, str]:
    """A different name for each statement, which says what it computes."""
    names: dict[Node, str] = {}
    for node in statements:
        stem = name = _name(node, names, tokens)
        copies = 1
        while name in RESERVED or name in names.values():
            name = f"{stem}_{(copies := copies + 1)}"
        names[node] = name
    return names


def _name(node: Statement, names: Mapping[Node, str], tokens: Sequence[str]) -> str:
    def short(variable: Variable) -> str:
        name = variable.name if isinstance(variable, Given) else names[variable]
        return name if len(name) <= 18 else basis(variable) or "value"

    match node:
        case Selector(q, k, np.ndarray()):
            return f"{short(q)}_to_{short(k)}" if q else f"to_{short(k)}"
        case Selector():
            return f"at_{_target(node, tokens)}"
        case Aggregate((), v):
            return "histogram" if short(v) == "token" else f"mean_{short(v)}"
        case Aggregate(selectors, v):
            return f"{_joint_target(selectors, tokens)}_{short(v)}"
        case ElementWise(inputs, VectorOperator() as op):
            return f"{op.label}_{short(inputs[0])}" if op.keeps_basis else op.label
        case Projection(v):
            return "bias" if v is None else f"from_{short(v)}"
    return "feature"


def _ranked(rule: PatternSum) -> list[PatternTerm]:
    """Relations between query and key first, and then by size."""
    return sorted(rule.terms, key=lambda t: (all(p.axis != "both" for p in t.patterns), -abs(t.coefficient)))


def _joint_target(selectors: Sequence[Selector], tokens: Sequence[str]) -> str:
    """The word of the strongest selector that looks for something. Beside a learnt one, no word is known to hold."""
    options = []
    for selector in selectors:
        if not isinstance(selector.op, PatternSum):
            return "fetched"
        word = _target(selector, tokens)
        specific = word not in ("favoured", "other") and not word.startswith("non_")
        options.append((specific, max(abs(term.coefficient) for term in selector.op.terms), word))
    return max(options)[-1]


def _next_side(term: PatternTerm, rule: PatternSum) -> str:
    """`larger` or `smaller`, if the term picks the nearest key on that side. A penalty on distance needs a bonus for
    the side too, or the other side would win."""
    match [pattern.kind for pattern in term.patterns]:
        case [side, "nearness"] if term.coefficient > 0:
            return side
        case [side, "distance"] if term.coefficient < 0:
            bonus = sum(other.coefficient for other in rule.terms if other.patterns == term.patterns[:1])
            return side if bonus > -term.coefficient else ""
    return ""


def _target(selector: Selector, tokens: Sequence[str]) -> str:
    """One word for where a selector looks."""
    if not isinstance(selector.op, PatternSum):
        return "fetched"
    for term in selector.op.terms:
        if (side := _next_side(term, selector.op)) in ("larger", "smaller"):
            return f"next_{side}"
    # A fetched position says nothing of how far back its key lies.
    by_position = selector.k is pos and selector.q in (pos, None)
    for term in _ranked(selector.op):
        up = term.coefficient > 0
        match [(pattern.kind, *pattern.arguments) for pattern in term.patterns if pattern.axis != "q"]:
            case [("offset", int(shift))] if up and by_position:
                return {0: "own", -1: "previous"}.get(shift, f"back{abs(shift)}")
            case [("offset", int(shift))] if up:
                return f"{'plus' if shift > 0 else 'minus'}{abs(shift)}" if shift else "matching"
            case [("larger" | "smaller" as direction,), *_] if up:
                return str(direction)
            case [("periodic" | "residue", period, _)]:
                return f"period{period}"
            case [("distance" | "nearness" as kind,)] if by_position:
                return "early" if up == (kind == "distance") else "recent"
            case [("index",)] if selector.k is pos:
                return "recent" if up else "early"
            case [*_, ("index",)]:
                return "largest" if up else "smallest"
            case [("is", int(index))] if up and basis(selector.k) == "token":
                return _word(index, tokens)
    match selector.op.terms:
        case [PatternTerm([IndexPattern("is", [index], "k")])] if basis(selector.k) == "token":
            return f"non_{_word(index, tokens)}"
    return "favoured" if any(term.coefficient > 0 for term in selector.op.terms) else "other"


def _word(index: int, tokens: Sequence[str]) -> str:
    word = identifier(tokens[index]).lower()
    return word if word[:1].isalpha() else f"id{index}"


class Describer:
    """Writes the comments of a program, whose statements have these `names`."""

    def __init__(self, names: Mapping[Node, str], tokens: Sequence[str]) -> None:
        self._names = names
        self._tokens = [name if name.isprintable() and name.strip() == name != "" else ascii(name) for name in tokens]

    def comment(self, node: Statement) -> str:
        """A sentence on what one statement does."""
        names = self._names
        match node:
            case Aggregate((), v):
                return f"The mean of {names[v]} so far" + (": each token's share." if basis(v) == "token" else ".")
            case Aggregate(selectors, v) if len(selectors) > MAX_PHRASES:
                return f"Fetch {names[v]} from where these {len(selectors)} selectors together look."
            case Aggregate(selectors, v):
                return f"Fetch {names[v]} from where {' + '.join(names[one] for one in selectors)} looks."
            case ElementWise(inputs, LearntMlp()):
                return f"A learnt MLP of {', '.join(names[one] for one in inputs)}; report.html gives examples."
            case ElementWise(inputs, VectorOperator() as op):
                return op.meaning.format(*(names[one] for one in inputs))
            case Selector(_, _, PatternSum() as rule):
                return _sentence([self._preference(node, term, rule) for term in _ranked(rule)])
            case Projection(_, PatternSum() as rule):
                return _sentence([self._vote(node, term) for term in _ranked(rule)])
            case Selector(_, _, np.ndarray()) | Projection(_, np.ndarray()):
                return "A learnt tensor; report.html plots it and gives examples."
        return ""

    def _preference(self, node: Selector, term: PatternTerm, rule: PatternSum) -> str:
        q, k = self._names[node.q] if node.q else "", self._names[node.k]
        keys = [self._condition(p, k, basis(node.k), q) for p in term.patterns if p.axis != "q"]
        when = [self._condition(p, q, basis(node.q), q) for p in term.patterns if p.axis == "q"]
        where = "where " + " and ".join(keys)
        if q == k == "pos" and [p.kind for p in term.patterns] == ["offset"]:
            back = -term.patterns[0].arguments[0]
            where = {0: "at the current position", 1: "at the previous position"}.get(back, f"{back} positions back")
        action = "look" if term.coefficient > 0 else "look less"
        match [pattern.kind for pattern in term.patterns if pattern.axis != "q"]:
            case ["larger" | "smaller" as side, _] if _next_side(term, rule):
                action, where = "look", f"at the next {side} {k}"
            case ["index"] if node.k is pos:
                action, where = "look", f"at {'later' if term.coefficient > 0 else 'earlier'} positions"
            case [*_, "index"]:
                action, where = "look", f"at the {'largest' if term.coefficient > 0 else 'smallest'} {k}"
                where += f" where {' and '.join(keys[:-1])}" if keys[:-1] else ""
            case ["periodic"] if q == k == "pos" and term.patterns[0].arguments[1] == 0:
                where = f"a multiple of {term.patterns[0].arguments[0]} positions back"
        return f"if {' and '.join(when)}, {action} {where}" if when else f"{action} {where}"

    def _vote(self, node: Projection, term: PatternTerm) -> str:
        v = self._names[node.v] if node.v else ""
        outputs = [p for p in term.patterns if p.axis != "q"]
        when = [self._condition(p, v, basis(node.v), v) for p in term.patterns if p.axis == "q"]
        match [(p.kind, *p.arguments) for p in outputs]:
            case [("offset", int(shift))]:
                what = f"{v} {'plus' if shift > 0 else 'minus'} {abs(shift)}" if shift else f"the token in {v}"
            case [("is", int(index))]:
                what = self._tokens[index]
            case _:
                what = "an output that " + " and ".join(self._condition(p, "", "token", v).strip() for p in outputs)
        phrase = f"{'predict' if term.coefficient > 0 else 'suppress'} {what}"
        return f"{phrase} if {' and '.join(when)}" if when else phrase

    def _condition(self, pattern: IndexPattern, subject: str, axis: str, query: str) -> str:
        a, b = (*pattern.arguments, 0, 0)[:2]
        label = self._tokens[a] if axis == "token" and 0 <= a < len(self._tokens) else str(a)
        return f"{subject} " + {
            "is": f"is {label}",
            "not": f"is not {label}",
            "below": f"comes before {label}",
            "residue": f"is {b} modulo {a}",
            "index": "is high",
            "offset": f"equals the current {query}" + (f" {a:+}" if a else ""),
            "periodic": f"is {b} below the current {query}, modulo {a}",
            "larger": f"is above the current {query}",
            "smaller": f"is below the current {query}",
            "distance": f"is far from the current {query}",
            "nearness": f"is close to the current {query}",
        }[pattern.kind]  # fmt: skip

    def thresholds(self, projections: Sequence[Projection]) -> list[str]:
        """For logits that are read by sign, the inequality behind each. Empty unless every projection is a table."""
        sums: dict[int, list[tuple[float, str]]] = defaultdict(list)
        for node in projections:
            if not isinstance(node.op, PatternSum) or not all(
                term.is_entry(node.v is not None) for term in node.op.terms
            ):
                return []
            for term in node.op.terms:
                *row, column = (pattern.arguments[0] for pattern in term.patterns)
                sums[column].append((term.coefficient, self._entry(node.v, row, counts=len(projections) == 1)))
        return [f"{self._tokens[column]} {_permission(terms)}." for column, terms in sorted(sums.items())]

    def _entry(self, variable: Variable | None, row: Sequence[int], counts: bool) -> str:
        if variable is None:
            return ""
        label = self._tokens[row[0]] if basis(variable) == "token" else str(row[0])
        # Shares of one histogram have a common denominator, so their counts obey the same inequality.
        is_histogram = isinstance(variable, Aggregate) and not variable.selectors and self._names[variable.v] == "token"
        return f"count({label})" if counts and is_histogram else f"{self._names[variable]}[{label}]"


def _permission(terms: Sequence[tuple[float, str]]) -> str:
    if any(label for _, label in terms):
        return f"may follow if {_inequality(terms)}"
    return "may always follow" if sum(weight for weight, _ in terms) > 0 else "may never follow"


def _ratio(weight: float, unit: float) -> str:
    """Exact, since a rounded threshold would be wrong for the counts that lie on it."""
    exact, decimal = Fraction(str(weight)) / Fraction(str(unit)), f"{weight / unit:g}"
    return decimal if Fraction(decimal) == exact or exact.denominator > 10_000 else str(exact)


def _inequality(terms: Sequence[tuple[float, str]]) -> str:
    """`sum(weight * label) > 0`, with the terms that share a size on the left, as in `count(a) - count(b) < 2.5`."""
    sizes = [abs(weight) for weight, _ in terms]
    unit = max(sizes, key=sizes.count)
    left = [term for term in terms if abs(term[0]) == unit]
    right = [(-weight, label) for weight, label in terms if abs(weight) != unit]
    sign = 1 if left[0][0] > 0 else -1

    def side(members: Sequence[tuple[float, str]]) -> str:
        parts = [f"{_ratio(sign * weight, unit)} {label}".strip() for weight, label in members]
        return re.sub(r"(?<![\d.])1 (?=[a-z])", "", " + ".join(parts)).replace("+ -", "- ") or "0"

    return f"{side(left)} {'>' if sign > 0 else '<'} {side(right)}"


def _sentence(phrases: Sequence[str]) -> str:
    more = f"; and {len(phrases) - MAX_PHRASES} more terms" if len(phrases) > MAX_PHRASES + 1 else ""
    text = "; ".join(phrases[:MAX_PHRASES] if more else phrases) + more
    return text[:1].upper() + text[1:] + "."
