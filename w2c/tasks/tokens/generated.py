"""Tasks that can draw any number of examples."""

import json
from abc import abstractmethod
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from typing import Annotated

from numpy.random import Generator
from pydantic import Field

from w2c.runs.errors import UserError, did_you_mean
from w2c.runs.seeds import stream
from w2c.runs.settings import settings
from w2c.tasks.tokens.algorithms import ALGORITHMS, Algorithm
from w2c.tasks.tokens.base import Alphabet, Decision, Example, Splits, SplitSizes, Target, TokenTask, length_bands
from w2c.tasks.tokens.languages import LANGUAGES, Language
from w2c.tasks.tokens.records import read_example

MARKERS = ("<bos>", "<sep>", "<eos>", "<pad>")
DRAWS_PER_EXAMPLE = 20  # Some tasks have so few inputs that most draws repeat an excluded one.


@settings
class GeneratedTask(TokenTask):
    """Subclass this for a task of your own. Its letters take the first ids, and `MARKERS` the last four."""

    name: str
    max_length: Annotated[int, Field(ge=1)] = 150
    random_offsets: bool = True

    @property
    @abstractmethod
    def letters(self) -> tuple[str, ...]: ...

    @property
    @abstractmethod
    def positions(self) -> int:
        """The context length of a model that is trained on this task."""

    @property
    def lengths(self) -> Sequence[int]:
        """The lengths that `example` can draw."""
        return range(1, self.max_length + 1)

    @abstractmethod
    def example(self, rng: Generator, length: int) -> Example:
        """Draw an example of this length, whose first token is at position 0."""

    def alphabet(self, vocabulary: int, positions: int, markers: Sequence[int] = ()) -> Alphabet:
        tokens = (*self.letters, *MARKERS)
        if vocabulary != len(tokens):
            raise UserError(
                f"The model has a vocabulary of {vocabulary} tokens, and task={self.name} has {len(tokens)}. "
                "Name the task that it was trained on, or bring its inputs with task=sequences."
            )
        alphabet = Alphabet(tokens, tuple(range(len(self.letters), len(tokens))), positions)
        self.sample(alphabet, stream(0, "longest example"), 1, self._lengths(1, self.max_length)[-1:])
        return alphabet

    def splits(self, alphabet: Alphabet, sizes: SplitSizes, seed: int, never_test: Container[object] = ()) -> Splits:
        """Draw at most `sizes` examples for each split. No test example has a key in `never_test`."""
        test = self.draw(alphabet, stream(seed, "test"), sizes.test, exclude=never_test)
        held_out = {example.key for example in test}
        fit = self.draw(alphabet, stream(seed, "fit"), sizes.fit, exclude=held_out)
        validation = self.draw(alphabet, stream(seed, "validation"), sizes.validation, exclude=held_out)
        if not fit or not validation:
            raise UserError(
                f"task={self.name} has too few different inputs to hold some out. "
                "Raise task.max_length, or set task.random_offsets=true."
            )
        return Splits(fit, validation, test)

    def draw(
        self, alphabet: Alphabet, rng: Generator, count: int, exclude: Container[object] = (), longest: int = 0
    ) -> list[Example]:
        """Draw up to `count` examples whose keys are not in `exclude`, with as many in each range of lengths.

        `longest` is where the ranges end, by default at `max_length`.
        """
        longest = longest or self.max_length
        bands = [band for low, high in length_bands(longest) if (band := [n for n in self.lengths if low <= n <= high])]
        examples: list[Example] = []
        for index, band in enumerate(bands):
            examples += self.sample(alphabet, rng, len(range(index, count, len(bands))), band, exclude)
        return examples

    def sample(
        self, alphabet: Alphabet, rng: Generator, count: int, lengths: Sequence[int], exclude: Container[object] = ()
    ) -> list[Example]:
        """Draw up to `count` examples, each with a length that is chosen uniformly from `lengths`."""
        examples: list[Example] = []
        for _ in range(count * DRAWS_PER_EXAMPLE):
            example = self._checked(self.example(rng, lengths[int(rng.integers(len(lengths)))]), alphabet)
            if not (offsets := self.offsets(example, alphabet)):
                raise UserError(
                    f"An input of task={self.name} of length {example.length} has {len(example.input_ids)} tokens, and "
                    f"the model has {alphabet.positions} positions. Lower task.max_length."
                )
            example = replace(example, position_offset=int(rng.integers(len(offsets))) if self.random_offsets else 0)
            if example.key not in exclude:
                examples.append(example)
            if len(examples) == count:
                break
        return examples

    def offsets(self, example: Example, alphabet: Alphabet) -> range:
        """Return the positions at which an example may start. There are none if it is too long for the model."""
        fitting = range(self._usable(alphabet.positions) - len(example.input_ids) + 1)
        return fitting if self.random_offsets else fitting[:1]

    def _checked(self, example: Example, alphabet: Alphabet) -> Example:
        """Check an example from a user's subclass, and convert its lists and NumPy values to tuples and numbers."""
        record = json.loads(json.dumps(vars(example), default=lambda value: value.tolist()))
        try:
            return read_example(record | {"position_offset": 0}, replace(alphabet, positions=len(example.input_ids)))
        except ValueError as error:
            raise UserError(f"task={self.name} drew a faulty example of length {example.length}: {error}.") from None

    def _usable(self, positions: int) -> int:
        return positions

    def _lengths(self, low: int, high: int) -> list[int]:
        if not (lengths := [length for length in self.lengths if low <= length <= high]):
            raise UserError(f"task={self.name} has no input of length {high} or less. Raise task.max_length.")
        return lengths


