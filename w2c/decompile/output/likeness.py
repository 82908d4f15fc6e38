"""Measures how closely a program's attention and logits resemble the model's. Neither metric reads a label.

The likeness of the logits, `logit_r2`, decides nothing, since a right program is often far sharper than its model.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from w2c import drasp
from w2c.decompile.circuit.evidence import observe
from w2c.decompile.circuit.predictions import supervised_logits
from w2c.decompile.metrics import ATTENTION_FACTOR, AttentionOverlap
from w2c.models.small.batching import groups
from w2c.models.small.network import Network
from w2c.tasks.tokens.base import Decision, Example

SEQUENCES = 100  # Most have many rows of attention, so these few give two digits.

# For each example, a program's logits and what `Program.attention` returns for its supervised positions.
Inspect = Callable[[Sequence[Example]], Sequence[tuple[object, Mapping[str, np.ndarray]]]]


class Likeness(NamedTuple):
    """Each aggregate's attention overlap with its heads, if known, and the logits' R² unless either is constant."""

    attention: list[AttentionOverlap]
    logit_r2: float | None

    @property
    def attends_alike(self) -> bool:
        return all(aggregate.alike for aggregate in self.attention)


def likeness_of(
    program: drasp.Program,
    heads: Mapping[str, Sequence[str]],
    model: Network,
    examples: Sequence[Example],
    rule: Decision,
) -> Likeness:
    """Return `measure_likeness` for a program in this process, such as a draft."""

    def inspect(group: Sequence[Example]) -> list[tuple[object, Mapping[str, np.ndarray]]]:
        return [(program.run(*one.key), program.attention(*one.key, scored=one.supervised)) for one in group]

    return measure_likeness(inspect, heads, model, examples, rule)


def measure_likeness(
    inspect: Inspect, heads: Mapping[str, Sequence[str]], model: Network, examples: Sequence[Example], rule: Decision
) -> Likeness:
    """Compare a program's attention and logits with the model's, on an even sample of the examples.

    Args:
        inspect: Runs the program.
        heads: For each aggregate, the heads that it came from. It is compared with the mean of their attention.
        model: The untouched model.
        examples: The inputs.
        rule: How logits become predictions.
    """
    by_length = sorted(examples, key=lambda example: len(example.input_ids))
    sums: dict[str, np.ndarray] = {}
    ours, theirs = [], []
    for group in groups(by_length[:: 1 + len(examples) // (SEQUENCES + 1)]):
        (batch,) = observe(model, group, rule)
        attention = {head: rows.cpu().numpy() for head, rows in model.attention(batch.tokens).items()}
        theirs.append(batch.logits.cpu().numpy())
        for index, (example, (logits, aggregates)) in enumerate(zip(group, inspect(group), strict=True)):
            ours.append(supervised_logits(logits, example, batch.logits.shape[1]))
            size = len(example.input_ids)
            for name in filter(heads.get, aggregates):
                real = np.mean([attention[head][index, :size, :size] for head in heads[name]], 0)
                sums[name] = sums.get(name, 0) + _overlaps(aggregates[name], real, model.description.causal)
    overlaps = [
        AttentionOverlap(aggregate=name, heads=list(heads[name]), overlap=overlap, uniform=uniform)
        for name, totals in sums.items()
        for overlap, uniform in [np.nan_to_num(totals[1:] / totals[0]).clip(0, 1).tolist()]
    ]
    return Likeness(overlaps, _r2(np.concatenate(ours), np.concatenate(theirs), rule))


def _overlaps(weighted: np.ndarray, real: np.ndarray, causal: bool) -> np.ndarray:
    """Return the total of the program's weighted attention, and how much of it, and of a mean's, the model shares."""
    use, visible = weighted.sum(-1, keepdims=True), np.tri(len(real)) if causal else np.ones_like(real)
    mean = use * visible / visible.sum(-1, keepdims=True)
    return np.array([use.sum(), *(np.minimum(rows, ATTENTION_FACTOR * use * real).sum() for rows in (weighted, mean))])


def _r2(program: np.ndarray, model: np.ndarray, rule: Decision) -> float | None:
    """Return the share of the variance of the model's logits that a positive multiple of the program's explains.

    Each output's mean is taken out, and so is each position's where the prediction ignores it.
    """
    if not np.isfinite(program).all():
        return None
    ours, theirs = (one - one.mean(-1, keepdims=True) * (rule == "argmax") for one in (program, model.astype(float)))
    ours, theirs = ours - ours.mean(0), theirs - theirs.mean(0)
    spread = float(np.square(ours).sum() * np.square(theirs).sum())
    return min(1.0, max(0.0, float((ours * theirs).sum())) ** 2 / spread) if spread > 1e-12 else None
