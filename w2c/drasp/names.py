"""Names a program's statements after what each computes."""

from collections.abc import Mapping, Sequence

import numpy as np

from w2c.drasp.bases import basis
from w2c.drasp.learnt import LearntRotary
from w2c.drasp.nodes import Aggregate, ElementWise, Given, Node, Projection, Selector, Statement, distance, pos
from w2c.drasp.operators import VectorOperator
from w2c.drasp.patterns import IndexPattern, PatternTerm
from w2c.drasp.tensors import PatternSum

LONGEST_PART = 18  # A longer name is shortened where it is built into another.
VAGUE = ("favoured", "other")  # These say nothing of what a selector seeks, so its head's name is used instead.
RESERVED = {"program", "run", "trace", "learnt", "logits", "q", "k", "v"}  # A printed program defines these.
RESERVED |= {"token", "pos", "distance", "table", "equal", "balance", "times"}  # It imports these.


def identifier(text: str) -> str:
    """Return the ASCII letters and digits of a token's name, such as `bos` for `<bos>`."""
    return "".join(char for char in text if char.isascii() and char.isalnum())[:12]


def name_statements(
    statements: Sequence[Statement], tokens: Sequence[str], heads: Mapping[Node, Sequence[str]] | None = None
) -> dict[Node, str]:
    """Return a unique name for each statement, which says what it computes.

    `heads` gives the network's heads behind each aggregate, which name learnt statements and separate equal names.
    """
    owners: dict[Node, str] = {}
    for node, origins in (heads or {}).items():
        if isinstance(node, Aggregate) and len(origins) == 1:
            owners |= dict.fromkeys([node, *node.selectors], origins[0].lower())
    names: dict[Node, str] = {}
    for node in statements:
        stem = _name(node, names, tokens, owners.get(node))
        options = [stem, *([f"{stem}_{owners[node]}"] if node in owners and owners[node] not in stem else [])]
        options += [f"{stem}_{copy}" for copy in range(2, len(names) + 3)]
        names[node] = next(name for name in options if name not in RESERVED and name not in names.values())
    return names


def _name(node: Statement, names: Mapping[Node, str], tokens: Sequence[str], head: str | None) -> str:
    """Return a statement's name, which need not be unique. `names` has those of the earlier statements."""

    def short(variable: Node) -> str:
        name = variable.name if isinstance(variable, Given) else names[variable]
        words = name.split("_")
        while len("_".join(words)) > LONGEST_PART and len(words) > 2:  # The first and last words identify it best.
            del words[1]
        return "_".join(words)

    match node:
        case Selector(q, k, np.ndarray() | LearntRotary()):
            sides = [basis(operand) or short(operand) for operand in (q, k) if operand is not None]
            pairs = ["pairs"] if len(set(sides)) < len(sides) else []
            return "_".join([head or "score", "on", *dict.fromkeys(sides), *pairs])
        case Selector():
            target = _target(node, tokens)
            return f"{head}_scores" if head and target in VAGUE else f"at_{target}"
        case Aggregate((), v):
            return "histogram" if short(v) == "token" else f"mean_{short(v)}"
        case Aggregate(selectors, v):
            if (target := _joint_target(selectors, tokens)) and not (head and target in VAGUE):
                return f"{target}_{basis(v) if short(v).startswith(target) else short(v)}"
            return f"{head or 'fetched'}_{short(v)}"
        case ElementWise(inputs, VectorOperator() as op):
            return f"{op.label}_{short(inputs[0]).replace(f'{op.label}_', '')}" if op.keeps_basis else op.label
        case Projection(v):
            return "bias" if v is None else f"from_{short(v)}"
    return "feature"


def ranked_terms(rule: PatternSum) -> list[PatternTerm]:
    """Return the terms with relations between query and key first, and then by falling magnitude."""
    return sorted(rule.terms, key=lambda t: (all(p.axis != "both" for p in t.patterns), -abs(t.coefficient)))


def _joint_target(selectors: Sequence[Selector], tokens: Sequence[str]) -> str:
    """Return the word for the strongest specific selector, or "" if any selector is learnt."""
    options = []
    for selector in selectors:
        if not isinstance(selector.op, PatternSum):
            return ""
        word = _target(selector, tokens)
        specific = word not in VAGUE and not word.startswith("non_")
        options.append((specific, max(abs(term.coefficient) for term in selector.op.terms), word))
    return max(options)[-1]


def next_side(term: PatternTerm, rule: PatternSum) -> str:
    """Return "larger" or "smaller" if the term picks the nearest key on that side of the query, and otherwise "".

    A penalty on distance needs a bonus for the side too, or the other side would win.
    """
    match [pattern.kind for pattern in term.patterns]:
        case [side, "nearness"] if term.coefficient > 0:
            return side
        case [side, "distance"] if term.coefficient < 0:
            bonus = sum(other.coefficient for other in rule.terms if other.patterns == term.patterns[:1])
            return side if bonus > -term.coefficient else ""
    return ""


def _target(selector: Selector, tokens: Sequence[str]) -> str:
    """Return one word for where a selector attends."""
    if not isinstance(selector.op, PatternSum):
        return "fetched"
    for term in selector.op.terms:
        if (side := next_side(term, selector.op)) in ("larger", "smaller"):
            return f"next_{side}"
    # A fetched position says nothing of how far back its key lies.
    by_position = selector.k is pos and selector.q in (pos, None)
    for term in ranked_terms(selector.op):
        up = term.coefficient > 0
        if selector.k is distance and (word := _distance_word(term)):
            return word
        match [(pattern.kind, *pattern.arguments) for pattern in term.patterns if pattern.axis != "q"]:
            case [("offset", int(shift))] if up and by_position:
                return {0: "own", -1: "previous"}.get(shift, f"back{abs(shift)}")
            case [("offset", int(shift)), *_] if up:
                return f"{'plus' if shift > 0 else 'minus'}{abs(shift)}" if shift else "matching"
            case [("cycle", int(shift), _)] if up:
                return f"plus{shift}"
            case [("mirror", _)] if up:
                return "mirrored"
            case [("at_least" | "at_most" as bound,)] if up:
                return "not_smaller" if bound == "at_least" else "not_larger"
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


def _distance_word(term: PatternTerm) -> str:
    up = term.coefficient > 0
    match [(pattern.kind, *pattern.arguments) for pattern in term.patterns if pattern.axis == "k"]:
        case [("is", int(steps))] if up:
            return {0: "own", 1: "previous"}.get(steps, f"back{steps}")
        case [("index" | "inverse" as kind,)]:
            return "far" if up == (kind == "index") else "near"
    return ""


def _word(index: int, tokens: Sequence[str]) -> str:
    word = identifier(tokens[index]).lower()
    return word if word[:1].isalpha() else f"id{index}"
