"""The sets of inputs in which a counterexample is sought: all sequences, a task's valid inputs, or a file's layouts.

An input is a sequence of *steps*, such as tokens. Its *offset* is the position of the first one.
"""

from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple, Protocol, Self

from numpy.random import Generator

from w2c.tasks.tokens.base import Alphabet, Example

Steps = tuple[Any, ...]  # A step is a token id, a tuple of numbers, or anything else that can be hashed.


class Case(NamedTuple):
    """One input, and the position at which it starts."""

    steps: Steps
    offset: int = 0


class Domain:
    """Every sequence of some symbols. A subclass may allow fewer, or know better how to draw them.

    Args:
        symbols: The steps that an input may have, simplest first. Neighbours in this order count as similar.
        lengths: The sizes that it may have, in rising order.
        positions: With this, an input may start at any offset at which it fits into so many positions.
    """

    excluded: Container[Case] = ()  # A search never runs these.

    def __init__(self, symbols: Sequence[Hashable], lengths: Sequence[int], positions: int | None = None) -> None:
        self.symbols, self.lengths, self.positions = symbols, lengths, positions
        self.rank = {symbol: index for index, symbol in enumerate(symbols)}

    def size(self, steps: Steps) -> int | None:
        """Return the size of an input, or None if it is not valid."""
        return len(steps) if len(steps) in self.lengths else None

    def holds(self, case: Case) -> bool:
        """Return whether an input and its offset are valid."""
        return self.size(case.steps) is not None and case.offset in self.offsets(case.steps)

    def cost(self, steps: Steps) -> int:
        """Return the number of steps for which a network must run on a valid input."""
        return len(steps)

    def offsets(self, steps: Steps) -> range:
        """Return the positions at which a valid input may start."""
        return range(1 if self.positions is None else self.positions - len(steps) + 1)

    def draw(self, rng: Generator, size: int) -> Steps:
        """Return a typical valid input of this size."""
        return tuple(self.symbols[index] for index in rng.integers(len(self.symbols), size=size))

    def every(self, size: int) -> Iterable[Steps] | None:
        """Yield all valid inputs of this size, or return None if they cannot be listed."""
        return product(self.symbols, repeat=size)

    def simpler(self, step: Any) -> Iterable[Any]:
        """Return a few steps that are simpler than this one, simplest first."""
        return self.symbols[: min(2, self.rank.get(step, 0))]


class TokenDomain(Domain):
    """Inputs of a small transformer, each of which stands for an example with supervised positions."""

    has_rule = False  # Whether a rule says which inputs are valid and what their targets are.
    knows_scoring = True  # Whether it is known which positions of each input are supervised. A proof needs that.
    description: str  # It completes "on all 100 ...".

    def laid_out(self, steps: Steps) -> Example | None:
        """Return the example at offset 0, or None if the input is not valid."""
        raise NotImplementedError

    def case(self, example: Example) -> Case:
        """Return the input that gives this example."""
        raise NotImplementedError

    def example(self, case: Case) -> Example:
        """Return the example for a valid input."""
        example = self.laid_out(case.steps)
        assert example is not None
        return replace(example, position_offset=case.offset, target=example.target if self.has_rule else None)

    def for_training(self, test: Iterable[Example]) -> Self:
        """Return the domain without the test inputs, and with examples that have no targets."""
        rest = copy(self)
        rest.excluded, rest.has_rule = set(map(self.case, test)), False
        return rest

    def size(self, steps: Steps) -> int | None:
        example = self.laid_out(steps) if steps else None
        return example.length if example and example.length in self.lengths else None

    def cost(self, steps: Steps) -> int:
        return len(self.example(Case(steps)).input_ids)


class RuledTask(Protocol):
    """A task whose rule says which inputs are valid, as `BuiltinTask`'s does. Extraction may not import that class."""

    @property
    def name(self) -> str: ...
    @property
    def max_length(self) -> int: ...
    @property
    def random_offsets(self) -> bool: ...
    @property
    def letters(self) -> Sequence[str]: ...
    @property
    def lengths(self) -> Sequence[int]: ...
    def question(self, rng: Generator, length: int) -> list[int]: ...
    def questions(self, length: int) -> Iterator[list[int]]: ...
    def laid_out(self, question: Sequence[int]) -> Example | None: ...
    def offsets(self, example: Example, alphabet: Alphabet) -> range: ...


class TaskDomain(TokenDomain):
    """The valid inputs of a built-in task. The steps are those of the question, or of the word."""

    has_rule = True

    def __init__(self, task: RuledTask, alphabet: Alphabet) -> None:
        super().__init__(range(len(task.letters)), [length for length in task.lengths if length <= task.max_length])
        self._task, self._alphabet = task, alphabet
        where = "every offset" if task.random_offsets else "offset 0"
        self.description = f"valid inputs of {task.name} up to length {task.max_length}, at {where}"
        self._laid_out = lru_cache(4096)(task.laid_out)

    def laid_out(self, steps: Steps) -> Example | None:
        return self._laid_out(steps)

    def case(self, example: Example) -> Case:
        ids = example.input_ids
        end = next((at for at in range(1, len(ids)) if ids[at] not in self.rank), len(ids))
        return Case(ids[1:end], example.position_offset)

    def offsets(self, steps: Steps) -> range:
        return self._task.offsets(self.example(Case(steps)), self._alphabet)

    def draw(self, rng: Generator, size: int) -> Steps:
        return tuple(self._task.question(rng, size))

    def every(self, size: int) -> Iterator[Steps]:
        return map(tuple, self._task.questions(size))


class RowsDomain(TokenDomain):
    """Inputs that are laid out like some given rows, where no rule says what is valid.

    Such an input has a row's length, markers and supervised positions, and elsewhere any tokens that the rows use. It
    has no targets.
    """

    description = "inputs that have the tokens, the offsets and a layout of the test sequences"

    def __init__(self, rows: Sequence[Example], alphabet: Alphabet) -> None:
        tokens = {token for row in rows for token in row.input_ids} - set(alphabet.special)
        super().__init__(sorted(tokens), sorted({row.length for row in rows}))
        self._rows = {row.key: row.unlabelled() for row in rows}
        self._layouts = {self._layout(row.input_ids): row for row in reversed(rows)}
        self.knows_scoring = all(
            row.supervised == self._layouts[self._layout(row.input_ids)].supervised for row in rows
        )
        self._by_size: dict[int, list[Example]] = {}
        for row in rows:
            self._by_size.setdefault(row.length, []).append(row)
        starts = [row.position_offset for row in rows]
        self._first, self._last, self._positions = min(starts), max(starts), alphabet.positions

    def _layout(self, steps: Steps) -> Steps:
        return tuple(None if token in self.rank else token for token in steps)

    def laid_out(self, steps: Steps) -> Example | None:
        row = self._layouts.get(self._layout(steps))
        return row and Example(steps, 0, row.supervised, row.length)

    def case(self, example: Example) -> Case:
        return Case(*example.key)

    def example(self, case: Case) -> Example:
        return self._rows.get(case) or super().example(case)

    def cost(self, steps: Steps) -> int:
        return len(steps)

    def offsets(self, steps: Steps) -> range:
        return range(self._first, min(self._last, self._positions - len(steps)) + 1)

    def draw(self, rng: Generator, size: int) -> Steps:
        return self._by_size[size][rng.integers(len(self._by_size[size]))].input_ids

    def every(self, size: int) -> Iterator[Steps]:
        for layout, row in self._layouts.items():
            if row.length == size:
                yield from product(*(self.symbols if token is None else (token,) for token in layout))
