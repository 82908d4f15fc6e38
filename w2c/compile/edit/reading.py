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
from w2c.explain.output.scoring import checked_scores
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
_FITTED_TEXTS = 12  # Factors on what reads a head group are fitted on this many texts.
_SAME_AS_STORED = 0.05  # An `Edit` omits factors within _SAME of 1, which outputs of large weight magnify.
_WHAT_CAN_CHANGE = (
    "Only two edits have weights to go to: what a neuron writes, and the scale of a head group, "
    "as in t.head(shares, score, scale=0.5)."
)


class OpenCircuit:
    """A circuit program in a sandbox, open to being taken apart."""

    def __init__(self, box: Sandbox, source: str) -> None:
        self.source, self._program = source, box.load_source(source + _FOOTER)

    def scores(self, texts: Sequence[Tokens]) -> list[dict[str, float]]:
        return list(map(checked_scores, self._program.map("run", [[tokens] for tokens in texts])))

    def parts(self, texts: Sequence[Tokens], factors: Mapping[str, float]) -> list[dict[str, Any]]:
        return list(self._program.map("_w2c_parts", [[tokens, dict(factors)] for tokens in texts]))

    def writes(self, tokens: Tokens) -> dict[str, dict[str, float]]:
        return dict(self._program.call("_w2c_writes", tokens))


def read_edit(base: OpenCircuit, edited: OpenCircuit, training: Sequence[Tokens], test: Sequence[Tokens]) -> Edit:
    """Return the edit under which `base` computes what `edited` does. It is found on `training`, and checked on all."""
    if _table_of(base.source) != _table_of(edited.source):
        raise UserError(f"The edit changes TABLE. {_WHAT_CAN_CHANGE}")
    texts = [*training, *test]
    wanted = edited.scores(texts)
    writes = _changed_writes(base.writes(training[0]), edited.writes(training[0]))
    scales = _stated_scales(*(_groups(side.parts(training[:1], {})[0]) for side in (base, edited)))
    values = np.array(list(scales.values()))
    before, after = base.parts(texts, _by_head(scales, values)), edited.parts(texts, {})
    error, inner = _largest(_errors(before, writes, wanted)), _inner_change(before, after)
    if scales and (inner or error > _SAME):  # A factor may stand on all that reads a group instead.
        few = training[:_FITTED_TEXTS]
        own = wanted[: len(few)]
        tokens = sorted({token for scores in (*own, *base.scores(few)) for token in scores})

        def residuals(trial: np.ndarray) -> list[float]:
            errors = _errors(base.parts(few, _by_head(scales, trial)), writes, own)
            return [error.get(token, 0.0) for error in errors for token in tokens]

        values = least_squares(residuals, values, diff_step=1e-2, max_nfev=20).x.round(5) + 0.0  # Not -0.
        before = base.parts(texts, _by_head(scales, values))
        if (error := _largest(_errors(before, writes, wanted))) <= _SAME and not _inner_change(before, after):
            inner = None
    if inner or error > _SAME:
        raise UserError(f"The edit changes {inner or 'the outputs in `scores`'}. {_WHAT_CAN_CHANGE}")
    factors = {head: factor for head, factor in _by_head(scales, values).items() if abs(factor - 1) > _SAME}
    if not (factors or writes):
        raise UserError("The program computes what the run's own does, so there is no edit to write.")
    return Edit(scales=factors, writes=writes)


def is_the_edit(edit: Edit, base: OpenCircuit, edited: OpenCircuit, texts: Sequence[Tokens]) -> bool:
    """Return whether `base`, under a stored `edit`, gives the scores of `edited` on `texts`."""
    return _largest(_errors(base.parts(texts, edit.scales), edit.writes, edited.scores(texts))) <= _SAME_AS_STORED


def _errors(
    parts: Sequence[Mapping[str, Any]], writes: Mapping[str, Mapping[str, float]], wanted: Sequence[Mapping[str, float]]
) -> list[TokenScores]:
    """Return by how much a circuit's scores on each text miss the `wanted` ones, once its neurons also add `writes`."""
    found = []
    for part, scores in zip(parts, wanted, strict=True):
        added = (TokenScores(write) * part["activations"].get(name, 0) for name, write in writes.items())
        found.append(sum(added, TokenScores(part["scores"])) - TokenScores(scores))
    return found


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
    return float(np.nan_to_num(np.abs([0, *(size for error in errors for size in error.values())]), nan=np.inf).max())


def _inner_change(before: Sequence[Mapping[str, Any]], after: Sequence[Mapping[str, Any]]) -> str | None:
    """Name a head group that attends otherwise on some text, or else a neuron that reads otherwise.

    The scores need not show such a change, as when the edit also silences what it feeds. Dropped parts are skipped.
    """
    both = list(zip(before, after, strict=True))
    for old, new in ((_groups(one), _groups(other)) for one, other in both):
        for heads in (heads for heads in old if heads in new):
            if np.abs(old[heads]["attention"] - new[heads]["attention"]).max() > _SAME:
                return f"where the head group of {', '.join(heads)} attends"
    for one, other in both:
        for name, value in one["activations"].items():
            if abs(value - other["activations"].get(name, value)) > _SAME:
                return f"what {name} reads"
    return None


def _table_of(source: str) -> list[str]:
    assignments = (node for node in ast.parse(source).body if isinstance(node, ast.Assign))
    return [ast.dump(node.value) for node in assignments if ast.unparse(node.targets[0]) == "TABLE"]
