"""Fits each head group's rules to the model's attention on the rows that matter, by the stepwise search of `fit`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy import sparse

from w2c.circuitlib.relations import RELATIONS
from w2c.explain.circuit import GroupPath, HeadGroup
from w2c.explain.search.conditions import is_incidental
from w2c.explain.search.forward import CircuitPass
from w2c.explain.search.trial_data import TrialData
from w2c.explain.search.wiring import AllowedEdges
from w2c.fit.rules.fitting import RuleFit, Target, expected_gain
from w2c.fit.rules.pairs import FlatRows
from w2c.fit.rules.rules import FIRST_TOKEN, Condition, Rule, Term
from w2c.fit.rules.stepwise import search_rules

_ROWS = 1200  # How many attention rows are sampled for each group.
_MAX_RULES = 6  # The most rules that a head group is fitted with.
_MIN_GAIN = 0.004  # How much a rule must raise the IoU with the real attention.
_INCIDENTAL_MUST_LEAVE = 0.7  # Rules about the text's layout are taken only if they cut the error to this share.
_CROSS_ENTROPY = 0.5  # The weight of cross-entropy in the loss, beside the absolute error.
_MAX_CONDITIONS = 2  # The most conditions that one rule multiplies.
_KINDS_OF_KEY = ("key_is", "key_follows", "key_in", "latest", "back")
_NARROWINGS = ("key_is", "key_listed", "query_is", "query_in", "query_is_subject")
_PRIOR_CURVATURE = 2.0  # Discounts terms that only a few pairs support.


def fit_rules(
    groups: Mapping[int, HeadGroup],
    conditions: Sequence[Condition],
    train: TrialData,
    validation: TrialData,
    wiring: AllowedEdges,
    random: np.random.Generator,
) -> dict[int, HeadGroup]:
    """Return the head groups with rules. They are fitted in order, so that each may read the earlier ones."""
    sides = [[CircuitPass(batch) for batch in data.batches] for data in (train, validation)]
    fitted: dict[int, HeadGroup] = {}
    paths: list[GroupPath] = []
    for number, group in groups.items():
        offered = [*conditions, *wiring.relations(number, paths)]
        fit_to, choose_by = (_sample(side, group, offered, random) for side in sides)
        plain, free = (
            search_rules(_Shortlister(fit_to.pairs, own), fit_to, choose_by, _MAX_RULES, _MIN_GAIN)
            for own in ([term for term in offered if not is_incidental(term)], offered)
        )
        rules = free if _error(free, choose_by) < _INCIDENTAL_MUST_LEAVE * _error(plain, choose_by) else plain
        fitted[number] = group = replace(group, rules=tuple(rules))
        for forward in (*sides[0], *sides[1]):
            forward.add_fixed_group(number, group)
        paths += wiring.paths_from(number, sides[0])
    return fitted


def _error(rules: Sequence[Rule], target: Target) -> float:
    weights = np.array([rule.weight for rule in rules])
    return RuleFit(target, target.pairs.columns([rule.term for rule in rules]), weights).absolute_error


def may_join(term: Term, condition: Condition) -> bool:
    """Return whether `condition` may be the next factor of `term`, which is empty for a rule's first factor.

    A readable rule says where to look, and has at most one more factor, for a kind of key or query. A condition on the
    query alone cannot come first, since it would not change the softmax.
    """
    if not term:
        return condition.side != "query"
    if len(term) >= _MAX_CONDITIONS or condition in term or term[0].name == "log_distance":
        return False
    if term[0].name in _KINDS_OF_KEY and condition.name == "key_is":  # The pair would single out one word.
        return False
    narrows = RELATIONS[condition.name].narrowing if condition.name in RELATIONS else condition.name in _NARROWINGS
    return bool(narrows) and (condition.side == "query" or term != (FIRST_TOKEN,))


class _TrialRows(FlatRows):
    """Sampled attention rows, with the value of every condition on their query-key pairs."""

    def __init__(self, lengths: np.ndarray, conditions: Sequence[Condition], values: np.ndarray) -> None:
        super().__init__(lengths)
        self._values, self._index = values, {condition: at for at, condition in enumerate(conditions)}

    def factor(self, condition: Condition) -> np.ndarray:
        return np.asarray(self._values[self._index[condition]])


def _sample(
    forwards: Sequence[CircuitPass], group: HeadGroup, conditions: Sequence[Condition], random: np.random.Generator
) -> Target:
    """Sample rows of the group's real attention, each with a chance in proportion to how much it matters."""
    runs, parts, lengths = sum(forward.batch.size * forward.batch.runs for forward in forwards), [], []
    for forward in forwards:
        batch = forward.batch
        chances = batch.fitted_rows(group.heads).double().numpy()[:, None].repeat(batch.runs, axis=1)
        count = -(-_ROWS * batch.size * batch.runs // runs)
        drawn = random.choice(chances.size, count, p=chances.ravel() / chances.sum())
        index = tuple(map(torch.from_numpy, np.unravel_index(drawn, chances.shape)))
        shape = (batch.size, batch.runs, batch.width, batch.width)
        visible = batch.visible.expand(shape)[index]
        values = [
            batch.real_attention(group.heads)[index],
            *(forward.rows(condition, index) for condition in conditions),
        ]
        parts.append(torch.stack(values)[:, visible].numpy())
        lengths.append(visible.sum(dim=1).numpy())
    joined = np.concatenate(parts, axis=1)
    return Target(_TrialRows(np.concatenate(lengths), conditions, joined[1:]), joined[0], _CROSS_ENTROPY)


class _Shortlister:
    """Proposes terms: each condition alone, and as a second factor of the rules so far and of the best conditions."""

    def __init__(self, rows: FlatRows, conditions: Sequence[Condition]) -> None:
        self._rows, self._conditions = rows, conditions
        self._values = np.stack([rows.factor(condition) for condition in conditions], axis=1)
        self._squares = self._values**2

    def shortlist(self, fit: RuleFit, terms: Sequence[Term], count: int) -> list[Term]:
        gains = self._gains(fit, ())
        singles = sorted(gains, key=gains.__getitem__, reverse=True)[: count // 2]
        for base in dict.fromkeys([*terms, *singles[:3]]):
            narrowed = self._gains(fit, base) if len(base) < _MAX_CONDITIONS else {}
            gains |= {term: narrowed[term] for term in sorted(narrowed, key=narrowed.__getitem__, reverse=True)[:3]}
        known = set(map(frozenset, terms))
        best = sorted((term for term in gains if frozenset(term) not in known), key=gains.__getitem__, reverse=True)
        return [(FIRST_TOKEN,), *singles, *best[:count]]

    def _gains(self, fit: RuleFit, base: Term) -> dict[Term, float]:
        """Return the estimated fall in the loss from adding `base` times each condition, by one Newton step."""
        rows, column = self._rows, self._rows.column(base)
        weighted = column * fit.predicted
        by_row = sparse.csr_array((weighted, np.arange(rows.size), np.append(rows.starts, rows.size)))
        means = by_row @ self._values
        variance = (weighted * column) @ self._squares - (means**2).sum(axis=0)
        if base:  # The base's own weight absorbs whatever the narrowed term has in common with it.
            own = rows.row_sums(weighted)
            shared = (weighted * column) @ self._values - own @ means
            variance -= shared**2 / (weighted @ column - own @ own + _PRIOR_CURVATURE)
        gains = expected_gain(
            (column * fit.pull) @ self._values, fit.target.stiffness * variance.clip(0) + _PRIOR_CURVATURE
        )
        return {
            (*base, condition): gain
            for condition, gain in zip(self._conditions, gains.tolist(), strict=True)
            if may_join(base, condition)
        }
