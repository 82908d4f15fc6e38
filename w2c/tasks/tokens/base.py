"""What every token task provides: an alphabet, a decision rule and examples."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from w2c.drasp.bases import output_names

Decision = Literal["argmax", "multilabel"]
Target = int | tuple[int, ...] | None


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
        """All that a network sees of it."""
        return self.input_ids, self.position_offset

    def unlabelled(self) -> "Example":
        """The example without its target, as extraction gets it."""
        return replace(self, target=None)

    def record(self) -> dict[str, Any]:
        """The example as a line of a sequences file."""
        record = {
            "input_ids": self.input_ids,
            "position_offset": self.position_offset,
            "supervised": [int(flag) for flag in self.supervised],
            "length": self.length,
        }
        return record if self.target is None else record | {"target": self.target}


@dataclass(frozen=True)
class Alphabet:
    """The name of each token id, the ids that are markers rather than content, and the number of positions."""

    tokens: tuple[str, ...]
    special: tuple[int, ...]
    positions: int
    outputs: int | None = None  # The number of logits, if the model does not have one for each token.

    @property
    def output_names(self) -> Sequence[str]:
        """What each logit stands for."""
        return output_names(self.tokens, self.outputs)


@dataclass(frozen=True)
class Splits:
    """Examples to fit programs on, to choose among them, and to measure the chosen one. The test shares none."""

    fit: list[Example]
    validation: list[Example]
    test: list[Example]


@dataclass(frozen=True)
class SplitSizes:
    fit: int
    validation: int
    test: int


class TokenTask(ABC):
    """A source of token sequences for `w2c decompile`."""

    name: str

    @property
    @abstractmethod
    def rule(self) -> Decision:
        """How logits become a prediction: the largest, or the set of those above 0."""

    @abstractmethod
    def alphabet(self, vocabulary: int, positions: int, markers: Sequence[int] = ()) -> Alphabet:
        """The alphabet for a model of these sizes, whose config names `markers`. Refuses a model that does not fit."""

    @abstractmethod
    def splits(self, alphabet: Alphabet, sizes: SplitSizes, seed: int) -> Splits:
        """At most `sizes` examples."""

    def with_markers(self, alphabet: Alphabet, examples: Sequence[Example]) -> Alphabet:
        """The alphabet with any further special tokens that these examples reveal."""
        return alphabet


def length_bands(longest: int) -> list[tuple[int, int]]:
    """Three bands of equal width that cover 1 to `longest`."""
    width = -(-longest // 3)
    return [(low, min(low + width - 1, longest)) for low in range(1, longest + 1, width)]
