"""Draws test documents that played no part in making the programs, and calibration documents to order the heads on."""

from collections.abc import Collection, Mapping
from typing import Annotated, TypeVar

from pydantic import Field, field_validator
from pydantic_core import PydanticUseDefault

from w2c.heads.record import UsedDocuments
from w2c.models.pretrained.tokens import Tokenizer, check_told_apart
from w2c.runs.errors import UserError
from w2c.runs.settings import settings
from w2c.tasks.text import TextTask, fingerprint

T = TypeVar("T")

_MIN_OF_EACH = 2  # The fewest test documents, and calibration documents, that give a standard error.


@settings
class DocumentCounts:
    """The most documents of each kind. With `baselines`, those are scored on only that many of the test documents."""

    test: Annotated[int, Field(ge=_MIN_OF_EACH, le=20_000)] = 100
    baselines: Annotated[int, Field(ge=1, le=20_000)] | None = None
    calibration: Annotated[int, Field(ge=_MIN_OF_EACH, le=5000)] = 64
    damage_tokens: Annotated[int, Field(ge=1, le=1_000_000)] = 256

    @field_validator("*", mode="before")
    @classmethod
    def _null_is_the_default(cls, count: object) -> object:
        if count is None:
            raise PydanticUseDefault
        return count

    def draw(self, task: TextTask, seed: int, used: Collection[str]) -> tuple[list[str], list[str]]:
        """Return test and calibration documents. `used` has the fingerprints of those that made the programs."""
        texts = task.sample(self.test + self.calibration + len(used), seed)
        return self.divide({fingerprint(text): text for text in texts}, used, task.name)

    def divide(self, documents: Mapping[str, T], used: Collection[str], name: str) -> tuple[list[T], list[T]]:
        """Split the documents of the task `name`, which come shuffled and by fingerprint, into test and calibration."""
        seen, count = set(used), len(documents)
        unseen = [document for key, document in documents.items() if key not in seen]
        test = unseen[: min(self.test, count - min(self.calibration, (count + 1) // 2))]
        # Unseen documents go first here too, since the programs fit their own a little too well.
        others = [*unseen[len(test) :], *(document for key, document in documents.items() if key in seen)]
        _check_enough(len(test), len(others), name)
        return test, others[: self.calibration]


def _check_enough(test: int, calibration: int, name: str) -> None:
    """Refuse a text that gives too few test or calibration documents."""
    if min(test, calibration) < _MIN_OF_EACH:
        raise UserError(
            f"{name} has too little text to hold some out: it needs {_MIN_OF_EACH} documents that the programs "
            f"were not made from and {_MIN_OF_EACH} more, each of two tokens or more. "
            "A document is a prompt, a line, or the text between <|endoftext|> lines."
        )


def encode_documents(
    tokenizer: Tokenizer, task: TextTask, texts: tuple[list[str], list[str]], made_from: UsedDocuments
) -> tuple[list[tuple[int, ...]], list[tuple[int, ...]]]:
    """Return test and calibration documents as ids. Those that the model reads as the same tokens count as one."""
    fewest = tokenizer.fewest
    encoded = [[tuple(tokenizer.encode(text, task.max_tokens)) for text in part] for part in texts]
    check_told_apart(sum(map(len, texts)), len({*encoded[0], *encoded[1]}), 2 * _MIN_OF_EACH, task)
    test = [ids for ids in dict.fromkeys(encoded[0]) if len(ids) >= fewest and not made_from.include(ids, tokenizer)]
    calibration = [ids for ids in dict.fromkeys(encoded[1]) if len(ids) >= fewest and ids not in test]
    _check_enough(len(test), len(calibration), task.name)
    return test, calibration
