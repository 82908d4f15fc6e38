"""The objective of `tune=true`: the KL divergence that attention replacement causes, as a function of rule weights."""

import math
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch

from w2c.fit.rules.rules import Condition, Rule, Term
from w2c.headlib import Text
from w2c.heads.evidence import Evidence, Ids
from w2c.models.patching import Patch
from w2c.models.pretrained.batches import padded
from w2c.models.sites import Head

Documents = tuple[Ids, ...]  # The documents of one step.

_LIKELY_TOKENS = 4096  # A step's KL covers only this many tokens. All would take 40% of its time in GPT-2.
_LEAST_KL = 1e-4  # Added before the logarithm, so that rounding is not taken for a signal.


class Gradients(NamedTuple):
    """Gradients of log KL(original || replaced) with respect to the rule weights and each head's gate."""

    of_weights: np.ndarray  # (weights,)
    harm: np.ndarray  # (heads,): how much replacing each matters, as its gates' summed squared gradients.


class TuningObjective:
    """A model whose `heads` are replaced by rules. `weights` holds the weights of all rules, head after head."""

    def __init__(self, evidence: Evidence, rules: Mapping[Head, Sequence[Rule]]) -> None:
        self._evidence, self._model, self.heads = evidence, evidence.model, list(rules)
        self._terms = [(head, rule.term) for head, head_rules in rules.items() for rule in head_rules]
        self.weights = np.array([rule.weight for head_rules in rules.values() for rule in head_rules])
        self._original = cache(self._read_original)

    def kl(self, weights: np.ndarray, batch: Documents) -> float:
        """Return the KL from the original predictions to those with all heads replaced, in nats per token."""
        scores = self._scores(weights, batch, self._conditions(batch), self.heads)
        return float(self._kl(batch, self._replacing(scores, {}), among=None))

    def gradients(self, weights: np.ndarray, batch: Documents, heads: Sequence[Head]) -> Gradients:
        """Return the gradients with `heads` replaced, with the KL taken over these documents' likeliest tokens.

        Autograd stops at the scores. The terms' values are computed twice, since they would not all fit in memory.
        """
        conditions, (_, likely) = self._conditions(batch), self._original(batch)
        scores = self._scores(weights, batch, conditions, heads)
        gates = {head: torch.zeros_like(values[..., :1]) for head, values in scores.items()}
        with torch.enable_grad():
            leaves = [leaf.requires_grad_() for leaf in (*scores.values(), *gates.values())]
            loss = (self._kl(batch, self._replacing(scores, gates), likely) + _LEAST_KL).log()
            found = [gradient.cpu().numpy() for gradient in torch.autograd.grad(loss, leaves)]
        by_head = dict(zip(heads, found, strict=False))
        of_weights = [_dot(by_head[head], conditions, term) if head in by_head else 0 for head, term in self._terms]
        return Gradients(
            np.array(of_weights), np.array([np.square(gradient).sum() for gradient in found[len(heads) :]])
        )

    def _read_original(self, batch: Documents) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the original model's last hidden states, and its likeliest tokens."""
        states = self._states(batch, {})
        totals = self._model.log_probabilities(states).exp_().sum(dim=0)
        return states, totals.topk(min(_LIKELY_TOKENS, len(totals))).indices

    def _conditions(self, batch: Documents) -> dict[Condition, np.ndarray]:
        """Return each condition's values on the padded batch, in a shape that broadcasts to (documents, n, n)."""
        texts, size = [Text(self._evidence.tokens(ids)) for ids in batch], max(map(len, batch))
        values = {}
        for condition in {condition for _, term in self._terms for condition in term}:
            parts = [condition.evaluate(text) for text in texts]
            shape = [size if side > 1 else 1 for side in parts[0].shape]
            values[condition] = np.zeros((len(batch), *shape), np.float32)
            for target, part in zip(values[condition], parts, strict=True):
                target[: part.shape[0], : part.shape[1]] = part
        return values

    def _scores(
        self, weights: np.ndarray, batch: Documents, conditions: Mapping[Condition, np.ndarray], heads: Sequence[Head]
    ) -> dict[Head, torch.Tensor]:
        """Return the attention scores (documents, n, n) that the rules of each of `heads` give under `weights`."""
        size = max(map(len, batch))
        scores = {head: np.zeros((len(batch), size, size), np.float32) for head in heads}
        for weight, (head, term) in zip(weights.tolist(), self._terms, strict=True):
            if head in scores:
                scores[head] += math.prod(sorted((conditions[part] for part in term), key=np.size), start=weight)
        return {head: torch.from_numpy(values).to(self._model.device) for head, values in scores.items()}

    def _kl(self, batch: Documents, patch: Patch, among: torch.Tensor | None) -> torch.Tensor:
        """Return the mean KL(original || patched) at a position, over the tokens `among` or else all of them."""
        sides = (self._original(batch)[0], self._states(batch, patch))
        original, replaced = (self._model.log_probabilities(states, among) for states in sides)
        return torch.kl_div(replaced, original, log_target=True).sum() / len(original)

    def _states(self, batch: Documents, patch: Patch) -> torch.Tensor:
        """Return the last hidden states at every token, or at the last of each prompt."""
        rows = zip(self._model.run(padded(batch, causal=True), patch).output, map(len, batch), strict=True)
        return torch.cat([row[size - 1 if self._evidence.importance else 0 : size] for row, size in rows])

    def _replacing(self, scores: Mapping[Head, torch.Tensor], gates: Mapping[Head, torch.Tensor]) -> Patch:
        """Return the patch that gives each head the softmax of its scores.

        A gate moves a row along the line from the head's own attention to the rules'. It stays 0: its gradient is used.
        """

        @cache
        def mask(size: int, window: int | None) -> torch.Tensor:
            visible = torch.ones((size, size), dtype=torch.bool, device=self._model.device).tril()
            return torch.where(visible.triu(1 - (window or size)), 0, -math.inf)

        def edit(head: Head, own: torch.Tensor) -> torch.Tensor:
            rows = (scores[head] + mask(own.shape[-1], self._model.windows[head.layer])).softmax(dim=-1)
            return rows.addcmul(gates[head], (rows - own).detach()) if gates else rows

        return {head.attention: partial(edit, head) for head in scores}


def _dot(gradient: np.ndarray, conditions: Mapping[Condition, np.ndarray], term: Term) -> float:
    """Return the sum of `gradient` times the term's values."""
    return float(math.prod((conditions[part] for part in term), start=gradient).sum())
