"""The loop that asks for candidates for each head, scores them by Jensen-Shannon distance, and refines the best."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from w2c.heads.evidence import Evidence, Ids
from w2c.heads.llm.author import SKIPPED, Author, NoReplyError
from w2c.heads.llm.candidates import code_of, run_candidate
from w2c.heads.llm.prompts import AttendedText, first_prompt, refinement_prompt, repair_prompt
from w2c.heads.overlap import jensen_shannon
from w2c.runs.seeds import stream
from w2c.sandbox import ProgramError
from w2c.sandbox.trust import vouch_for

_TRAINING_TEXTS = 16  # The most training texts on which candidates are scored.
_MAX_WEIGHTS_HELD = 2**26  # The most attention weights kept in memory for the texts of one split.


class _Scored(NamedTuple):
    code: str
    predicted: Sequence[np.ndarray]  # The program's attention matrix for each training text.
    distances: Sequence[float]


@dataclass
class Loop:
    """The state of the loop over all heads.

    `library` maps every valid program to its mean IoU with each head on the validation texts.
    """

    evidence: Evidence
    author: Author
    prompt_tokens: int
    seconds: float
    seed: int
    fresh_replies: bool  # False if a stored run could have supplied the replies, which then count as its code.
    library: dict[str, np.ndarray] = field(default_factory=dict)
    attempts: list[dict[str, Any]] = field(default_factory=list)

    def __post_init__(self) -> None:
        short = [ids for ids in self.evidence.fitting if len(ids) <= self.evidence.max_tokens]
        fitting, choosing = self._affordable(short[:_TRAINING_TEXTS]), self._affordable(self.evidence.choosing)
        self._choosing_ids = choosing
        self._fitting, self._choosing = list(self.evidence.attention(fitting)), list(self.evidence.attention(choosing))
        self._texts = [self.evidence.tokens(ids) for ids in (*fitting, *choosing)]

    def explain(self, slot: int, candidates: int, refinements: int, start: str | None) -> None:
        """Add to the library what the author writes for the head in this slot, perhaps starting from a program."""
        causal = self.evidence.model.causal
        cases = [
            AttendedText(text, attention[slot]) for text, attention in zip(self._texts, self._fitting, strict=False)
        ]
        opening = first_prompt(cases, causal, self.prompt_tokens)
        found = [] if start is None else [self._score(start, cases)]
        first = len(self.attempts)
        waiting = False  # Whether a reply is still to come. Candidates go on without it, but refinements cannot.
        for number in range(candidates + refinements):
            if number < candidates:
                stage, prompt = "candidate", opening
            elif waiting:
                return
            elif found:
                best = min(found, key=lambda scored: float(np.mean(scored.distances)))
                stage = "refinement"
                prompt = refinement_prompt(best.code, cases, best.predicted, best.distances, causal, self.prompt_tokens)
            elif problems := [attempt["problem"] for attempt in self.attempts[first:] if attempt["problem"] != SKIPPED]:
                stage, prompt = "repair", repair_prompt(opening, problems[-1])
            else:
                return
            head = str(self.evidence.heads[slot])
            attempt: dict[str, Any] = {"head": head, "stage": stage, "problem": None, "distance": None}
            try:
                seed = int(stream(self.seed, f"{head} reply {number}").integers(2**31))
                if (reply := self.author.ask(prompt, seed, f"{head}-{number + 1}")) is None:
                    waiting = True
                    continue
                code = code_of(reply)
                if self.fresh_replies:
                    vouch_for(code)
                found.append(self._score(code, cases))
                attempt["distance"] = float(np.mean(found[-1].distances))
            except (NoReplyError, ProgramError) as error:
                attempt["problem"] = str(error)
            self.attempts.append(attempt)

    def best_program(self, slot: int) -> str | None:
        """Return the library's program that best fits the head in this slot, whichever head it was written for."""
        return max(self.library, key=lambda code: self.library[code][slot], default=None)

    def _score(self, code: str, cases: Sequence[AttendedText]) -> _Scored:
        matrices = run_candidate(code, self._texts, self.evidence.model.causal, self.seconds)
        fitted, held_out = matrices[: len(cases)], matrices[len(cases) :]
        compared = zip(self._choosing_ids, held_out, self._choosing, strict=True)
        self.library[code] = np.mean([self.evidence.overlaps(*sides)[0] for sides in compared], axis=0)
        return _Scored(code, fitted, [jensen_shannon(p, case.actual) for p, case in zip(fitted, cases, strict=True)])

    def _affordable(self, texts: Sequence[Ids]) -> Sequence[Ids]:
        held = np.cumsum([len(self.evidence.heads) * len(ids) ** 2 for ids in texts])
        return texts[: max(1, int((held <= _MAX_WEIGHTS_HELD).sum()))]
