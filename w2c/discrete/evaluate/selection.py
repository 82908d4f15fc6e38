"""Selects the model: extracts each promising network's program, and compares the programs on the validation split."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from w2c.discrete.criteria import ROUNDING_GROWTH
from w2c.discrete.evaluate.chaos import is_chaotic
from w2c.discrete.evaluate.execute import calling_of, run_as_judged
from w2c.discrete.evaluate.scores import Comparison, labels, network_outputs, resolution, score, varies
from w2c.discrete.extract.emit import to_source
from w2c.discrete.extract.extractor import Extraction, ProgramExtractor
from w2c.discrete.extract.variables import UnexplainedError
from w2c.discrete.metrics import FLOW_TOLERANCE, CallingConvention, Score
from w2c.discrete.network.trained import Trained
from w2c.expr.tree import Call
from w2c.fit.pareto import pareto_front
from w2c.sandbox import LoadedProgram, ProgramError, Sandbox
from w2c.symreg.protocol import Regressor
from w2c.tasks.numeric.data import Dataset, Sequences

MOST_VALIDATION_STEPS = 8192  # At most this many steps of each validation part are scored.
MOST_FLOW_STEPS = 1024  # A flow is scored on fewer, since each of its steps takes 40 calls of its rates.
FLOW_AS_GOOD = 1.5  # A few short runs from noisy states tell little, so within this factor training decides.
AS_GOOD = 1.05  # A smaller program is preferred up to this factor in error.
# Each program on the Pareto front is written and tested, so only the chosen one's neighbours are kept.
FRONT_LENGTH = 5
NEARLY_ERROR, NEARLY_AGREES = 0.02, 0.98  # A network this good has the rule, and a formula may mend the rest.
RUNNERS_UP = 4  # This many networks are extracted although they are not nearly right.
NOT_TRAINED = "the network did not train"
FINE_ROUNDING = 0.1  # Outputs rounded more coarsely than this share of their spread count as noisy.
CLEARLY_BETTER = 0.95  # Only a network with less than this share of the best error is worth a regression.
FRONT_STEP = 0.99  # A larger program joins the Pareto front if it has less than this share of the last one's error.
OVERFITTED = 0.5  # A network with a larger validation error has only learnt its training rows by heart.


@dataclass(frozen=True, eq=False)
class Candidate:
    """A trained network, the program extracted from it if there is one, and their scores on the validation split."""

    member: Trained
    network_score: Score  # The network's score one step ahead, at the training length.
    extraction: Extraction | None = None
    scores: tuple[Score, ...] = ()  # The program's score at each length, running free.
    # The score on the training rows, for a table whose validation rows prove little, as when the output has stopped
    # changing.
    on_training: Score | None = None
    problem: str = ""  # Why there is no program.
    calling: CallingConvention | None = None  # How the program is called.
    # What an attack on an exact program found: a constant that no row tests, and no proof that it equals its network.
    untested: bool = False
    unproved: bool = False
    parts_at: float = np.inf  # The length of the input on which it was found to leave its network.

    @property
    def exact(self) -> bool:
        """Whether the program is exact on all that it was tried on."""
        return bool(self.scores) and all(part.exact for part in self._evidence)

    @property
    def nearly_exact(self) -> bool:
        """Whether the program fails only on longer sequences, or on a few of a table's training rows."""
        return self.scores[0].exact and (self.on_training is None or self.on_training.agreement >= NEARLY_AGREES)

    @property
    def _evidence(self) -> tuple[Score, ...]:
        return self.scores if self.on_training is None else (*self.scores, self.on_training)

    @property
    def error(self) -> float:
        """The program's worst error on all that it was tried on; infinite if there is no program."""
        return 0.0 if self.exact else max((part.error for part in self._evidence), default=np.inf)

    @property
    def rounds(self) -> bool:
        """Whether the program rounds a sum of fitted decimals, which can be right on every row seen and still drift."""
        results = self.extraction.program.results if self.extraction else ()
        return any(isinstance(result, Call) and result.op == "round" for result in results)

    @property
    def size(self) -> float:
        """The program's size; infinite if there is none."""
        return np.inf if self.extraction is None else self.extraction.program.size


