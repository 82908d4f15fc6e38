"""Splits the documents of a `synth-heads` run into training (`fit`), validation (`choose`) and test."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, TypeVar

from pydantic import Field

from w2c.heads.evidence import Ids
from w2c.heads.synth.record import HeadsDocuments
from w2c.models.pretrained.pairs import PromptPair
from w2c.models.pretrained.tokens import Tokenizer, check_told_apart, ids_fingerprint
from w2c.runs.errors import UserError
from w2c.runs.settings import settings
from w2c.tasks.text import TextTask, fingerprint

if TYPE_CHECKING:
    from w2c.models.pretrained.prompt_sample import PromptSample

MIN_DOCUMENTS = 7  # A text with fewer distinct documents is refused.
_TEST_SHARE, _VALIDATION_SHARE = 0.35, 0.15  # The shares of the test and validation splits if documents are few.
_PLENTY = 0.9  # This share of the documents asked for is enough, so that a few duplicates do not shrink the test.

T = TypeVar("T")

_Count = Annotated[int, Field(ge=1, le=5000)]


@settings
class DocumentCounts:
    """The most documents in each split. `long` training and `long` test documents are read to `long_tokens`."""

    fit: _Count = 128
    choose: _Count = 32
    test: _Count = 100
    long: Annotated[int, Field(ge=0, le=5000)] = 16
    long_tokens: Annotated[int, Field(ge=8, le=1024)] = 256

    def draw(self, task: TextTask, seed: int) -> list[str]:
        """Return as many documents of `task` as the three splits need. Too small a text is refused."""
        texts = task.sample(max(self.fit + self.choose + self.test, MIN_DOCUMENTS), seed)
        _check_enough(len(texts), task)
        return texts

    def divide(self, usable: list[T]) -> tuple[list[T], list[T], list[T]]:
        """Return the test, validation and training documents. If there are too few, each split gets its share."""
        plenty = len(usable) >= _PLENTY * (self.fit + self.choose + self.test)
        shares = round(_TEST_SHARE * len(usable)), round(_VALIDATION_SHARE * len(usable))
        tested, chosen = (
            (self.test, self.choose) if plenty else (min(self.test, shares[0]), min(self.choose, shares[1]))
        )
        if tested + chosen >= len(usable):
            tested, chosen = shares
        return usable[:tested], usable[tested:][:chosen], usable[tested + chosen :][: self.fit]


@dataclass(frozen=True)
class Split:
    """The token ids of a run's documents, by role. `long_test` holds some test documents, read further."""

    fitting: list[Ids]
    choosing: list[Ids]
    test: list[Ids]
    long_test: list[Ids]
    used: list[str]  # Fingerprints of the documents that helped to make the programs.
    used_tokens: list[str] = field(repr=False)  # Fingerprints of their token ids, which other texts may share.
    # What follows from the fields above stays out of the repr, by which a resumed run knows its documents.
    max_tokens: int = field(repr=False)
    prompts: Sequence[PromptPair] = field(default=(), repr=False)  # Those of all three splits, the test first.
    notes: Sequence[str] = field(default=(), repr=False)

    def as_stored(self) -> HeadsDocuments:
        """Return the content of documents.json."""
        prompts = [vars(pair) for pair in self.prompts[: len(self.test)]]
        return HeadsDocuments.model_validate(vars(self) | {"scored": self.test, "prompts": prompts})


def split_documents(
    texts: list[str], task: TextTask, counts: DocumentCounts, tokenizer: Tokenizer, long_tokens: int
) -> Split:
    """Split `texts`. Those that the model reads as the same tokens count once, so that none is in two splits."""
    distinct = {tuple(tokenizer.encode(text, task.max_tokens)): text for text in texts}
    short = {text: ids for ids, text in distinct.items() if len(ids) >= tokenizer.fewest}
    check_told_apart(len(texts), len(distinct), MIN_DOCUMENTS, task)
    _check_enough(len(short), task)
    test, choosing, fitting = counts.divide(list(short))

    def longest(group: list[str], count: int) -> dict[str, Ids]:
        read = {text: tuple(tokenizer.encode(text, long_tokens)) for text in group}
        ranked = sorted(read, key=lambda text: -len(read[text]))[:count]
        return {text: read[text] for text in ranked if len(read[text]) >= 2 * task.max_tokens}

    long_fitting = longest(fitting, min(counts.long, len(fitting) // 4))
    reach = max(map(len, long_fitting.values()), default=0)  # The text-blind baseline knows no longer text.
    return Split(
        fitting=[*(short[text] for text in fitting if text not in long_fitting), *long_fitting.values()],
        choosing=[short[text] for text in choosing],
        test=[short[text] for text in test],
        long_test=[tuple(tokenizer.encode(text, reach)) for text in longest(test, counts.long) if reach],
        used=[fingerprint(text) for text in (*fitting, *choosing)],
        used_tokens=[ids_fingerprint(short[text]) for text in (*fitting, *choosing)],
        max_tokens=task.max_tokens,
    )


def split_prompts(sample: "PromptSample", counts: DocumentCounts) -> Split:
    """Split the prompts. They are read whole, so there are no long ones."""
    keys = counts.divide(list(sample.pairs))
    test, choosing, fitting = ([sample.pairs[key].ids for key in part] for part in keys)
    return Split(
        fitting=fitting,
        choosing=choosing,
        test=test,
        long_test=[],
        used=[*keys[2], *keys[1]],
        used_tokens=[ids_fingerprint(ids) for ids in (*fitting, *choosing)],
        max_tokens=max(map(len, (*test, *choosing, *fitting))),
        prompts=[sample.pairs[key] for part in keys for key in part],
        notes=sample.notes,
    )


def _check_enough(count: int, task: TextTask) -> None:
    if count < MIN_DOCUMENTS:
        raise UserError(
            f"{task.name} has too little text to hold some out: {count} distinct documents of two tokens or more, "
            f"and at least {MIN_DOCUMENTS} are needed. A document is a line, or the text between <|endoftext|> lines."
        )
