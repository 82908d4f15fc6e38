"""Seeks inputs on which the emitted program and its model differ, or on which the model breaks the task's rule.

Where the inputs are few, all are tried, which proves or refutes that the two are equal.
"""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator

from w2c.check.domains import Case, RowsDomain, TaskDomain, TokenDomain
from w2c.check.proof import TOO_MANY, UNKNOWN_SCORING, Proof
from w2c.check.search import Found, search
from w2c.decompile.circuit.predictions import supervised_logits
from w2c.decompile.measure import describe
from w2c.decompile.metrics import Counterexample
from w2c.decompile.output.disagreement import NEAR_TIE, Effort, model_logits, sure_margin
from w2c.decompile.output.outcomes import Outcome, predict
from w2c.models.small.network import Network
from w2c.sandbox import LoadedProgram
from w2c.tasks.tokens.base import Alphabet, Decision, Example
from w2c.tasks.tokens.generated import BuiltinTask

STARTS = 8  # This many of the shortest known failures start a search.


def domain_of(task: object, alphabet: Alphabet, rows: Sequence[Example]) -> TokenDomain:
    """Return the valid inputs of a built-in task. For any other task, return the inputs that are like `rows`."""
    return TaskDomain(task, alphabet) if type(task) is BuiltinTask else RowsDomain(rows, alphabet)