class ValidationSplit:
    """Scores networks and programs on the validation split of some data."""

    def __init__(self, data: Dataset, allow_chaos: bool = True) -> None:
        """Prepare the validation split of `data`. Without `allow_chaos`, every program is judged running free."""
        self.from_middle, self._allow_chaos = not data.generated, allow_chaos and not data.generated
        self._rounding = resolution(data.train)
        self.data, self._train = data, data.train
        self._parts = [
            shortened(part, MOST_FLOW_STEPS if data.flow else MOST_VALIDATION_STEPS) for part in data.validation
        ]
        self._scored: dict[tuple[str, CallingConvention, int], Candidate] = {}

    def with_network_score(self, member: Trained) -> Candidate:
        """Return a candidate that has the network's score, and no program yet."""
        expected = labels(self._parts[0])
        expected[:, : member.warm_up] = np.nan
        computed = network_outputs(member.network, self._parts[0], expected, self.data.flow)
        return Candidate(
            member, score(computed, expected, Comparison.of(member.network, self.data)), problem=NOT_TRAINED
        )

    def with_program_scores(self, candidate: Candidate, loaded: LoadedProgram, calling: CallingConvention) -> Candidate:
        """Return `candidate` with the scores of a loaded program. Raises ProgramError if the program fails."""
        calling = calling.model_copy(update={"chaotic": self._allow_chaos and is_chaotic(loaded, calling, self._train)})
        by = Comparison.of(candidate.member.network, self.data)

        def on(part: Sequences) -> Score:
            return score(run_as_judged(loaded, calling, part), labels(part), by)

        scores = tuple(map(on, self._parts))
        trained = replace(self._train, scored_from=np.maximum(self._train.scored_from, candidate.member.skipped))
        doubtful = self.from_middle and not by.flow and (scores[0].exact or not varies(self._parts[0]))
        return replace(candidate, scores=scores, on_training=on(trained) if doubtful else None, calling=calling)

    def with_source_scores(
        self, candidate: Candidate, source: str, calling: CallingConvention, sandbox: Sandbox
    ) -> Candidate:
        """Return `candidate` with the scores of a program's source. A source that many seeds share is run once."""
        key = source, calling.model_copy(update={"chaotic": False}), candidate.member.skipped
        if key not in self._scored:
            self._scored[key] = self.with_program_scores(candidate, sandbox.load_source(source), calling)
        done = self._scored[key]
        return replace(candidate, scores=done.scores, on_training=done.on_training, calling=done.calling)

    def within_rounding(self, candidate: Candidate) -> bool:
        """Return whether the outputs were rounded finely, and the candidate is as good as that allows."""
        rounded = 0 < self._rounding <= FINE_ROUNDING and candidate.network_score.error <= self._rounding
        return rounded and not self.data.flow and candidate.error <= ROUNDING_GROWTH * self._rounding


