"""Running a circuit: a function that takes a `Reading`, and returns its variables by name, with `scores` among them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from w2c.circuitlib.variables import Reading, Variable

Circuit = Callable[[Reading], Mapping[str, Any]]
Swap = Mapping[str, Sequence[str]] | None

_FOUND_NOTHING = 0.05  # A trace names no token for a query that fetches less of any.


def run_circuit(circuit: Circuit, tokens: Sequence[str], swap: Swap = None) -> dict[str, float]:
    """The scores of next tokens. `swap` maps heads to other tokens, from a run on which they take all they write."""
    return dict(_execute(circuit, tokens, swap or {})["scores"])


def trace_circuit(circuit: Circuit, tokens: Sequence[str], swap: Swap = None) -> dict[str, Any]:
    """`scores`, and for each variable its `heads`, and at each position `where`, `found` and the likeliest `token`."""
    variables = _execute(circuit, tokens, swap or {})
    lines = {name: _describe(value) for name, value in variables.items() if isinstance(value, Variable)}
    return lines | {"scores": dict(variables["scores"])}


def heads_of(circuit: Circuit) -> list[str]:
    """The heads that the circuit's lines name."""
    circuit(reading := Reading(["a", " b"], ["a", " b"], {}))
    return [head for line in reading.lines for head in line]


def _execute(circuit: Circuit, tokens: Sequence[str], swap: Mapping[str, Sequence[str]]) -> Mapping[str, Any]:
    if isinstance(tokens, str) or not tokens:
        raise ValueError("tokens must be a list with the text of each token")
    if uneven := [head for head, other in swap.items() if isinstance(other, str) or len(other) != len(tokens)]:
        raise ValueError(f"the tokens for {uneven[0]} must be a list of {len(tokens)}, as the prompt's are")
    others = dict.fromkeys(map(tuple, swap.values()))
    vocabulary = list(dict.fromkeys(token for text in (tokens, *others) for token in text))
    readings = {other: Reading(other, vocabulary, {}) for other in others}
    for reading in readings.values():
        circuit(reading)
    variables = circuit(Reading(tokens, vocabulary, {head: readings[tuple(other)] for head, other in swap.items()}))
    if not isinstance(variables, Mapping) or "scores" not in variables:
        raise ValueError("the circuit must set `scores`, and end with `return locals()`")
    return variables


def _describe(variable: Variable) -> dict[str, Any]:
    vocabulary = variable.reading.vocabulary
    return {
        "heads": list(variable.path[0]) if len(variable.path) == 1 else [],
        "where": variable.where,
        "found": variable.found,
        "token": [vocabulary[row.argmax()] if row.max() > _FOUND_NOTHING else None for row in variable.fetched],
    }
