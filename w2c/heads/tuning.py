"""`tune=true`: gradient descent on the rules' weights, so that the model with its heads replaced predicts as before.

The search makes each program resemble its head. But an error matters only by what it does to the prediction, and that
depends on the values that the head reads and on the errors of the other programs.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch

from w2c.headlib import Text
from w2c.heads.evidence import Evidence, Ids, Synthesis
from w2c.heads.search.printing import from_source, to_source
from w2c.lm.batches import padded
from w2c.lm.journal import Journal
from w2c.lm.names import Head
from w2c.rulefit.rules import Condition, Rule, Term
from w2c.runs.progress import track
from w2c.runs.seeds import stream

_LEARNING_RATE = 0.05  # Of Adam, on a multiplier for each weight. It falls to 0 along a half cosine.
_MOMENTUM, _SQUARES_MOMENTUM = 0.8, 0.98  # Shorter memories than usual, as there are few steps.
_TOKENS_PER_STEP = 256
_LONG_EVERY = 3  # Steps.
_SAVE_EVERY = 5
_CHOOSING_STEPS = 2  # As many steps' worth of the choosing documents decide whether the tuned weights are kept.


def tune_programs(evidence: Evidence, synthesis: Synthesis, steps: int, seed: int, journal: Journal) -> Synthesis:
    """The search's programs with tuned weights, unless those fail to lower the KL on choosing documents."""
    rules = {head: found for head, code in synthesis.programs.items() if (found := from_source(code))}
    if not rules:
        return synthesis
    swaps = _RuleSwaps(evidence, rules)
    tuned = swaps.weights * _descend(swaps, evidence, steps, seed, journal)
    tuned = np.where(np.abs(tuned) >= 1, tuned.round(1), tuned.round(2))
    groups = _groups(evidence.choosing)[:_CHOOSING_STEPS]
    before, after = (float(np.mean([swaps.kl(at, group) for group in groups])) for at in (swaps.weights, tuned))
    figures = {"steps": steps, "choosing_kl_before": before, "choosing_kl_after": after, "kept": after < before}
    weights, programs = iter(tuned.tolist()), dict(synthesis.programs)
    if after < before:
        for head, own in rules.items():
            changed = [Rule(next(weights), rule.term) for rule in own]
            programs[head] = to_source([rule for rule in changed if rule.weight], causal=True)
    return replace(synthesis, programs=programs, figures={**synthesis.figures, "tuning": figures})


