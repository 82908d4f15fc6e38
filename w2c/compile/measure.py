"""Compares a compiled model with its program, on given inputs and in a search for counterexamples."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from w2c.check.domains import Case, TokenDomain
from w2c.check.search import leads, search
from w2c.compile.inputs import AnyTokens
from w2c.compile.model import StockModel
from w2c.compile.record import MAX_LOGIT_ERROR, NEAR_TIE, DifferingInput, LogitAgreement
from w2c.compile.source import SourceProgram
from w2c.tasks.tokens.base import Alphabet, Decision, Example

SHOWN_DIFFERENCES = 5
BATCH_TOKENS = 2048  # The most tokens in one batch, padding included.
SEARCH_WORK, SEARCH_TOKENS = 1e10, (8_000, 40_000)  # A search runs about this many weights times tokens, within these.
ROUNDINGS = (39, 40, 41, 42)  # Rounded to so many bits, a value that lies on a threshold falls on either side.
HEADROOM = 4  # A prediction is safe from rounding if it leads by this many times the error of the logits.


@dataclass(frozen=True)
class LogitOutcome:
    """How model and program compare on one input.

    Attributes:
        error: The largest error of a logit, relative to the size of the program's logits at that position.
        lead: The smallest lead of one of the program's predictions that is no exact tie, in the same unit.
        differs: Whether some prediction differs.
        difference: Where they differ, if a prediction does or a logit is too far off.
    """

    error: float
    lead: float
    differs: bool
    difference: DifferingInput | None

    @property
    def wrong(self) -> bool:
        return self.difference is not None and not self.difference.near_tie

    @property
    def margin(self) -> float:
        """A number that is negative if the model is wrong, and else smaller the closer it comes to that."""
        return -1.0 if self.wrong else (min(self.lead, 1) + NEAR_TIE) * (MAX_LOGIT_ERROR - self.error)

    @property
    def is_safe(self) -> bool:
        """Whether the predictions and the logits agree with room to spare."""
        return self.difference is None and min(self.lead, MAX_LOGIT_ERROR) > HEADROOM * self.error


@dataclass(frozen=True)
class ModelAndProgram:
    """Runs a program, in its own process, and a model on the same inputs."""

    program: SourceProgram
    model: StockModel
    rule: Decision
    alphabet: Alphabet

    def outcomes(self, examples: Sequence[Example]) -> list[LogitOutcome | None]:
        """Return an outcome for each example, or None where the program has no result."""
        found: dict[Example, LogitOutcome | None] = {}
        with ThreadPoolExecutor(1) as pool:
            for batch in _batches(examples):
                wanted, given = pool.submit(self.program.logits, batch), self.model.logits(batch)
                found |= {row[0]: self._compare(*row) for row in zip(batch, wanted.result(), given, strict=True)}
        return [found[example] for example in examples]

    def search(
        self, domain: TokenDomain, starts: Sequence[Case], parameters: int, rng: Generator, effort: int = 1
    ) -> list[LogitOutcome | None]:
        """Search for inputs on which the model is wrong, and return the outcome of each that was tried."""
        tried: dict[Case, LogitOutcome | None] = {}

        def margins(cases: Sequence[Case]) -> list[float]:
            tried.update(zip(cases, outcomes := self.outcomes(list(map(domain.example, cases))), strict=True))
            return [outcome.margin if outcome else 1.0 for outcome in outcomes]

        budget = effort * int(np.clip(SEARCH_WORK / parameters, *SEARCH_TOKENS))
        search(domain, margins, rng, budget=budget, starts=starts, exhaust=budget, overhead=16)
        return [*tried.values(), *self.outcomes(domain.longest_runs() if isinstance(domain, AnyTokens) else [])]

    def _compare(self, example: Example, wanted: np.ndarray | str, given: np.ndarray) -> LogitOutcome | None:
        """Compare the program's logits (`wanted`) with the model's (`given`). None means that it has no result."""
        if isinstance(wanted, str) or not np.isfinite(wanted.max(-1)).any():
            return None
        outcome = self._outcome(example, wanted, given)
        if not outcome.wrong or outcome.difference is None:
            return outcome
        # A value may lie on a threshold, as a share of 3 / 10 does in `h > 0.3`. The program's own rounding errors then
        # decide, and any outcome that it has with others is as good.
        others = (self.program.logits([example], bits)[0] for bits in ROUNDINGS)
        variants = np.stack([wanted, *(other for other in others if not isinstance(other, str))])
        closest = np.nan_to_num(abs(variants - given), nan=np.inf, posinf=0).max(-1).argmin(0)
        if (excused := self._outcome(example, variants[closest, np.arange(len(wanted))], given)).wrong:
            return outcome
        return LogitOutcome(excused.error, 0, outcome.differs, outcome.difference.model_copy(update={"near_tie": True}))

    def _outcome(self, example: Example, wanted: np.ndarray, given: np.ndarray) -> LogitOutcome:
        """Return the error, the smallest lead and the first difference of two sets of logits on one input."""
        defined = np.isfinite(wanted.max(-1))
        positions, wanted, given = np.flatnonzero(example.supervised)[defined], wanted[defined], given[defined]
        finite = np.isfinite(wanted)  # For minus infinity, the model has a large negative number.
        scale = abs(wanted).max(-1, where=finite, initial=1)
        errors = np.nan_to_num(abs(given - wanted).max(-1, where=finite, initial=0) / scale, nan=np.inf)
        if self.rule == "argmax":
            differs = wanted.argmax(-1) != given.argmax(-1)
            shortfall = wanted.max(-1) - wanted[np.arange(len(wanted)), given.argmax(-1)]
            lead = leads(wanted, self.rule)
        elif self.rule == "multilabel":
            differs = (flipped := (wanted > 0) != (given > 0)).any(-1)
            shortfall = abs(wanted).max(-1, where=flipped, initial=0)
            lead = abs(wanted).min(-1, where=wanted != 0, initial=np.inf)
        else:  # The outputs are numbers, so only their errors count.
            differs, shortfall, lead = errors > MAX_LOGIT_ERROR, np.zeros_like(errors), scale
        wrong = (errors > MAX_LOGIT_ERROR) | (shortfall > NEAR_TIE * scale)
        difference = None
        if (wrong | differs).any():
            row = int((wrong if wrong.any() else differs).argmax())
            difference = DifferingInput(
                input_ids=list(example.input_ids),
                position_offset=example.position_offset,
                position=int(positions[row]),
                model=self._shown(given[row], wanted[row]),
                program=self._shown(wanted[row], given[row]),
                near_tie=not wrong.any(),
            )
        least = float((lead / scale).min(where=lead > 0, initial=np.inf))
        return LogitOutcome(float(errors.max()), least, bool(differs.any()), difference)

    def _shown(self, logits: np.ndarray, others: np.ndarray) -> str:
        """Describe a prediction, or where the other side's is the same the logit in which they differ most."""
        chosen, other = (
            [int(one.argmax())] if self.rule == "argmax" else np.flatnonzero(one > 0).tolist()
            for one in (logits, others)
        )
        names = self.alphabet.output_names
        if chosen != other and self.rule != "real":
            return ", ".join(names[index] for index in chosen) or "nothing"
        index = int(np.nan_to_num(abs(logits - others), posinf=0).argmax())
        return f"the logit {logits[index]:.6g} for {names[index]}"


