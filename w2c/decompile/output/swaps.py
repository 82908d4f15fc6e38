"""Interchange interventions: does a head in the model play the part of its aggregates in the program?"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from w2c.decompile.circuit.evidence import observe
from w2c.decompile.circuit.predictions import Prediction, decide, supervised_logits
from w2c.runs.errors import UserError
from w2c.sandbox import Program
from w2c.tasks.tokens.base import Decision, Example


@dataclass(frozen=True)
class SwapCounts:
    """Counts of supervised positions, after both sides took one variable's values from another input."""

    model_changed: int
    changed_alike: int
    program_alone: int

    @staticmethod
    def summary(swaps: Sequence["SwapCounts"]) -> str:
        changed, alike, alone = (sum(counts) for counts in zip(*(vars(swap).values() for swap in swaps), strict=True))
        same = f", the program's in the same way at {alike / changed:.1%} of them" if changed else ""
        return f"the model's prediction changed at {changed:,} positions{same}; the program's alone at {alone:,}"


def swap_head(
    program: Program, model: Any, head: str, aggregates: Sequence[str], base: Example, donor: Example, rule: Decision
) -> SwapCounts:
    """Run `base` with what the head, and the aggregates, hold on `donor`, which has at least as many tokens."""
    donor = replace(donor, input_ids=donor.input_ids[: len(base.input_ids)], supervised=base.supervised)
    before, after = _model_predictions(model, head, base, donor, rule)
    values = program.call("trace", *donor.key)
    patch = {name: values.get(name) for name in aggregates}
    ours_before, ours_after = (
        decide(supervised_logits(logits, base, model.config.vocab_size), rule)
        for logits in (program.call("run", *base.key), program.call("trace", *base.key, patch=patch).get("logits"))
    )
    rows = list(zip(before, after, ours_before, ours_after, strict=True))
    return SwapCounts(
        model_changed=sum(old != new for old, new, _, _ in rows),
        changed_alike=sum(old != new == ours for old, new, _, ours in rows),
        program_alone=sum(old == new and ours_old != ours for old, new, ours_old, ours in rows),
    )


def _model_predictions(
    model: Any, head: str, base: Example, donor: Example, rule: Decision
) -> tuple[list[Prediction], list[Prediction]]:
    found = re.fullmatch(r"L(\d+)H(\d+)", head)
    if not found or int(found[1]) >= model.config.n_layer or int(found[2]) >= model.config.n_head:
        raise UserError(f"The run names the head {head}, which its model does not have.")
    size = model.config.n_embd // model.config.n_head
    own = slice(int(found[2]) * size, (int(found[2]) + 1) * size)

    def swap(_: Any, inputs: tuple[Tensor]) -> tuple[Tensor]:
        heads = inputs[0].clone()  # The rows are base, base again and donor.
        heads[1, :, own] = heads[2, :, own]
        return (heads,)

    hook = model.transformer.h[int(found[1])].attn.c_proj.register_forward_pre_hook(swap)
    try:
        (batch,) = observe(model, [base, base, donor], rule)
    finally:
        hook.remove()
    before, after, _ = batch.logits.cpu().chunk(3)
    return decide(before.numpy(), rule), decide(after.numpy(), rule)