@dataclass
class Opponents:
    """A program in its sandbox, its model, and the inputs on which they are compared."""

    program: LoadedProgram
    model: Network
    domain: TokenDomain
    rule: Decision
    alphabet: Alphabet
    _rightness: dict[Case, float] = field(default_factory=dict)  # The model's margin against the task's rule.
    _tied: bool = False  # Whether the two have differed where the model's logits all but tie.

    def seek(
        self, known: Sequence[Outcome], rng: Generator, earlier: Sequence[Counterexample] | None = None
    ) -> tuple[list[Counterexample], Proof]:
        """Return counterexamples, smallest first, and what they prove.

        Args:
            known: Outcomes that set the effort, and whose failures start the search.
            rng: Decides all that is random.
            earlier: What an earlier search found. The model's own mistakes are then not sought again.
        """
        effort, domain = Effort.of(self.model, [outcome.example for outcome in known]), self.domain
        differing = self._cases(outcome for outcome in known if outcome.differs)
        apart = search(domain, self._agreement, rng, **effort.for_both, starts=differing, exhaust=effort.exhaust)
        mistakes = []
        if domain.has_rule and earlier is None:
            closest = heapq.nsmallest(STARTS, self._rightness, key=self._rightness.__getitem__)
            mistaken = [*self._cases(one for one in known if not one.is_right(one.model, self.rule)), *closest]
            exhaust = effort.exhaust if apart.complete else 0
            mistakes = search(
                domain, self._accuracy, rng, **effort.for_model, starts=mistaken, exhaust=exhaust
            ).failures
        replayed = [*(self.replay(domain.example(case)) for case in [*apart.failures, *mistakes]), *(earlier or ())]
        different = {(tuple(one.input_ids), one.position_offset): one for one in replayed if one}
        listed = sorted(different.values(), key=lambda one: (one.length, len(one.input_ids)))
        return listed, self._proof(apart, listed)

    def replay(self, example: Example) -> Counterexample | None:
        """Run one input by itself on both sides, and describe it if it is a counterexample.

        Where no rule says what is valid, a causal model's input is cut off after the first difference.
        """
        (outcome,) = predict(self.program, self.model, [example], self.rule)
        if outcome.differs and self.model.description.causal and not self.domain.has_rule:
            start = outcome.up_to_first_difference()
            start = replace(start, length=min(start.length, len(start.input_ids)))
            (cut,) = predict(self.program, self.model, [start], self.rule)
            outcome = cut if cut.differs else outcome
        program, network = (outcome.is_right(side, self.rule) is False for side in (outcome.program, outcome.model))
        if not (outcome.differs or network):
            return None
        position = outcome.first_difference()[0] if outcome.differs else outcome.first_mistake(self.rule)
        return Counterexample(
            **dict(describe(outcome, position, self.alphabet)),
            length=outcome.example.length,
            wrong="both" if program and network else "program" if program else "network" if network else None,
        )

    def replay_stored(self, stored: Counterexample) -> Counterexample | None:
        """Run a listed counterexample again. None means that it is none, or is no input of the task."""
        ids = tuple(stored.input_ids)
        if not all(0 <= token < len(self.alphabet.tokens) for token in ids) or stored.position not in range(len(ids)):
            return None
        if not 0 <= stored.position_offset <= self.alphabet.positions - len(ids):
            return None
        example = Example(ids, stored.position_offset, tuple(at == stored.position for at in range(len(ids))), 0)
        if not self.domain.has_rule:
            return self.replay(replace(example, length=stored.length))
        case = self.domain.case(example)
        return self.replay(self.domain.example(case)) if self.domain.holds(case) else None

    def _cases(self, outcomes: Iterable[Outcome]) -> Iterator[Case]:
        examples = sorted((outcome.example for outcome in outcomes), key=lambda example: example.length)
        return filter(self.domain.holds, map(self.domain.case, examples[:STARTS]))

    def _agreement(self, cases: Sequence[Case]) -> list[float]:
        """Return each input's margin of agreement between model and program, which is negative where they differ."""
        examples, margins = [self.domain.example(case) for case in cases], [0.0] * len(cases)
        for indices, logits in model_logits(self.model, examples):
            results = self.program.map("run", [examples[index].key for index in indices])
            for index, theirs, result in zip(indices, logits, results, strict=True):
                margin = sure_margin(theirs, supervised_logits(result, examples[index], theirs.shape[1]), self.rule)
                margins[index], self._tied = margin or 0.0, self._tied or margin is None
                if self.domain.has_rule:
                    self._rightness[cases[index]] = _right_by(theirs, examples[index], self.rule)
        return margins

    def _accuracy(self, cases: Sequence[Case]) -> list[float]:
        new = [case for case in cases if case not in self._rightness]
        examples = [self.domain.example(case) for case in new]
        for indices, logits in model_logits(self.model, examples):
            for index, theirs in zip(indices, logits, strict=True):
                self._rightness[new[index]] = _right_by(theirs, examples[index], self.rule)
        return [self._rightness[case] + NEAR_TIE for case in cases]  # A mistake must not hang on rounding.

    def _proof(self, apart: Found, listed: Sequence[Counterexample]) -> Proof:
        """Return the proof, refutation or neither that follows from `apart`, the search for differences."""
        method = "enumeration" if apart.complete else "search"
        if first := next((counterexample for counterexample in listed if counterexample.differs), None):
            covers = f"Program and model differ on an input of length {first.length}."
            return Proof(
                status="refuted", covers=covers, method=method, counterexample=first.model_dump(exclude_none=True)
            )
        if not apart.complete or apart.failures or self._tied or not self.domain.knows_scoring:
            reason = "rounding could decide some of them" if self.domain.knows_scoring else UNKNOWN_SCORING
            reason = reason if apart.complete else TOO_MANY
            covers = f"Program and model agree on the {apart.tried:,} inputs that were tried, but {reason}."
            return Proof(status="undecided", covers=covers, method=method)
        covers = f"The program predicts as the model does on all {apart.tried:,} {self.domain.description}"
        if self.domain.has_rule:
            wrong = sum(margin <= 0 for margin in self._rightness.values())
            covers += f", but both are wrong on {wrong:,}" if wrong else ", and both are right on every one"
        return Proof(status="proved", covers=f"{covers}.", method=method)


def _right_by(logits: np.ndarray, example: Example, rule: Decision) -> float:
    """Return by how much logits (supervised positions, outputs) clear the task's targets. Below 0 they are wrong."""
    targets = [target for target in example.target or () if target is not None]
    rows = {target: index for index, target in enumerate(dict.fromkeys(targets))}
    masks = np.zeros((len(rows), logits.shape[1]), dtype=bool)
    for target, index in rows.items():
        masks[index, np.array(target, dtype=int)] = True
    allowed = masks[[rows[target] for target in targets]]
    if rule == "argmax":
        return float((np.where(allowed, logits, -np.inf).max(-1) - np.where(allowed, -np.inf, logits).max(-1)).min())
    return float(np.where(allowed, logits, -logits).min())
