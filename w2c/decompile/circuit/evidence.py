"""Batches of inputs with the model's logits on them, which are all that extraction sees of a task."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from w2c.models.small.batching import TokenBatch, encode, groups, padded
from w2c.models.small.network import Network
from w2c.tasks.tokens.base import VALUE_TOLERANCE, Decision, Example

PROBE_BATCHES = 5  # This many batches cover the lengths, and are few enough to rank hundreds of cuts on.
CHECK_SHARE = 3  # Single steps are decided on every third validation batch, so that the rest can correct them.
PATCHED_HEADS = 4  # Each batch patches this many heads in rotation, so that more heads cost no more.
SURE = 25.0  # A logit whose probability is 1 in single precision.
VALUE_NOISE = 10 * VALUE_TOLERANCE  # A real output counts as the mean of a normal distribution of this width.
CLEAR_GAP, CLEAR_SHARE = 1e-6, 2e-5  # A clear decision wins by this much, plus this share of its logit.


@dataclass(frozen=True, eq=False)
class ObservedBatch:
    """B right-padded sequences of up to T tokens and S supervised positions each, with the model's V logits.

    N is the number of supervised positions in the whole batch.
    """

    ids: Tensor  # (B, T)
    positions: Tensor  # (B, T)
    real: Tensor  # (B, T), false on padding
    rows: Tensor  # (B, S), the supervised positions
    scored: Tensor  # (B, S), false on padding
    logits: Tensor  # (N, V), the model's logits where `scored` is true
    rule: Decision
    # Round coefficients make exact ties and zeros, which single precision settles differently from an emitted program.
    # A strict batch counts only clear decisions, and its attention weights never underflow to 0.
    strict: bool = False
    patching: "PatchedModel | None" = None  # Runs the model with activation patching, if the search uses that.
    patched: frozenset[str] = frozenset()  # The heads that were patched when `logits` were computed.

    def with_patched(self, heads: frozenset[str]) -> "ObservedBatch":
        """Return the batch with the model's logits when these heads are patched with their outputs on `donors`."""
        assert self.patching is not None
        if heads not in self._with_patched:
            batch = replace(self, logits=self.patching.logits(heads), patching=None, patched=heads)
            self._with_patched[heads] = batch.decisions_only() if self.strict else batch
        return self._with_patched[heads]

    @cached_property
    def _with_patched(self) -> dict[frozenset[str], "ObservedBatch"]:
        return {}

    @cached_property
    def donors(self) -> "ObservedBatch":
        """The sequences to patch from: for each sequence, another in the batch of the same or next greater length."""
        lengths = self.real.sum(1).tolist()
        order = []
        for row, length in enumerate(lengths):
            others = [other for other in (*range(row + 1, len(lengths)), *range(row)) if lengths[other] >= length]
            order.append(min(others, key=lengths.__getitem__, default=row))
        return replace(self, ids=self.ids[order], positions=self.positions[order], real=self.real[order], patching=None)

    @cached_property
    def halves(self) -> list["ObservedBatch"]:
        """The even and the odd sequences. A batch with patching stays whole, since it holds its own donors."""
        if self.patching is not None or len(self.ids) < 2:
            return [self]
        parity, by_sequence = self.scored.nonzero()[:, 0] % 2, ("ids", "positions", "real", "rows", "scored")
        return [
            replace(
                self,
                logits=self.logits[parity == first],
                **{name: getattr(self, name)[first::2].contiguous() for name in by_sequence},
            )
            for first in (0, 1)
        ]

    def decisions_only(self) -> "ObservedBatch":
        """Return the batch as if the model were certain of each prediction, to judge programs sharper than it is."""
        if self.rule == "real":
            return self
        return replace(self, logits=torch.where(self.decisions, SURE, -SURE), strict=True)

    def predict(self, logits: Tensor) -> Tensor:
        """Return the predictions for `logits` (N, V): ids (N, 1), flags (N, V) or the real values themselves."""
        if self.rule == "real":
            return logits
        return logits.max(-1, keepdim=True).indices if self.rule == "argmax" else logits > 0

    @cached_property
    def predictions(self) -> Tensor:
        """The model's predictions, as `predict` gives them."""
        return self.predict(self.logits)

    @property
    def tokens(self) -> TokenBatch:
        return TokenBatch(self.ids, self.positions, self.real)

    def at_rows(self, values: Tensor) -> Tensor:
        """Keep only the supervised positions: (B, T, width) becomes (B, S, width)."""
        return values.flatten(0, 1).index_select(0, self._flat_rows).unflatten(0, self.rows.shape)

    def where_scored(self, values: Tensor) -> Tensor:
        """Drop the padding: (B, S, width) becomes (N, width)."""
        return values.expand(*self.rows.shape, -1).flatten(0, 1).index_select(0, self._flat_scored)

    # The gradient of `index_select` is several times faster than that of indexing by pairs or by a mask.
    @cached_property
    def _flat_rows(self) -> Tensor:
        return (self.rows + self.ids.shape[1] * torch.arange(len(self.ids), device=self.ids.device)[:, None]).flatten()

    @cached_property
    def _flat_scored(self) -> Tensor:
        return self.scored.flatten().nonzero()[:, 0]

    def divergence(self, logits: Tensor) -> Tensor:
        """Return KL(model || `logits`) at each supervised position, with shape (N,)."""
        if self.rule == "real":
            return ((logits - self.logits) / (VALUE_NOISE * (1 + self.logits.abs()))).square().sum(-1) / 2
        return self._cross_entropy(logits) - self._entropy

    def _cross_entropy(self, logits: Tensor) -> Tensor:
        if self.rule == "argmax":
            return -(self._probabilities * logits.log_softmax(-1)).sum(-1)
        return F.binary_cross_entropy_with_logits(logits, self._probabilities, reduction="none").sum(-1)

    @cached_property
    def _probabilities(self) -> Tensor:
        return self.logits.softmax(-1) if self.rule == "argmax" else self.logits.sigmoid()

    @cached_property
    def _entropy(self) -> Tensor:
        return self._cross_entropy(self.logits)

    @cached_property
    def decisions(self) -> Tensor:
        """Flags (N, V) that are true for the outputs that the model predicts. Each real output counts."""
        if self.rule == "real":
            return torch.ones_like(self.logits, dtype=torch.bool)
        if self.rule == "multilabel":
            return self.logits > 0
        return F.one_hot(self.logits.argmax(-1), self.logits.shape[1]).bool()

    def matches(self, logits: Tensor) -> int:
        """Count the sequences on which `logits` predict as the model does at every supervised position."""
        wrong = torch.zeros_like(self.scored)
        differs = differ(self.predict(logits), self.predictions)
        wrong[self.scored] = differs | self._unclear(logits) if self.strict else differs
        return int((~wrong.any(-1)).sum())

    def _unclear(self, logits: Tensor) -> Tensor:
        if self.rule == "multilabel":
            return ((logits > 0) & (logits <= CLEAR_GAP)).any(-1)
        top = logits.amax(-1, keepdim=True)
        return (logits >= top - CLEAR_GAP - CLEAR_SHARE * top.abs()).sum(-1) > 1


