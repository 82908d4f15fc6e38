"""Writes the inequality behind each output as a comment, for programs whose logits are read by their sign."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from fractions import Fraction

from w2c.drasp.bases import basis, is_distribution
from w2c.drasp.nodes import Aggregate, Node, Projection, Variable
from w2c.drasp.tensors import PatternSum


def thresholds(
    projections: Sequence[Projection], names: Mapping[Node, str], tokens: Sequence[str], outputs: Sequence[str]
) -> list[str]:
    """Return a sentence for each output that can be predicted, or none unless every projection is a table."""
    sums: dict[int, list[tuple[float, str]]] = defaultdict(list)
    for node in projections:
        if not isinstance(node.op, PatternSum):
            return []
        for term in node.op.terms:
            *row, column = [pattern.arguments[0] for pattern in term.patterns if pattern.arguments] or [0]
            if term.is_entry(has_rows=False) and (node.v is None or is_distribution(node.v)):
                sums[column].append((term.coefficient, ""))
            elif node.v is not None and term.is_entry(has_rows=True):
                sums[column].append((term.coefficient, _entry(node.v, row[0], names, tokens, len(projections) == 1)))
            else:
                return []
    return [f"{outputs[column]} {_permission(terms)}." for column, terms in sorted(sums.items())]


def _entry(variable: Variable, row: int, names: Mapping[Node, str], tokens: Sequence[str], alone: bool) -> str:
    label = tokens[row] if basis(variable) == "token" else str(row)
    # Shares of one histogram have a common denominator, so their counts obey the same inequality.
    is_histogram = isinstance(variable, Aggregate) and not variable.selectors and names[variable.v] == "token"
    return f"count({label})" if alone and is_histogram else f"{names[variable]}[{label}]"


def _permission(terms: Sequence[tuple[float, str]]) -> str:
    if any(label for _, label in terms):
        if not all(label for _, label in terms):  # A constant is a share of the whole, and no count.
            terms = [(weight, label.replace("count(", "share(")) for weight, label in terms]
        return f"may follow if {_inequality(terms)}"
    return "may always follow" if sum(weight for weight, _ in terms) > 0 else "may never follow"


def _ratio(weight: float, unit: float) -> str:
    """Return the ratio exactly, since a rounded threshold would be wrong for the counts that lie on it."""
    exact, decimal = Fraction(str(weight)) / Fraction(str(unit)), f"{weight / unit:g}"
    return decimal if Fraction(decimal) == exact or exact.denominator > 10_000 else str(exact)


def _inequality(terms: Sequence[tuple[float, str]]) -> str:
    """Write `sum(weight * label) > 0`, with terms of equal weight on the left: `count(a) - count(b) < 2.5`."""
    sizes = [abs(weight) for weight, _ in terms]
    unit = max(sizes, key=sizes.count)
    left = [term for term in terms if abs(term[0]) == unit]
    right = [(-weight, label) for weight, label in terms if abs(weight) != unit]
    sign = 1 if left[0][0] > 0 else -1
    if len({weight > 0 for weight, _ in right}) > 1:  # Mixed signs read better as positive against negative.
        left, sign, unit = [term for term in terms if term[0] > 0], 1, 1
        right = [(-weight, label) for weight, label in terms if weight < 0]

    def side(members: Sequence[tuple[float, str]]) -> str:
        parts = [f"{_ratio(sign * weight, unit)} {label}".strip() for weight, label in members]
        return re.sub(r"(?<![\d.])1 (?=[a-z])", "", " + ".join(parts)).replace("+ -", "- ") or "0"

    return f"{side(left)} {'>' if sign > 0 else '<'} {side(right)}"