class Validator:
    """Extracts networks' programs, and scores them."""

    def __init__(self, data: Dataset, probe: Sequences, backend: Regressor, sandbox: Sandbox) -> None:
        """Set up extraction, which sees only the inputs of `probe`, the rows that the networks were trained on."""
        self.split = ValidationSplit(data)
        self._extractor = ProgramExtractor(
            backend, probe.inputs, probe.lengths, (data.input_names, data.output_names), data.words
        )
        self.sandbox = sandbox

    def validate_all(self, members: Iterable[Trained]) -> list[Candidate]:
        """Score the finished networks. Regression is slow, so sub-MLPs are extracted only if nearly right."""
        candidates = [self.split.with_network_score(member) for member in members if member.competes]
        return [self.extracted(c) if _nearly_right(c) or not c.member.network.sub_mlps else c for c in candidates]

    def with_runners_up(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Return the candidates, with the best skipped networks extracted too if none is final, as on noisy data."""
        if any(map(self.is_final, candidates)):
            return list(candidates)
        to_beat = CLEARLY_BETTER * min((c.network_score.error for c in candidates if c.extraction), default=np.inf)
        waiting = [c for c in candidates if c.problem == NOT_TRAINED and c.network_score.error <= to_beat]
        least = min((c.network_score.error for c in waiting), default=0)
        # Among networks that are about as good, the smaller architectures have fitted less of the noise.
        waiting.sort(key=lambda c: (max(c.network_score.error, AS_GOOD * least), c.member.rung))
        return [self.extracted(c) if c in waiting[:RUNNERS_UP] else c for c in candidates]

    def extracted(self, candidate: Candidate, extra: Sequence[np.ndarray] = ()) -> Candidate:
        """Extract the candidate's program and score it. Extraction is also shown the `extra` inputs, [step, input]."""
        try:
            extractor = self._extractor.also_on(extra) if extra else self._extractor
            return self.with_extraction(candidate, extractor.extract(candidate.member))
        except UnexplainedError as error:
            return Candidate(candidate.member, candidate.network_score, problem=str(error))

    def with_extraction(self, candidate: Candidate, extraction: Extraction) -> Candidate:
        """Return the candidate with this program and its scores, or with no program if it fails."""
        program, from_middle = extraction.program, self.split.from_middle
        calling = calling_of(program, candidate.member.warm_up, from_middle)
        try:
            scored = self.split.with_source_scores(candidate, to_source(program, from_middle), calling, self.sandbox)
        except ProgramError as error:
            return Candidate(candidate.member, candidate.network_score, problem=f"its program {error.reason}")
        return replace(scored, extraction=extraction, problem="")

    def is_final(self, candidate: Candidate) -> bool:
        """Return whether no larger network could do better: the program is exact, or as good as the rounding allows."""
        return (candidate.exact and not candidate.rounds) or self.split.within_rounding(candidate)


def _nearly_right(candidate: Candidate) -> bool:
    """Return whether a network is nearly right on its training rows or on the validation split."""
    member = candidate.member
    trained = all(
        error <= NEARLY_ERROR * (high - low) / 4
        for error, low, high in zip(member.error, member.low, member.high, strict=True)
    )
    # Where one answer is rare, a network can agree at nearly every step and still know little.
    return candidate.network_score.error < OVERFITTED and (
        trained or candidate.network_score.agreement >= NEARLY_AGREES
    )


def shortened(part: Sequences, most: int) -> Sequences:
    """Return about `most` scored steps of `part`: its first sequences, or the start of its only one."""
    count = max(int(np.searchsorted(np.cumsum(part.lengths - part.scored_from), most)), 1)
    lengths = np.minimum(part.lengths, part.scored_from + most)[:count]
    kept = (slice(count), slice(int(lengths.max())))
    return Sequences(part.inputs[kept], part.outputs[kept], lengths, part.scored_from[:count])


def choose(candidates: Sequence[Candidate]) -> Candidate:
    """Return the smallest program among those that are exact, or else among those nearly as good as the best.

    Among equally small ones, wiring that came from annealing is preferred. The choice is always on the Pareto front of
    size and error.
    """
    programs = [candidate for candidate in candidates if candidate.extraction is not None]
    if not programs:
        return min(candidates, key=lambda candidate: candidate.network_score.error)
    if programs[0].member.flow:
        limit = max(FLOW_AS_GOOD * min(candidate.error for candidate in programs), FLOW_TOLERANCE)
        good = [candidate for candidate in programs if candidate.error <= limit]
        chosen = min(good, key=lambda c: (round(c.member.cost, 3), c.member.wiring == "polishing"))
    else:
        exact = [c for c in programs if c.exact] or [c for c in programs if c.nearly_exact]
        least = min(candidate.error for candidate in exact or programs)
        chosen = min((c for c in exact or programs if c.error <= AS_GOOD * least), key=_preference)
    while better := [c for c in programs if c.size < chosen.size and c.error < chosen.error]:
        chosen = min(better, key=_preference)
    return chosen


def _preference(c: Candidate) -> tuple[float, ...]:
    searched = c.member.wiring == "polishing"
    faults = c.exact and c.rounds, c.member.warm_up > 0, c.untested, c.unproved
    return *faults, c.size, c.error, -c.parts_at, searched, c.network_score.error


def best_by_size(candidates: Sequence[Candidate], chosen: Candidate) -> list[Candidate]:
    """Return the part of the Pareto front of size and error that lies around the chosen program, smallest first."""
    kept = pareto_front(candidates, lambda c: c.size, lambda c: c.error, ratio=FRONT_STEP, keep=chosen)
    place = kept.index(chosen)
    return kept[max(min(place - 2, len(kept) - FRONT_LENGTH), 0) :][:FRONT_LENGTH]


def seeds_beside(candidates: Sequence[Candidate], chosen: Candidate) -> list[Candidate]:
    """Return every seed of the chosen architecture, in order."""
    seeds = [c for c in candidates if c.member.rung == chosen.member.rung and c.member.stage == "finished"]
    return sorted(seeds, key=lambda candidate: candidate.member.seed)
