"""Stepwise selection of one head's rules: add the best terms, drop the weakest, and pick the size on validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from w2c.fit.rules.fitting import RuleFit, Target, expected_gain, improve
from w2c.fit.rules.rules import Rule, Term

_SHORTLIST = 14  # The number of screened terms that each round judges jointly with the current ones.
_SPARE_ROUNDS = 3  # These extra rounds make up for the terms that are pruned on the way.
_ADDED_PER_ROUND = 2  # The most terms that join before the weakest are dropped.
_REMOVALS_TRIED = 3  # The real loss decides among this many terms that seem weakest.
_CONDITION_DISCOUNT = 0.85  # Between terms that gain about the same, the simpler wins.


class Shortlister(Protocol):
    """Proposes the terms that the stepwise search tries next."""

    def shortlist(self, fit: RuleFit, terms: Sequence[Term], count: int) -> list[Term]:
        """Return about `count` terms that are worth adding to `terms`, whose current fit is `fit`."""


@dataclass(frozen=True)
class _RuleSet:
    terms: Sequence[Term]
    fit: RuleFit

    @cached_property
    def curvature(self) -> np.ndarray:
        return self.fit.curvature(self.fit.columns)

    def rules(self) -> list[Rule]:
        rounded = (round(weight, 1 if abs(weight) >= 1 else 2) for weight in self.fit.weights.tolist())
        rules = [Rule(weight, term) for weight, term in zip(rounded, self.terms, strict=True) if weight]
        return sorted(rules, key=lambda rule: (len(rule.term), -abs(rule.weight)))


def search_rules(screen: Shortlister, train: Target, validation: Target, max_rules: int, min_gain: float) -> list[Rule]:
    """Return at most `max_rules` rules fitted to `train`, each worth about `min_gain` of IoU on `validation`."""
    price = min_gain * train.pairs.rows
    model = _RuleSet([], RuleFit(train, train.pairs.columns([]), np.zeros(0)))
    for _ in range(max_rules // _ADDED_PER_ROUND + _SPARE_ROUNDS):
        grown = _grow(screen, model)
        gained = model.fit.loss - grown.fit.loss
        if gained < price / 2:
            break
        # An early, rough rule often becomes redundant once better ones are in.
        model = _prune(grown, max(gained / 4, price / 2), max_rules)
    best, best_score = model, -np.inf
    while True:
        score = _iou(model.rules(), validation) - min_gain * len(model.terms)
        if score >= best_score:
            best, best_score = model, score
        if score < best_score - min_gain or not model.terms:
            return _refit(_prune(_simplify(best, price), price, max_rules), 8).rules()
        model = _drop_weakest(model)


def _iou(rules: Sequence[Rule], target: Target) -> float:
    columns = target.pairs.columns([rule.term for rule in rules])
    missed = RuleFit(target, columns, np.array([rule.weight for rule in rules])).absolute_error / 2
    return (target.pairs.rows - missed) / (target.pairs.rows + missed)


def _grow(screen: Shortlister, model: _RuleSet) -> _RuleSet:
    """Add the shortlisted terms that gain most once the weights of all the others may adjust."""
    fit, size = model.fit, len(model.terms)
    terms = list(dict.fromkeys([*model.terms, *screen.shortlist(fit, model.terms, _SHORTLIST)]))
    columns = np.vstack([fit.columns, fit.target.pairs.columns(terms[size:])])
    curvature = fit.curvature(columns)
    descent = np.concatenate([fit.descent, columns[size:] @ fit.pull])
    discount = _CONDITION_DISCOUNT ** np.array([sum(1 + part.is_word_list for part in term) for term in terms])
    kept = list(range(size))
    for _ in range(_ADDED_PER_ROUND if size else 1):
        overlap = np.linalg.solve(curvature[np.ix_(kept, kept)], curvature[kept])
        own_curvature = curvature.diagonal() - (overlap * curvature[kept]).sum(axis=0)
        gains = discount * expected_gain(descent - descent[kept] @ overlap, own_curvature.clip(0) + 1)
        gains[kept] = -1
        kept.append(int(gains.argmax()))
    start = RuleFit(fit.target, columns[kept], np.pad(fit.weights, (0, len(kept) - size)))
    return _RuleSet([terms[index] for index in kept], improve(start, curvature[np.ix_(kept, kept)], 6))


def _refit(model: _RuleSet, evaluations: int) -> _RuleSet:
    return _RuleSet(model.terms, improve(model.fit, model.curvature, evaluations)) if model.terms else model


def _prune(model: _RuleSet, price: float, max_rules: int) -> _RuleSet:
    """Drop terms while there are too many, or while the weakest is worth less than `price`."""
    while len(model.terms) > 1:
        smaller = _drop_weakest(model)
        if smaller.fit.loss - model.fit.loss > price and len(model.terms) <= max_rules:
            break
        model = smaller
    return model


def _drop_weakest(model: _RuleSet) -> _RuleSet:
    """Return the rules without the term whose removal raises the loss least once the other weights adjust."""
    target, weights, inverse = model.fit.target, model.fit.weights, np.linalg.inv(model.curvature)
    without = {}
    for index in np.argsort(weights**2 / inverse.diagonal(), kind="stable")[:_REMOVALS_TRIED]:
        adjusted = weights - inverse[index] * weights[index] / inverse[index, index]
        without[index] = RuleFit(target, model.fit.columns, adjusted)
    dropped = min(without, key=lambda index: without[index].loss)
    kept = [index for index in range(len(weights)) if index != dropped]
    fit = RuleFit(target, model.fit.columns[kept], without[dropped].weights[kept])
    return _RuleSet([model.terms[index] for index in kept], improve(fit, model.curvature[np.ix_(kept, kept)], 1))


def _simplify(model: _RuleSet, price: float) -> _RuleSet:
    """Remove each condition that is worth less than half the price of a rule."""
    for index in range(len(model.terms)):
        for condition in model.terms[index][:0:-1]:
            fit, terms = model.fit, list(model.terms)
            terms[index] = tuple(other for other in terms[index] if other != condition)
            if terms[index] in model.terms:
                continue
            columns, weights = fit.columns.copy(), fit.weights.copy()
            columns[index] = fit.target.pairs.column(terms[index])
            weights[index] *= (fit.columns[index] @ columns[index]) / (columns[index] @ columns[index])
            simpler = _RuleSet(terms, RuleFit(fit.target, columns, weights))
            if simpler.fit.loss < fit.loss + 10 * price:
                simpler = _refit(simpler, 3)
            if simpler.fit.loss < fit.loss + price / 2:
                model = simpler
    return model
