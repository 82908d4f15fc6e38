"""Choosing among networks, by how their programs do on the validation split."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from w2c.discrete.emit import to_source
from w2c.discrete.execute import Calling, run_free
from w2c.discrete.extract import Extraction, Extractor
from w2c.discrete.scores import Score, labels, network_outputs, resolution, score
from w2c.discrete.trained import Trained
from w2c.discrete.variables import UnexplainedError
from w2c.sandbox import ProgramError, Sandbox
from w2c.symreg.protocol import Regressor
from w2c.tasks.numeric.data import Dataset, Sequences

MOST_STEPS = 8192  # Of each validation part.
AS_GOOD = 1.05  # A smaller program is preferred up to this factor in error.
FRONT_LENGTH = 5
NEARLY_TRAINED = 0.05  # A network with less error than this is always worth extracting.
FINE_ROUNDING = 0.01  # Outputs rounded more coarsely than this share of their spread count as noisy.


@dataclass(frozen=True, eq=False)
class Candidate:
    member: Trained
    network_score: Score  # One step ahead, at the training length.
    extraction: Extraction | None = None
    scores: tuple[Score, ...] = ()  # Of the program, running free, at each length.
    problem: str = ""  # Why there is no program.

    @property
    def exact(self) -> bool:
        return bool(self.scores) and all(part.exact for part in self.scores)

    @property
    def error(self) -> float:
        return 0.0 if self.exact else max((part.error for part in self.scores), default=np.inf)

    @property
    def size(self) -> float:
        return np.inf if self.extraction is None else self.extraction.program.size


class Judge:
    """Extracts networks' programs, and scores them."""

    def __init__(self, data: Dataset, probe: Sequences, backend: Regressor, sandbox: Sandbox) -> None:
        self.from_middle = not data.generated
        self.rounding = resolution(data.train)
        self._parts = [_shortened(part) for part in data.validation]
        self._extractor = Extractor(backend, probe.inputs, probe.lengths, (data.input_names, data.output_names))
        self._sandbox = sandbox
        self._scores: dict[tuple[str, int], tuple[Score, ...]] = {}

    def judge_all(self, members: Sequence[Trained], earlier: Sequence[Candidate]) -> list[Candidate]:
        """Judge the finished networks, size by size and best first."""
        judged: list[Candidate] = []
        for member in sorted(members, key=lambda member: (member.rung, sum(member.error))):
            if member.stage != "annealed":
                errors = (c.network_score.error for c in (*earlier, *judged) if c.extraction is not None)
                judged.append(self._judge(member, 0.9 * min(errors, default=np.inf)))
        return judged

    def _judge(self, member: Trained, error_to_beat: float) -> Candidate:
        """A network with sub-MLPs is extracted only if it is nearly right, or beats that error: regression is slow."""
        expected = labels(self._parts[0])
        expected[:, : member.warm_up] = np.nan
        candidate = Candidate(
            member, score(network_outputs(member.network, self._parts[0], expected), expected, member.network.whole)
        )
        if member.network.sub_mlps and candidate.network_score.error > max(error_to_beat, NEARLY_TRAINED):
            return replace(candidate, problem="did not train")
        try:
            extraction = self._extractor.extract(member)
            return replace(candidate, extraction=extraction, scores=self._validate(extraction, member))
        except UnexplainedError as error:
            return replace(candidate, problem=str(error))
        except ProgramError as error:
            return replace(candidate, problem=f"its program {error.reason}")

    def _validate(self, extraction: Extraction, member: Trained) -> tuple[Score, ...]:
        key = to_source(extraction.program, self.from_middle), member.warm_up
        if key not in self._scores:
            loaded = self._sandbox.load_source(key[0])
            calling = Calling.of(extraction.program, member.warm_up, self.from_middle)
            outputs = ((run_free(loaded, calling, part), labels(part)) for part in self._parts)
            self._scores[key] = tuple(score(given, expected, member.network.whole) for given, expected in outputs)
        return self._scores[key]

    def is_final(self, candidate: Candidate) -> bool:
        """Whether no larger network could do better: the program is exact, or as good as the table's rounding."""
        rounded = candidate.network_score.error <= self.rounding <= FINE_ROUNDING
        return candidate.exact or (rounded and candidate.error <= 10 * self.rounding)


def _shortened(part: Sequences) -> Sequences:
    count = max(int(np.searchsorted(np.cumsum(part.lengths - part.scored_from), MOST_STEPS)), 1)
    lengths = np.minimum(part.lengths, part.scored_from + MOST_STEPS)[:count]
    kept = (slice(count), slice(int(lengths.max())))
    return Sequences(part.inputs[kept], part.outputs[kept], lengths, part.scored_from[:count])


def choose(candidates: Sequence[Candidate]) -> Candidate:
    """The smallest program among those that are exact, or else nearly as good as the best."""
    programs = [candidate for candidate in candidates if candidate.extraction is not None]
    if not programs:
        return min(candidates, key=lambda candidate: candidate.network_score.error)
    exact = [c for c in programs if c.exact] or [c for c in programs if c.scores[0].exact and len(c.scores) > 1]
    least = min(candidate.error for candidate in exact or programs)
    good = [candidate for candidate in exact or programs if candidate.error <= AS_GOOD * least]
    return min(good, key=lambda c: (c.member.warm_up > 0, c.size, c.error, c.network_score.error))


def front(candidates: Sequence[Candidate], chosen: Candidate) -> list[Candidate]:
    """The programs that no smaller one matches in error, smallest first, with the chosen one among them."""
    kept: list[Candidate] = []
    for candidate in sorted(candidates, key=lambda c: (c.size, c is not chosen, c.error)):
        if candidate is chosen or candidate.error < 0.99 * (kept[-1].error if kept else np.inf):
            kept.append(candidate)
    place = kept.index(chosen)
    return kept[max(min(place - 2, len(kept) - FRONT_LENGTH), 0) :][:FRONT_LENGTH]
