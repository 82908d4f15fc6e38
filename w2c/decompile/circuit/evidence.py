"""Inputs with the model's answers to them, which are all that extraction sees of a task."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from w2c.decompile.model.batching import encode, groups, padded
from w2c.decompile.model.network import hidden_states
from w2c.tasks.tokens.base import Decision, Example

PROBE_BATCHES = 5  # Enough to cover the lengths, and few enough to rank hundreds of cuts.
CHECK_SHARE = 3  # Single steps are decided on every third validation batch, so the rest can still correct them.
SURE = 25.0  # A logit whose probability is 1 in single precision.
CLEAR_GAP, CLEAR_SHARE = 1e-6, 2e-5  # A clear decision wins by this much, plus this share of its logit.


@dataclass(frozen=True, eq=False)
class ObservedBatch:
    """B sequences of up to T tokens, padded on the right, with up to S supervised positions each."""

    ids: Tensor  # B × T
    positions: Tensor  # B × T
    real: Tensor  # B × T, false on padding
    rows: Tensor  # B × S, the supervised positions
    scored: Tensor  # B × S, false on padding
    logits: Tensor  # N × V, the model's, where `scored`
    rule: Decision
    # Round coefficients make exact ties and zeros, which single precision settles differently from an emitted program.
    # A strict batch counts only clear decisions, and its attention weights never underflow to 0.
    strict: bool = False

    def at_rows(self, values: Tensor) -> Tensor:
        """B × T × width values at the supervised positions only: B × S × width."""
        return values[torch.arange(len(self.ids), device=self.ids.device)[:, None], self.rows]

    def divergence(self, logits: Tensor) -> Tensor:
        """KL from the model's prediction, at each supervised position."""
        if self.rule == "argmax":
            target = self.logits.log_softmax(-1)
            return (target.exp() * (target - logits.log_softmax(-1))).sum(-1)
        target = self.logits.sigmoid()
        entropy = F.binary_cross_entropy_with_logits(self.logits, target, reduction="none")
        return (F.binary_cross_entropy_with_logits(logits, target, reduction="none") - entropy).sum(-1)

    @property
    def decisions(self) -> Tensor:
        """N × V, true for what the model predicts."""
        if self.rule == "multilabel":
            return self.logits > 0
        return F.one_hot(self.logits.argmax(-1), self.logits.shape[1]).bool()

    def matches(self, logits: Tensor) -> int:
        """On how many sequences `logits` decide as the model does, at every supervised position."""
        wrong = torch.zeros_like(self.scored)
        if self.rule == "argmax":
            differs = logits.argmax(-1) != self.logits.argmax(-1)
        else:
            differs = ((logits > 0) != (self.logits > 0)).any(-1)
        wrong[self.scored] = differs | self._unclear(logits) if self.strict else differs
        return int((~wrong.any(-1)).sum())

    def _unclear(self, logits: Tensor) -> Tensor:
        if self.rule == "multilabel":
            return ((logits > 0) & (logits <= CLEAR_GAP)).any(-1)
        top = logits.amax(-1, keepdim=True)
        return (logits >= top - CLEAR_GAP - CLEAR_SHARE * top.abs()).sum(-1) > 1


@dataclass(frozen=True)
class Observations:
    """The model's answers, in batches. Numbers are fitted on `fit`, and circuits are judged on `validation`."""

    fit: list[ObservedBatch]
    validation: list[ObservedBatch]

    def decisions_only(self) -> "Observations":
        """The same with a model that is sure of each of its decisions, for programs that are sharper than it is."""

        def sure(batches: list[ObservedBatch]) -> list[ObservedBatch]:
            return [replace(one, logits=torch.where(one.decisions, SURE, -SURE), strict=True) for one in batches]

        return Observations(sure(self.fit), sure(self.validation))

    @property
    def probe(self) -> list[ObservedBatch]:
        """A few batches of every length, to rank many candidates on."""
        step = max(1, len(self.fit) // PROBE_BATCHES)
        return self.fit[step // 2 :: step][:PROBE_BATCHES]

    @property
    def check(self) -> list[ObservedBatch]:
        """The part of `validation` that decides single steps."""
        return self.validation[1::CHECK_SHARE] if len(self.validation) >= 4 * CHECK_SHARE else self.validation


@torch.no_grad()
def observe(model: Any, examples: Sequence[Example], rule: Decision) -> list[ObservedBatch]:
    """Run the model on the examples, shortest first. Their targets are not read."""
    batches, device = [], model.device
    for group in groups(examples):
        ids, positions, real = encode(group, device)
        rows, scored = padded([[at for at, flag in enumerate(one.supervised) if flag] for one in group], device)
        hidden = hidden_states(model, ids, positions)
        logits = model.lm_head(hidden[torch.arange(len(group), device=device)[:, None], rows][scored])
        batches.append(ObservedBatch(ids, positions, real, rows, scored, logits, rule))
    return batches
