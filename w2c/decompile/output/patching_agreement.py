"""Agreement under activation patching: does a head of the model play the part of its aggregates in the program?

Heads that share a statement are only patched together, and predictions at which the model's logits tie are left out.
Blends of two inputs' outputs test named operators, since on real inputs a lookup may do as well as the right operator.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from w2c.decompile.circuit.evidence import observe
from w2c.decompile.circuit.graph import group_heads
from w2c.decompile.circuit.predictions import decide, supervised_logits
from w2c.decompile.metrics import SwapCounts
from w2c.decompile.output.outcomes import near_ties
from w2c.models.small.batching import encode, groups
from w2c.models.small.network import Network
from w2c.runs.errors import UserError
from w2c.runs.seeds import stream
from w2c.sandbox import LoadedProgram
from w2c.tasks.tokens.base import Decision, Example

PAIRS = 200  # The most test sequences that are patched, each from one donor.
BLEND = 0.65  # The donor's share of a blended output. At a half, the two inputs' answers would tie.

# Appended to the program's text, so that only logits leave its process, and not every statement's values.
SWAPPER = """

def _with_swaps(base, donor, groups, share):
    values = program.trace(*donor)
    own = values if share == 1 else program.trace(*base)
    patches = [{name: share * values[name] + (1 - share) * own[name] for name in names} for names in groups]
    plain = run(*base)
    return [plain, *(program.trace(*base, patch=patch)["logits"] if patch else plain for patch in patches)]
"""


@dataclass(frozen=True)
class MeasuredSwaps:
    """The counts of each group of heads. `near_ties` counts predictions that other rounding could change."""

    counts: list[SwapCounts]
    near_ties: int


def measure_swaps(
    program: LoadedProgram,
    heads: Mapping[str, Sequence[str]],
    model: Network,
    test: Sequence[Example],
    rule: Decision,
    blended: Collection[str] | None = None,
) -> MeasuredSwaps:
    """Patch each group of heads between pairs of test sequences, in the model and in the program.

    Args:
        program: The program, with `SWAPPER` appended.
        heads: For each aggregate, the heads that it came from. A head that none names is patched too.
        model: The untouched model.
        test: The sequences from which the pairs are drawn, always the same ones.
        rule: How logits become predictions.
        blended: With this, only the heads of these aggregates are patched, with a blend of both inputs' outputs. On the
            values that real inputs give, a lookup table would do as well as the right operator. On a blend it does not.
    """
    known, joined = model.description.heads, group_heads(heads.values())
    if unknown := sorted(set(joined) - set(known)):
        raise UserError(f"The run names the head {unknown[0]}, which its model does not have.")
    together = list(dict.fromkeys(joined.get(head, frozenset({head})) for head in known))
    if blended is not None:
        together = [group for group in together if any(group.intersection(heads.get(name, ())) for name in blended)]
    aggregates = [[name for name, origins in heads.items() if group.intersection(origins)] for group in together]
    share, donor_of = 1 if blended is None else BLEND, _pairs(test) if together else {}
    changed, agreed, ties = [0] * len(together), [0] * len(together), 0
    for bases in groups(list(donor_of)):
        (batch,), donors = observe(model, bases, rule), [donor_of[base] for base in bases]
        donated = model.head_outputs(encode(donors, model.device))
        if blended is not None:
            donated = {head: own.lerp(donated[head], share) for head, own in model.head_outputs(batch.tokens).items()}
        results = program.map("_with_swaps", [(base.key, donor_of[base].key, aggregates, share) for base in bases])
        before, *after = (
            decide(
                np.concatenate(
                    [supervised_logits(*pair, batch.logits.shape[1]) for pair in zip(runs, bases, strict=True)]
                ),
                rule,
            )
            for runs in zip(*results, strict=True)
        )
        for index, group in enumerate(together):
            logits = model.logits(batch.tokens, batch.rows, {head: donated[head] for head in group})[batch.scored]
            its = (decide(one.cpu().numpy(), rule) for one in (batch.logits, logits))
            tied = near_ties(logits, rule) | near_ties(batch.logits, rule)  # Rounding decides these.
            rows = compress(zip(*its, before, after[index], strict=True), (~tied).tolist())
            alike = [new == ours for old, new, ours_old, ours in rows if old != new or ours_old != ours]
            changed[index] += len(alike)
            agreed[index] += sum(alike)
            ties += int((near_ties(logits / 2, rule) | near_ties(batch.logits / 2, rule)).sum())
    counts = [
        SwapCounts(heads=sorted(group), aggregates=names, changed=count, agreed=alike)
        for group, names, count, alike in zip(together, aggregates, changed, agreed, strict=True)
    ]
    return MeasuredSwaps(counts, ties)


def _pairs(test: Sequence[Example]) -> dict[Example, Example]:
    """Draw sequences, each with a donor: another of the same length, or else a slightly longer one that is cut."""
    rng, donors = stream(0, "swaps"), {}
    for base in (test[index] for index in rng.permutation(len(test))[:PAIRS]):
        size = len(base.input_ids)
        if others := [example for example in test if len(example.input_ids) >= size and example.key != base.key]:
            nearest = min(len(other.input_ids) for other in others)
            others = [other for other in others if len(other.input_ids) == nearest]
            donor = others[rng.integers(len(others))]
            donors[base] = replace(base, input_ids=donor.input_ids[:size], position_offset=donor.position_offset)
    return donors