def differ(first: Tensor, second: Tensor) -> Tensor:
    """Return whether two results of `ObservedBatch.predict` differ at each supervised position."""
    if first.is_floating_point():
        return ~((first - second).abs() <= VALUE_TOLERANCE * (1 + (first + second).abs() / 2)).all(-1)
    return (first != second).any(-1)


class PatchedModel:
    """Runs the model on one batch with activation patching, on demand. `heads` are those assigned to the batch."""

    def __init__(self, model: Network, batch: ObservedBatch, heads: Sequence[str]) -> None:
        self._model, self._batch, self.heads = model, batch, heads
        self._logits: dict[frozenset[str], Tensor] = {}

    def logits(self, heads: frozenset[str]) -> Tensor:
        """Return the logits (N, V) when these heads are patched with their outputs on the batch's donors."""
        if heads not in self._logits:
            patch = {head: self._donated[head] for head in heads}
            self._logits[heads] = self._model.logits(self._batch.tokens, self._batch.rows, patch)[self._batch.scored]
        return self._logits[heads]

    @cached_property
    def attention(self) -> dict[str, Tensor]:
        """Each head's attention at the supervised positions, (B, S, T), without any patch."""
        return {head: self._batch.at_rows(rows) for head, rows in self._model.attention(self._batch.tokens).items()}

    @cached_property
    def _donated(self) -> dict[str, Tensor]:
        return self._model.head_outputs(self._batch.donors.tokens)


@dataclass(frozen=True)
class Observations:
    """The model's logits in batches. Circuits are trained on `fit`, and judged on `validation`."""

    fit: list[ObservedBatch]
    validation: list[ObservedBatch]

    def decisions_only(self) -> "Observations":
        """Return the observations as if the model were certain of each prediction."""
        return Observations(*([batch.decisions_only() for batch in split] for split in (self.fit, self.validation)))

    def with_patching(self, model: Network) -> "Observations":
        """Return the observations with the model's logits under activation patching added."""
        heads = list(model.description.heads)
        turns = -(-len(heads) // PATCHED_HEADS)

        def patchable(batches: list[ObservedBatch]) -> list[ObservedBatch]:
            # The rotation must reach every head within the validation batches that `check` takes.
            return [
                replace(batch, patching=PatchedModel(model, batch, heads[index // CHECK_SHARE % turns :: turns]))
                for index, batch in enumerate(batches)
            ]

        return Observations(patchable(self.fit), patchable(self.validation))

    @property
    def probe(self) -> list[ObservedBatch]:
        """A few training batches that span the lengths, on which many candidates can be ranked quickly."""
        step = max(1, len(self.fit) // PROBE_BATCHES)
        return self.fit[step // 2 :: step][:PROBE_BATCHES]

    @property
    def half_of_validation(self) -> list[ObservedBatch]:
        """The batches of `check`, and half as many again that decide no single step."""
        return [*self.check, *(self.validation[2 :: 2 * CHECK_SHARE] if self.check is not self.validation else ())]

    @property
    def check(self) -> list[ObservedBatch]:
        """The part of `validation` that decides single steps."""
        return self.validation[1::CHECK_SHARE] if len(self.validation) >= 4 * CHECK_SHARE else self.validation


@torch.no_grad()
def observe(model: Network, examples: Sequence[Example], rule: Decision) -> list[ObservedBatch]:
    """Run the model on the examples in batches, shortest first, without reading their targets."""
    batches, device = [], model.device
    for group in groups(examples):
        tokens = encode(group, device)
        rows, scored = padded([[at for at, flag in enumerate(example.supervised) if flag] for example in group], device)
        batches.append(ObservedBatch(*tokens, rows, scored, model.logits(tokens, rows)[scored], rule))
    return batches
