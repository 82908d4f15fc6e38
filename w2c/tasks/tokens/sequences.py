"""`task=sequences`: the user's own token sequences, from a JSONL file."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from w2c.runs.errors import UserError
from w2c.runs.seeds import stream
from w2c.runs.settings import settings
from w2c.tasks.files import read_records
from w2c.tasks.tokens.base import Alphabet, Decision, Example, Splits, SplitSizes, Target, TokenTask

MIN_SEQUENCES = 12
MAX_FOUND_MARKERS = 4
MAX_BYTES = 256 << 20


@settings
class SequencesTask(TokenTask):
    path: Path
    decision: Decision | None = None
    vocab: tuple[str, ...] | None = None
    special: tuple[int | str, ...] | None = None
    name: str = "sequences"

    @property
    def rule(self) -> Decision:
        """`decision`; without it, `multilabel` if the file's targets are lists."""
        if self.decision is not None:
            return self.decision
        targets = (record.get("target") for _, record in read_records(self.path, MAX_BYTES))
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
        examples = list({example.key: example for example in read_sequences(self.path, alphabet)}.values())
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
        """A token that stands exactly once in every sequence is a marker, such as a separator."""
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
    examples = []
    for line, record in read_records(path, MAX_BYTES):
        try:
            examples.append(_example(record, alphabet))
        except ValueError as error:
            raise UserError(f"{path}, line {line}: {error}.") from None
    return examples


def _example(record: dict[str, Any], alphabet: Alphabet) -> Example:
    if "input_ids" not in record:
        raise ValueError(f"the field input_ids is missing; there are {', '.join(record) or 'none'}")
    if not isinstance(record["input_ids"], list) or not record["input_ids"]:
        raise ValueError("input_ids must be a list of token ids, and not empty")
    ids = tuple(_id(entry, "input_ids", alphabet) for entry in record["input_ids"])
    offset = _whole(record.get("position_offset", 0), "position_offset")
    if offset + len(ids) > alphabet.positions:
        raise ValueError(f"{len(ids)} tokens at offset {offset} do not fit the model's {alphabet.positions} positions")
    entries = _per_token(record, "target", len(ids))
    target = None if entries is None else tuple(_target(entry, alphabet) for entry in entries)
    flags = _per_token(record, "supervised", len(ids))
    if flags is None:
        flags = [True] * len(ids) if target is None else [entry is not None for entry in target]
    if any(flag not in (0, 1) for flag in flags):
        raise ValueError("supervised may hold only 0 and 1")
    if not any(flags):
        raise ValueError("no position is supervised")
    if target is not None and any(flag and entry is None for flag, entry in zip(flags, target, strict=True)):
        raise ValueError("a supervised position has no target")
    length = len(ids) if record.get("length") is None else max(1, _whole(record["length"], "length"))
    return Example(ids, offset, tuple(map(bool, flags)), length, target)


def _per_token(record: dict[str, Any], field: str, tokens: int) -> list[Any] | None:
    entries = record.get(field)
    if entries is not None and (not isinstance(entries, list) or len(entries) != tokens):
        raise ValueError(f"{field} must be a list with one entry for each of the {tokens} tokens")
    return entries


def _target(entry: Any, alphabet: Alphabet) -> Target:
    if entry is None or entry == -100:  # The label with which Hugging Face marks a position that is not scored.
        return None
    if isinstance(entry, list):
        return tuple(_id(item, "target", alphabet) for item in entry)
    return _id(entry, "target", alphabet)


def _id(entry: Any, field: str, alphabet: Alphabet) -> int:
    if (index := _whole(entry, field)) >= len(alphabet.tokens):
        raise ValueError(f"{field} has the id {index}, and the model's vocabulary ends at {len(alphabet.tokens) - 1}")
    return index


def _whole(entry: Any, field: str) -> int:
    whole = type(entry) is int or (type(entry) is float and entry.is_integer())
    if not whole or entry < 0:
        raise ValueError(f"{field} has {json.dumps(entry):.40}, which is not a whole number of 0 or more")
    return int(entry)