def _batches(examples: Sequence[Example]) -> Iterator[list[Example]]:
    batch: list[Example] = []
    for example in sorted(dict.fromkeys(examples), key=lambda example: len(example.input_ids)):
        if batch and (len(batch) + 1) * len(example.input_ids) > BATCH_TOKENS:
            yield batch
            batch = []
        batch.append(example)
    yield from filter(None, [batch])


def summarise(outcomes: Sequence[LogitOutcome | None]) -> LogitAgreement:
    """Sum up the outcomes on some inputs. None stands for an input on which the program has no result."""
    defined = [outcome for outcome in outcomes if outcome]
    return LogitAgreement(
        sequences=len(defined),
        undefined=len(outcomes) - len(defined),
        agreement=sum(not outcome.differs for outcome in defined) / max(len(defined), 1),
        near_ties=sum(outcome.difference is not None and not outcome.wrong for outcome in defined),
        wrong=sum(outcome.wrong for outcome in defined),
        logit_error=max((outcome.error for outcome in defined), default=None),
    )


def smallest_differences(outcomes: Sequence[LogitOutcome | None]) -> list[DifferingInput]:
    """Return the shortest inputs on which model and program differ, with near ties last."""
    found = [outcome.difference for outcome in outcomes if outcome and outcome.difference]
    found.sort(key=lambda one: (one.near_tie, len(one.input_ids), sum(one.input_ids), one.position_offset))
    return found[:SHOWN_DIFFERENCES]