@settings
class BuiltinTask(GeneratedTask):
    """One of the 24 tasks of arXiv 2602.08857, with the vocabulary and layout of the published checkpoints."""

    max_length: Annotated[int, Field(ge=1, le=150)] = 150

    def __post_init__(self) -> None:
        if self.name not in (known := [*ALGORITHMS, *LANGUAGES]):
            raise ValueError(f"there is no token task named {self.name!r}.{did_you_mean(self.name, known)}")

    @property
    def _definition(self) -> Algorithm | Language:
        return ALGORITHMS.get(self.name) or LANGUAGES[self.name]

    @property
    def rule(self) -> Decision:
        return "argmax" if isinstance(self._definition, Algorithm) else "multilabel"

    @property
    def letters(self) -> tuple[str, ...]:
        return self._definition.letters

    @property
    def positions(self) -> int:
        return self._definition.positions

    @property
    def lengths(self) -> Sequence[int]:
        return self._definition.lengths

    def example(self, rng: Generator, length: int) -> Example:
        example = self.laid_out(self.question(rng, length))
        assert example is not None
        return example

    def question(self, rng: Generator, length: int) -> list[int]:
        """Draw the part of an input that is free: a question, or a word of the language."""
        return self._ids(self._definition.draw(rng, length))

    def questions(self, length: int) -> Iterator[list[int]]:
        """Yield every valid question, or every word, of this length."""
        return map(self._ids, self._definition.every(length))

    def _ids(self, drawn: list[int] | str) -> list[int]:
        return [self.letters.index(letter) for letter in drawn] if isinstance(drawn, str) else drawn

    def laid_out(self, question: Sequence[int]) -> Example | None:
        """Return the example that a question or a word makes, with its targets, or None if it is not valid."""
        task, question = self._definition, list(question)
        bos, sep, eos = range(len(task.letters), len(task.letters) + 3)
        targets: list[Target]
        if isinstance(task, Algorithm):
            if (answer := task.solve(question)) is None:
                return None
            answer, length = [*answer, eos] if task.ends_with_eos else answer, task.length(question)
            ids, targets = [bos, *question, sep, *answer], [None, *(None for _ in question), *answer, None]
        else:
            if (states := task.states("".join(task.letters[index] for index in question))) is None:
                return None
            allowed = {
                state: (*sorted(map(task.letters.index, moves)), *([eos] if state in task.accepting else []))
                for state, moves in task.moves.items()
            }
            ids, targets, length = [bos, *question, eos], [*map(allowed.get, states), None], len(question)
        return Example(tuple(ids), 0, tuple(target is not None for target in targets), length, tuple(targets))

    def _checked(self, example: Example, alphabet: Alphabet) -> Example:
        return example

    def _usable(self, positions: int) -> int:
        # The published models keep a last position for `<eos>`, and never trained it on a task that has none.
        unused = isinstance(self._definition, Algorithm) and not self._definition.ends_with_eos
        return positions - unused
