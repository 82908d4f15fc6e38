"""Tries to prove the best programs equal to their networks, and repairs cheap faults. It sees no test data.

Among programs that the training and validation rows cannot tell apart, one whose constants are all tested comes first,
and then one that is proved equal to its network. Failing that, it is the smallest that stays longest with its network.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from w2c.discrete.evaluate.scores import Comparison
from w2c.discrete.evaluate.selection import Candidate, Validator, choose
from w2c.discrete.extract.emit import to_source
from w2c.discrete.extract.uncapping import uncapped
from w2c.discrete.proof.inputs import CoveredInputs
from w2c.discrete.proof.prover import ProofOutcome, prove_equal_to_network
from w2c.discrete.questions.constants import untested_constants
from w2c.sandbox import LoadedProgram

MOST_PROOFS = 24  # This is enough for every seed of an architecture.
MOST_UNDECIDED = 4  # A proof that ends undecided costs as much as dozens of others.
MOST_REPAIRS, MOST_ROUNDS = 1, 3  # So many programs are extracted again, each with up to so many counterexamples.
CHEAP = 6  # A repair may add this many symbols to a program that was exact already.
LONGEST_COUNTEREXAMPLE = 256  # A longer one comes from the network's drift, which no formula should copy.


def prove_and_repair(candidates: Sequence[Candidate], validator: Validator) -> list[Candidate]:
    """Return the candidates, with the best of them mended and marked by what they withstood."""
    found, examiner = list(candidates), _Examiner(validator)
    if validator.split.data.flow:
        return found
    done: set[Candidate] = set()
    while (best := choose(found)) not in done and best.extraction:
        if len(done) == MOST_PROOFS or examiner.undecided >= MOST_UNDECIDED:
            return [own if own in done else replace(own, untested=True, unproved=True) for own in found]
        found[found.index(best)] = mended = examiner.examine(best, repair=len(done) < MOST_REPAIRS)
        done.add(mended)
    return found


class _Examiner:
    """Proves, repairs and marks candidates one at a time."""

    def __init__(self, validator: Validator) -> None:
        self._validator, self._data = validator, validator.split.data
        self._programs: dict[str, LoadedProgram] = {}
        self._untested: dict[str, bool] = {}
        self.undecided = 0

    def examine(self, candidate: Candidate, repair: bool) -> Candidate:
        """Return the candidate or its repair, marked with its faults if it is exact."""
        if not candidate.exact and not (repair and candidate.network_score.exact):
            return candidate
        outcome = self._proof(candidate)
        if repair:
            candidate, outcome = self._with_counterexamples(candidate, outcome)
        if not candidate.exact:
            return candidate
        if self._has_untested_constant(candidate) and (plain := self._without_cap(candidate)):
            candidate, outcome = plain, self._proof(plain)
        return replace(
            candidate,
            untested=self._has_untested_constant(candidate),
            unproved=outcome.attempted and outcome.proof.status != "proved",
            parts_at=np.inf if outcome.difference is None else len(outcome.difference.steps),
        )

    def _with_counterexamples(self, candidate: Candidate, outcome: ProofOutcome) -> tuple[Candidate, ProofOutcome]:
        """Extract the program again, with the inputs on which it left its network among those that extraction sees.

        The network may be the side that is wrong. So a repair is kept only if it is proved, or more right on the data.
        """
        best, latest, extra = (candidate, outcome), outcome, list[np.ndarray]()
        for _ in range(MOST_ROUNDS):
            if latest.difference is None or len(latest.difference.steps) > LONGEST_COUNTEREXAMPLE:
                break
            extra.append(latest.difference.steps)
            again = self._validator.extracted(candidate, extra)
            too_large = candidate.exact and again.size > candidate.size + CHEAP
            if again.extraction in (None, candidate.extraction) or again.error > best[0].error or too_large:
                break
            latest = self._proof(again)
            if latest.proof.status == "proved" or again.error < best[0].error:
                best = again, latest
        return best

    def _without_cap(self, candidate: Candidate) -> Candidate | None:
        assert candidate.extraction is not None
        for program in sorted(uncapped(candidate.extraction.program), key=lambda program: program.size):
            plain = self._validator.with_extraction(candidate, replace(candidate.extraction, program=program))
            if plain.exact and not self._has_untested_constant(plain):
                return plain
        return None

    def _loaded(self, candidate: Candidate) -> LoadedProgram:
        assert candidate.extraction is not None
        source = to_source(candidate.extraction.program, self._validator.split.from_middle)
        if source not in self._programs:
            self._programs[source] = self._validator.sandbox.load_source(source)
        return self._programs[source]

    def _proof(self, candidate: Candidate) -> ProofOutcome:
        outcome = prove_equal_to_network(self._loaded(candidate), candidate.member.network, self._data, quick=True)
        self.undecided += outcome.attempted and outcome.proof.status == "undecided"
        return outcome

    def _has_untested_constant(self, candidate: Candidate) -> bool:
        program, network, data = self._loaded(candidate), candidate.member.network, self._data
        if program.source not in self._untested:
            assert candidate.calling is not None
            rows, by = (data.train, *data.validation), Comparison.of(network, data)
            questions = untested_constants(program, candidate.calling, rows, CoveredInputs.of(data, network), by)
            self._untested[program.source] = next(questions, None) is not None
        return self._untested[program.source]
