"""Finds the scales and writes by which an edited circuit program differs from its base, and refuses any other edit.

The two files are compared by what they compute, so it does not matter where in a term the user has put a factor.
"""

import ast
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from w2c.circuitlib.operators import TokenScores
from w2c.compile.edit.record import Edit
from w2c.runs.errors import UserError
from w2c.sandbox import Sandbox

Tokens = Sequence[str]

_FOOTER = """

def _w2c_parts(tokens, factors):
    from w2c.circuitlib import parts_of
    return parts_of(circuit, tokens, factors)

def _w2c_writes(tokens):
    from w2c.circuitlib import writes_of
    return writes_of(circuit, tokens)
"""
_SAME = 1e-3  # Scores, activations and attention weights that differ by less count as equal.
_FITTED_TEXTS = 12
_WHAT_CAN_CHANGE = (
    "Only two edits have weights to go to: what a neuron writes, and the scale of a head group, "
    "as in t.head(shares, score, scale=0.5)."
)


class Circuit:
    """A circuit program in a sandbox, open to being taken apart."""

    def __init__(self, box: Sandbox, source: str) -> None:
        self.source, self._program = source, box.load_source(source + _FOOTER)

    def scores(self, texts: Sequence[Tokens]) -> list[dict[str, float]]:
        return list(self._program.map("run", [[tokens] for tokens in texts]))

    def parts(self, texts: Sequence[Tokens], factors: Mapping[str, float]) -> list[dict[str, Any]]:
        return list(self._program.map("_w2c_parts", [[tokens, dict(factors)] for tokens in texts]))

    def writes(self, tokens: Tokens) -> dict[str, dict[str, float]]:
        return dict(self._program.call("_w2c_writes", tokens))


def read_edit(base: Circuit, edited: Circuit, training: Sequence[Tokens], test: Sequence[Tokens]) -> Edit:
    """Return the edit under which `base` computes what `edited` does. It is found on `training`, and checked on all."""
    if _table_of(base.source) != _table_of(edited.source):
        raise UserError(f"The edit changes TABLE. {_WHAT_CAN_CHANGE}")
    writes = _changed_writes(base.writes(training[0]), edited.writes(training[0]))
    scales = _stated_scales(*(_groups(one.parts(training[:1], {})[0]) for one in (base, edited)))

    def errors(texts: Sequence[Tokens], wanted: Sequence[Mapping[str, float]], values: np.ndarray) -> list[TokenScores]:
        found = []
        for parts, scores in zip(base.parts(texts, _by_head(scales, values)), wanted, strict=True):
            added = (TokenScores(write) * parts["activations"][name] for name, write in writes.items())
            found.append(sum(added, TokenScores(parts["scores"])) - TokenScores(scores))
        return found

    texts, values = [*training, *test], np.array(list(scales.values()))
    wanted = edited.scores(texts)
    if scales and _largest(errors(texts, wanted, values)) > _SAME:  # A factor may stand on the outputs instead.
        few, own = training[:_FITTED_TEXTS], wanted[: min(len(training), _FITTED_TEXTS)]
        tokens = sorted({token for scores in (*own, *base.scores(few)) for token in scores})

        def residuals(trial: np.ndarray) -> list[float]:
            return [one.get(token, 0.0) for one in errors(few, own, trial) for token in tokens]

        values = least_squares(residuals, values, diff_step=1e-2, max_nfev=20).x.round(5)
    if _largest(errors(texts, wanted, values)) > _SAME:
        stated = _by_head(scales, np.array(list(scales.values())))
        raise UserError(f"The edit changes {_other_change(base, edited, texts, stated)}. {_WHAT_CAN_CHANGE}")
    factors = {head: factor for head, factor in _by_head(scales, values).items() if abs(factor - 1) > _SAME}
    if not (factors or writes):
        raise UserError("The program computes what the run's own does, so there is no edit to write.")
    return Edit(scales=factors, writes=writes)


def _changed_writes(
    before: Mapping[str, Mapping[str, float]], after: Mapping[str, Mapping[str, float]]
) -> dict[str, dict[str, float]]:
    """Return what the edit adds to each neuron's write. A neuron that it drops writes nothing."""
    if new := sorted(after.keys() - before.keys()):
        raise UserError(f"The edit adds the neuron {new[0]}, so nothing says what it wrote before. {_WHAT_CAN_CHANGE}")
    changes = {name: TokenScores(after.get(name, {})) - TokenScores(write) for name, write in before.items()}
    kept = {name: {token: size for token, size in one.items() if abs(size) > 1e-9} for name, one in changes.items()}
    return {name: change for name, change in kept.items() if change}


def _groups(parts: Mapping[str, Any]) -> dict[tuple[str, ...], dict[str, Any]]:
    return {tuple(sorted(group["parts"])): group for group in parts["groups"]}


def _stated_scales(
    before: Mapping[tuple[str, ...], Any], after: Mapping[tuple[str, ...], Any]
) -> dict[tuple[str, ...], float]:
    """Return by how much the edit's `scale` multiplies each head group. For one that it drops, that is 0."""
    if new := sorted(after.keys() - before.keys()):
        raise UserError(f"The edit has a new head group, of {', '.join(new[0])}. {_WHAT_CAN_CHANGE}")
    scales = {}
    for heads, group in before.items():
        old = np.array([group["parts"][head] for head in heads])
        edited = np.array([after[heads]["parts"][head] if heads in after else 0 for head in heads])
        scales[heads] = float(edited.sum() / old.sum()) if old.any() else 1.0
        if np.abs(edited - scales[heads] * old).max() > _SAME:
            raise UserError(f"The edit changes the shares of {', '.join(heads)}. {_WHAT_CAN_CHANGE}")
    return scales


def _by_head(groups: Mapping[tuple[str, ...], object], values: np.ndarray) -> dict[str, float]:
    return {head: value for heads, value in zip(groups, values.tolist(), strict=True) for head in heads}


def _largest(errors: Sequence[TokenScores]) -> float:
    """Return the largest error, which is infinite if any is undefined."""
    return float(np.nan_to_num(np.abs([0, *(size for one in errors for size in one.values())]), nan=np.inf).max())


def _other_change(base: Circuit, edited: Circuit, texts: Sequence[Tokens], factors: Mapping[str, float]) -> str:
    """Name the first part of the circuit that differs by more than these factors explain."""
    both = list(zip(base.parts(texts, factors), edited.parts(texts, {}), strict=True))
    for heads in _groups(both[0][1]):
        if any(
            np.abs(_groups(old)[heads]["attention"] - _groups(new)[heads]["attention"]).max() > _SAME
            for old, new in both
        ):
            return f"where the head group of {', '.join(heads)} attends"
    for name in both[0][1]["activations"]:
        if any(abs(old["activations"][name] - new["activations"][name]) > _SAME for old, new in both):
            return f"what {name} reads"
    return "the outputs in `scores`"


def _table_of(source: str) -> list[str]:
    assignments = (node for node in ast.parse(source).body if isinstance(node, ast.Assign))
    return [ast.dump(node.value) for node in assignments if ast.unparse(node.targets[0]) == "TABLE"]
