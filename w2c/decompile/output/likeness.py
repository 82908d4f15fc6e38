"""How like the model a program is inside: in its attention, and in its logits. Neither reads a label."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from w2c import drasp
from w2c.decompile.circuit.evidence import observe
from w2c.decompile.circuit.predictions import supervised_logits
from w2c.decompile.metrics import AttentionOverlap, Likeness
from w2c.models.small.batching import groups
from w2c.models.small.network import Network
from w2c.tasks.tokens.base import Decision, Example

SEQUENCES = 60  # Each has many rows of attention, so these few give two digits.

# For each example, a program's logits and what `Program.attention` returns for its supervised positions.
Inspect = Callable[[Sequence[Example]], Sequence[tuple[object, Mapping[str, np.ndarray]]]]


def inspecting(program: drasp.Program) -> Inspect:
    """Return the `Inspect` of a program in this process."""
    return lambda group: [(program.run(*one.key), program.attention(*one.key, scored=one.supervised)) for one in group]


def measure_likeness(
    inspect: Inspect, heads: Mapping[str, Sequence[str]], model: Network, examples: Sequence[Example], rule: Decision
) -> Likeness:
    """Compare a program's attention and logits with the model's, on an even sample of the examples.

    Args:
        inspect: Runs the program.
        heads: For each aggregate, the heads that it came from.
        model: The untouched model.
        examples: The inputs.
        rule: How logits become predictions.
    """
    by_length = sorted(examples, key=lambda example: len(example.input_ids))
    shared, total = Counter[tuple[str, str]](), Counter[str]()
    ours, theirs = [], []
    for group in groups(by_length[:: 1 + len(examples) // (SEQUENCES + 1)]):
        (batch,) = observe(model, group, rule)
        attention = {head: rows.cpu().numpy() for head, rows in model.attention(batch.tokens).items()}
        theirs.append(batch.logits.cpu().numpy())
        for index, (example, (logits, aggregates)) in enumerate(zip(group, inspect(group), strict=True)):
            ours.append(supervised_logits(logits, example, batch.logits.shape[1]))
            for name, rows in aggregates.items():
                use, size = rows.sum(-1, keepdims=True), len(rows)
                total[name] += use.sum()
                for head in heads.get(name, ()):
                    shared[name, head] += np.minimum(rows, use * attention[head][index, :size, :size]).sum()
    overlaps = [
        AttentionOverlap(aggregate=name, head=head, overlap=min(1.0, amount / total[name]))
        for (name, head), amount in shared.items()
    ]
    return Likeness(attention=overlaps, logit_r2=_r2(np.concatenate(ours), np.concatenate(theirs), rule))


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