def _descend(swaps: "_RuleSwaps", evidence: Evidence, steps: int, seed: int, journal: Journal) -> np.ndarray:
    """A multiplier for each weight. Steps replace all heads and a random half in turn, so that both work afterwards."""
    short = _groups([ids for ids in evidence.fitting if len(ids) <= evidence.max_tokens])
    long = _groups([ids for ids in evidence.fitting if len(ids) > evidence.max_tokens]) or short
    saved = journal.get("tuning") or {"step": 0, "state": np.outer([1, 0, 0], np.ones(len(swaps.weights)))}
    multipliers, mean, squares = np.array(saved["state"], np.float64)
    with track("Tuning the weights", steps - saved["step"]) as progress:
        for step in range(saved["step"], steps):
            longs, phase = divmod(step, _LONG_EVERY)
            group = long[longs % len(long)] if phase == _LONG_EVERY - 1 else short[(step - longs) % len(short)]
            drawn = stream(seed, f"tuning {step}").permutation(len(swaps.heads))[: (len(swaps.heads) + 1) // 2]
            heads = [swaps.heads[slot] for slot in sorted(drawn)] if step % 2 else swaps.heads
            gradient = swaps.weights * swaps.gradient(swaps.weights * multipliers, group, heads)
            mean += (1 - _MOMENTUM) * (gradient - mean)
            squares += (1 - _SQUARES_MOMENTUM) * (gradient**2 - squares)
            size = np.sqrt(squares / (1 - _SQUARES_MOMENTUM ** (step + 1))) + 1e-9
            rate = _LEARNING_RATE * (1 + math.cos(math.pi * step / steps)) / 2
            multipliers -= rate * mean / (1 - _MOMENTUM ** (step + 1)) / size
            if (step + 1) % _SAVE_EVERY == 0:
                journal.put("tuning", {"step": step + 1, "state": [multipliers, mean, squares]})
            progress.advance()
    return np.asarray(multipliers)


def _groups(sequences: Sequence[Ids]) -> list[tuple[Ids, ...]]:
    """The sequences in order, in groups of about one step's tokens."""
    count = max(1, _TOKENS_PER_STEP // max(map(len, sequences), default=1))
    return [tuple(sequences[start : start + count]) for start in range(0, len(sequences), count)]


class _RuleSwaps:
    """The model with rules in the place of heads, as a function of one vector that has the weights of all the rules."""

    def __init__(self, evidence: Evidence, rules: Mapping[Head, Sequence[Rule]]) -> None:
        self._evidence, self._model, self.heads = evidence, evidence.model, list(rules)
        self._terms = [(head, rule.term) for head, own in rules.items() for rule in own]
        self.weights = np.array([rule.weight for own in rules.values() for rule in own])
        self._original_states = cache(lambda group: self._states(group, {}))

    def kl(self, weights: np.ndarray, group: tuple[Ids, ...]) -> float:
        """From the original model's predictions to those with all heads replaced, in nats a token."""
        return float(self._kl(group, self._scores(weights, group, self._conditions(group), self.heads)))

    def gradient(self, weights: np.ndarray, group: tuple[Ids, ...], heads: Sequence[Head]) -> np.ndarray:
        """Of that KL in the weights, with `heads` replaced.

        Torch follows it back to the scores only. The terms' values are made twice, since all would not fit in memory.
        """
        conditions = self._conditions(group)
        scores = self._scores(weights, group, conditions, heads)
        with torch.enable_grad():
            leaves = [values.requires_grad_() for values in scores.values()]
            found = torch.autograd.grad(self._kl(group, scores), leaves)
        slopes = {head: slope.cpu().numpy() for head, slope in zip(scores, found, strict=True)}
        return np.array(
            [(slopes[head] * _product(conditions, term)).sum() if head in slopes else 0 for head, term in self._terms]
        )

    def _conditions(self, group: tuple[Ids, ...]) -> dict[Condition, np.ndarray]:
        """Each condition's values on the padded group, in a shape that broadcasts to (documents, n, n)."""
        texts, size = [Text(self._evidence.tokens(ids)) for ids in group], max(map(len, group))
        values = {}
        for condition in {condition for _, term in self._terms for condition in term}:
            parts = [condition.evaluate(text) for text in texts]
            values[condition] = np.zeros(
                (len(group), *(size if side > 1 else 1 for side in parts[0].shape)), np.float32
            )
            for target, part in zip(values[condition], parts, strict=True):
                target[: part.shape[0], : part.shape[1]] = part
        return values

    def _scores(
        self,
        weights: np.ndarray,
        group: tuple[Ids, ...],
        conditions: Mapping[Condition, np.ndarray],
        heads: Sequence[Head],
    ) -> dict[Head, torch.Tensor]:
        size = max(map(len, group))
        scores = {head: np.zeros((len(group), size, size), np.float32) for head in heads}
        for weight, (head, term) in zip(weights.tolist(), self._terms, strict=True):
            if head in scores:
                scores[head] += weight * _product(conditions, term)
        return {head: torch.from_numpy(values).to(self._model.device) for head, values in scores.items()}

    def _kl(self, group: tuple[Ids, ...], scores: Mapping[Head, torch.Tensor]) -> torch.Tensor:
        original, swapped = map(
            self._model.log_probabilities, (self._original_states(group), self._states(group, scores))
        )
        return torch.kl_div(swapped, original, log_target=True).sum() / len(original)

    def _states(self, group: tuple[Ids, ...], scores: Mapping[Head, torch.Tensor]) -> torch.Tensor:
        """The last hidden states at every token, or at the last of each prompt."""
        hidden = self._model.hidden(padded(group, causal=True), partial(self._swap, scores))
        last_only = bool(self._evidence.importance)
        return torch.cat(
            [row[len(ids) - 1 if last_only else 0 : len(ids)] for row, ids in zip(hidden, group, strict=True)]
        )

    def _swap(self, scores: Mapping[Head, torch.Tensor], layer: int, weights: torch.Tensor) -> torch.Tensor:
        if not (heads := [head for head in scores if head.layer == layer]):
            return weights
        visible = torch.ones_like(weights[0, 0], dtype=torch.bool).tril()
        visible = visible.triu(1 - (self._model.windows[layer] or len(visible)))
        stand_ins = (
            torch.stack([scores[head] for head in heads], dim=1).masked_fill(~visible, -math.inf).softmax(dim=-1)
        )
        return weights.index_copy(1, torch.tensor([head.number for head in heads], device=weights.device), stand_ins)


def _product(conditions: Mapping[Condition, np.ndarray], term: Term) -> np.ndarray:
    return np.asarray(math.prod((conditions[condition] for condition in term[1:]), start=conditions[term[0]]))
