"""What every token task provides: an alphabet, a decision rule and examples."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from w2c.drasp.bases import output_names

Decision = Literal["argmax", "multilabel", "real"]
VALUE_TOLERANCE = 0.01  # Real outputs agree if they differ by at most this much, plus this share of their size.


class RealOutput(float):
    """A real output, which equals any number within the tolerance. Sets and counters group values by their text."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, int | float) and abs(self - other) <= VALUE_TOLERANCE * (1 + abs(self + other) / 2)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(round(self, 2))

    def __repr__(self) -> str:
        return f"{round(self, 3) + 0:g}"


Target = int | tuple[int, ...] | RealOutput | None


@dataclass(frozen=True)
class Example:
    """One sequence. `length` is the task's size, by which results are grouped, and not always the token count."""

    input_ids: tuple[int, ...]
    position_offset: int
    supervised: tuple[bool, ...]
    length: int
    target: tuple[Target, ...] | None = None

    @property
    def key(self) -> tuple[tuple[int, ...], int]:
        """The token ids and the offset, which are all that a network sees of the example."""
        return self.input_ids, self.position_offset

    def unlabelled(self) -> "Example":
        """Return the example without its target, which extraction must not see."""
        return replace(self, target=None)

    def record(self) -> dict[str, Any]:
        """Return the example as a record of a sequences file."""
        record = {
            "input_ids": self.input_ids,
            "position_offset": self.position_offset,
            "supervised": [int(flag) for flag in self.supervised],
            "length": self.length,
        }
        field = "value" if any(isinstance(entry, RealOutput) for entry in self.target or ()) else "target"
        return record if self.target is None else record | {field: self.target}


@dataclass(frozen=True)
class Alphabet:
    """The name of each token id, the ids that are markers rather than content, and the number of positions."""

    tokens: tuple[str, ...]
    special: tuple[int, ...]
    positions: int
    outputs: int | None = None  # The number of logits, if the model does not have one for each token.

    @property
    def output_names(self) -> Sequence[str]:
        """The name of the token or class that each logit stands for."""
        return output_names(self.tokens, self.outputs)


@dataclass(frozen=True)
class Splits:
    """The training (`fit`), validation and test examples. No test example is in either of the other splits."""

    fit: list[Example]
    validation: list[Example]
    test: list[Example]


@dataclass(frozen=True)
class SplitSizes:
    """The largest number of examples that each split may have."""

    fit: int
    validation: int
    test: int


class TokenTask(ABC):
    """A source of token sequences for `w2c decompile`."""

    name: str

    @property
    @abstractmethod
    def rule(self) -> Decision:
        """The rule that turns logits into a prediction: take the largest, those above 0, or their real values."""

    @abstractmethod
    def alphabet(self, vocabulary: int, positions: int, markers: Sequence[int] = ()) -> Alphabet:
        """Return the task's alphabet for a model, or refuse a model that does not fit the task.

        Args:
            vocabulary: The number of tokens that the model has.
            positions: The number of positions that it has.
            markers: The ids of the special tokens that its config names.
        """

    @abstractmethod
    def splits(self, alphabet: Alphabet, sizes: SplitSizes, seed: int) -> Splits:
        """Return the training, validation and test examples, with at most `sizes` in each split."""

    def with_markers(self, alphabet: Alphabet, examples: Sequence[Example]) -> Alphabet:
        """Return the alphabet with any further special tokens that these examples reveal."""
        return alphabet


def length_bands(longest: int) -> list[tuple[int, int]]:
    """Return the first and last length of three equally wide ranges that cover 1 to `longest`."""
    width = -(-longest // 3)
    return [(low, min(low + width - 1, longest)) for low in range(1, longest + 1, width)]
