"""`task=sequences`: the user's own token sequences, from a JSONL file."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

from w2c.runs.errors import UserError
from w2c.runs.seeds import stream
from w2c.runs.settings import settings
from w2c.tasks.files import Encoding, read_records
from w2c.tasks.tokens.base import Alphabet, Decision, Example, Splits, SplitSizes, TokenTask
from w2c.tasks.tokens.records import read_example

MIN_SEQUENCES = 12  # A file with fewer distinct sequences is refused.
MAX_FOUND_MARKERS = 4  # If more tokens stand once in every sequence, none is taken for a marker.
MAX_BYTES = 256 << 20


@settings
class SequencesTask(TokenTask):
    """The sequences in the user's file. `conf/task/sequences.yaml` explains the keys."""

    path: Path
    decision: Decision | None = None
    vocab: tuple[str, ...] | None = None
    special: tuple[int | str, ...] | None = None
    name: str = "sequences"
    encoding: Encoding | None = None

    @property
    def rule(self) -> Decision:
        """The rule that `decision` names. Without one it is `multilabel` if any target is a list, or else `argmax`."""
        if self.decision is not None:
            return self.decision
        targets = (record.get("target") for _, record in read_records(self.path, MAX_BYTES, self.encoding))
        listed = any(isinstance(entry, list) for target in targets if isinstance(target, list) for entry in target)
        return "multilabel" if listed else "argmax"

    def alphabet(self, vocabulary: int, positions: int, markers: Sequence[int] = ()) -> Alphabet:
        tokens = self.vocab or tuple(str(index) for index in range(vocabulary))
        if len(tokens) != vocabulary:
            raise UserError(f"task.vocab names {len(tokens)} tokens, and the model has {vocabulary}.")
        if len(set(tokens)) != vocabulary:
            raise UserError(f"task.vocab names {next(name for name in tokens if tokens.count(name) > 1)!r} twice.")
        special = set(markers) if self.special is None else {_token_id(token, tokens) for token in self.special}
        return Alphabet(tokens, tuple(sorted(special)), positions)

    def splits(self, alphabet: Alphabet, sizes: SplitSizes, seed: int) -> Splits:
        examples = _distinct(self.path, _read_lines(self.path, alphabet, self.encoding))
        if len(examples) < MIN_SEQUENCES:
            raise UserError(
                f"{self.path} has {len(examples)} different sequences. "
                f"Holding some out needs at least {MIN_SEQUENCES}, and a sound verdict some hundreds."
            )
        examples = [examples[index] for index in stream(seed, "split").permutation(len(examples))]
        test = min(sizes.test, len(examples) // 3)
        validation = test + min(sizes.validation, len(examples) // 3)
        return Splits(examples[validation:][: sizes.fit], examples[test:validation], examples[:test])

    def with_markers(self, alphabet: Alphabet, examples: Sequence[Example]) -> Alphabet:
        """Return the alphabet with each token that stands exactly once in every sequence as a marker."""
        counts = [Counter(example.input_ids) for example in examples]
        once = {token for token in counts[0] if all(count[token] == 1 for count in counts)}
        if self.special is not None or len(once) > MAX_FOUND_MARKERS:
            return alphabet
        return replace(alphabet, special=tuple(sorted({*alphabet.special, *once})))


def _token_id(token: int | str, tokens: tuple[str, ...]) -> int:
    if isinstance(token, int) and 0 <= token < len(tokens):
        return token
    if token not in tokens:
        raise UserError(f"task.special has {token!r}, which is not an id below {len(tokens)} or a name in task.vocab.")
    return tokens.index(token)


def read_sequences(path: Path, alphabet: Alphabet) -> list[Example]:
    """Return an example for each record of a JSONL file or a JSON array, or refuse a bad record by its line."""
    return [example for _, example in _read_lines(path, alphabet, encoding=None)]


def _read_lines(path: Path, alphabet: Alphabet, encoding: str | None) -> Iterator[tuple[int, Example]]:
    for line, record in read_records(path, MAX_BYTES, encoding):
        try:
            yield line, read_example(record, alphabet)
        except ValueError as error:
            raise UserError(f"{path}, line {line}: {error}.") from None


def _distinct(path: Path, lines: Iterable[tuple[int, Example]]) -> list[Example]:
    """Return each sequence once. Repeats that are scored differently are refused, since only one could be kept."""

    def scored(example: Example) -> object:
        targets = compress(example.target or (), example.supervised)
        return example.supervised, [set(entry) if isinstance(entry, tuple) else entry for entry in targets]

    seen: dict[object, tuple[int, Example]] = {}
    for line, example in lines:
        if (earlier := seen.get(example.key)) and scored(earlier[1]) != scored(example):
            raise UserError(
                f"{path}, lines {earlier[0]} and {line}: the same sequence has different targets or supervised "
                "positions. Give it one record, or leave out all targets and supervise the same positions."
            )
        seen[example.key] = line, example
    return [example for _, example in seen.values()]
