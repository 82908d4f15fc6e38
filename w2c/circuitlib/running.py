"""The entry points of a circuit program, which run it with or without activation patching.

A circuit is a function that takes a `CircuitRun` and returns its variables by name, with `scores` among them.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from w2c.circuitlib.neurons import tracking
from w2c.circuitlib.variables import CircuitRun, CircuitVariable

CircuitFunction = Callable[[CircuitRun], Mapping[str, Any]]
Patches = Mapping[str, Sequence[str]] | None

_FOUND_NOTHING = 0.05  # A trace names the fetched token only where its weight is above this.


def run_circuit(circuit: CircuitFunction, tokens: Sequence[str], swap: Patches = None) -> dict[str, float]:
    """Return the circuit's scores for next tokens, by their text.

    Args:
        tokens: The text of each token of the prompt.
        swap: For each head or neuron to patch, other tokens of the same length. Its output comes from a run on those.
    """
    return dict(_execute(circuit, tokens, swap or {})["scores"])


def trace_circuit(circuit: CircuitFunction, tokens: Sequence[str], swap: Patches = None) -> dict[str, Any]:
    """Return `scores` and, for each variable, its `heads`, `where` (n, n), `found` (n) and most fetched `token` (n)."""
    variables = _execute(circuit, tokens, swap or {})
    described = {name: _describe(value) for name, value in variables.items() if isinstance(value, CircuitVariable)}
    return described | {"scores": dict(variables["scores"])}


def heads_of(circuit: CircuitFunction) -> list[str]:
    """Return the names of the heads in the circuit's head groups."""
    circuit(run := CircuitRun(["a", " b"], ["a", " b"], {}))
    return [head for group in run.groups for head in group]


def neurons_of(circuit: CircuitFunction) -> list[str]:
    """Return the names of the circuit's neurons."""
    with tracking({}) as activations:
        circuit(CircuitRun(["a", " b"], ["a", " b"], {}))
    return list(activations)


def _execute(circuit: CircuitFunction, tokens: Sequence[str], swap: Mapping[str, Sequence[str]]) -> Mapping[str, Any]:
    """Run the circuit on each text of `swap`, and then on `tokens` with those patches. Return its variables."""
    if isinstance(tokens, str) or not tokens:
        raise ValueError("tokens must be a list with the text of each token")
    if uneven := [head for head, other in swap.items() if isinstance(other, str) or len(other) != len(tokens)]:
        raise ValueError(f"the tokens for {uneven[0]} must be a list of {len(tokens)}, as the prompt's are")
    others = dict.fromkeys(map(tuple, swap.values()))
    vocabulary = list(dict.fromkeys(token for text in (tokens, *others) for token in text))
    runs = {other: CircuitRun(other, vocabulary, {}) for other in others}
    patched: dict[str, float] = {}
    for other, run in runs.items():
        with tracking({}) as activations:
            circuit(run)
        patched |= {name: value for name, value in activations.items() if tuple(swap.get(name, ())) == other}
    with tracking(patched):
        variables = circuit(CircuitRun(tokens, vocabulary, {head: runs[tuple(other)] for head, other in swap.items()}))
    if not isinstance(variables, Mapping) or "scores" not in variables:
        raise ValueError("the circuit must set `scores`, and end with `return locals()`")
    return variables


def _describe(variable: CircuitVariable) -> dict[str, Any]:
    vocabulary = variable.run.vocabulary
    return {
        "heads": list(variable.path[0]) if len(variable.path) == 1 and variable.path[0] in variable.run.groups else [],
        "where": variable.where,
        "found": variable.found,
        "token": [vocabulary[row.argmax()] if row.max() > _FOUND_NOTHING else None for row in variable.fetched],
    }
