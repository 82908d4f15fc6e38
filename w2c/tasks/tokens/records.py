"""Reading one record of a sequences file."""

import json
import re
from difflib import get_close_matches
from typing import Any

from w2c.tasks.tokens.base import Alphabet, Example, RealOutput, Target

OPTIONAL = ("position_offset", "supervised", "target", "length")
SYNONYMS = {"offset": "position_offset", "loss_mask": "supervised", "target_ids": "target"}
# A field with one of these words in its name probably holds the right outputs.
TARGET_WORDS = {
    *("label", "labels", "target", "targets", "tgt", "y", "ys", "class", "classes", "answer", "answers"),
    *("output", "outputs", "gold", "truth", "expected", "next", "completion", "result"),
}
PER_TOKEN = ("input_ids", "position_ids", "supervised", "target")


def read_example(record: dict[str, Any], alphabet: Alphabet) -> Example:
    """Return the record as an example, or raise a `ValueError` that says what is wrong with it."""
    if "input_ids" not in record:
        raise ValueError(f"the field input_ids is missing; there are {', '.join(record) or 'none'}")
    if not isinstance(record["input_ids"], list) or not record["input_ids"]:
        raise ValueError("input_ids must be a list of token ids, and not empty")
    _check_names(record)
    record = _unpadded(record)
    ids = tuple(_id(entry, "input_ids", len(alphabet.tokens), "vocabulary ends") for entry in record["input_ids"])
    offset = _offset(record, len(ids))
    if offset + len(ids) > alphabet.positions:
        raise ValueError(f"{len(ids)} tokens at offset {offset} do not fit the model's {alphabet.positions} positions")
    entries = _per_token(record, "target", len(ids))
    target = None if entries is None else tuple(_target(entry, alphabet) for entry in entries)
    if target is None and alphabet.outputs == 1 and (entries := _per_token(record, "value", len(ids))):
        target = tuple(map(_value, entries))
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


def _check_names(record: dict[str, Any]) -> None:
    """Refuse an unknown field that seems to stand for a missing one. Other unknown fields are ignored."""
    for name in (name for name in record if name not in (*OPTIONAL, *PER_TOKEN)):
        meant = get_close_matches(name.lower(), [*OPTIONAL, *SYNONYMS], n=1, cutoff=0.85)
        if meant and (field := SYNONYMS.get(meant[0], meant[0])) not in record:
            raise ValueError(f"the field {name!r} would be ignored; rename it to {field}, or remove it")
    if record.get("target") is None:
        for name, value in record.items():
            words = set() if value is None else set(map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)))
            if words & {"mask", "masks"} and name != "attention_mask" and "supervised" not in record:
                remedy = "Rename it to attention_mask if it marks padding, or to supervised if it marks what is scored"
                raise ValueError(f"the field {name!r} would be ignored. {remedy}, or remove the field")
            if words & TARGET_WORDS:
                remedy = _conversion(name, value)
                raise ValueError(f"the field {name!r} would be ignored. {remedy}, or remove the field")
    elif not isinstance(record["target"], list):
        raise ValueError(f"target is not a list. {_conversion('target', record['target'])}")


def _conversion(name: str, value: Any) -> str:
    """Say how to rewrite a field as `target`. The file does not tell which token predicts each of its values."""
    if isinstance(value, list):
        return (
            f"Its {name} may be shifted by one token or not. Write them as target, with each at the token that "
            "predicts it: for Hugging Face's labels that is labels[1:] + [null]"
        )
    return (
        "Write it as target, a list with the id of the right output at the token that predicts it and null "
        f"elsewhere: for the last token that is [null] * (len(input_ids) - 1) + [{name}]"
    )


def _unpadded(record: dict[str, Any]) -> dict[str, Any]:
    tokens = len(record["input_ids"])
    if (mask := _per_token(record, "attention_mask", tokens)) is None:
        return record
    real = mask.count(1)
    if not real or mask != [1] * real + [0] * (tokens - real):
        raise ValueError("attention_mask must be ones and then zeros; remove any other padding from the sequence")
    fields = (*PER_TOKEN, *(["value"] if isinstance(record.get("value"), list) else []))
    return record | {name: entries[:real] for name in fields if (entries := _per_token(record, name, tokens))}


def _offset(record: dict[str, Any], tokens: int) -> int:
    positions = _per_token(record, "position_ids", tokens)
    first = _whole(positions[0], "position_ids") if positions else 0
    offset = _whole(record.get("position_offset", first), "position_offset")
    if positions and positions != list(range(offset, offset + tokens)):
        raise ValueError(f"position_ids must count up by one from {offset}")
    return offset


def _per_token(record: dict[str, Any], field: str, tokens: int) -> list[Any] | None:
    entries = record.get(field)
    if entries is not None and (not isinstance(entries, list) or len(entries) != tokens):
        raise ValueError(f"{field} must be a list with one entry for each of the {tokens} tokens")
    return entries


def _target(entry: Any, alphabet: Alphabet) -> Target:
    if entry is None or entry == -100:  # The label with which Hugging Face marks a position that is not scored.
        return None
    limit = (alphabet.outputs, "outputs end") if alphabet.outputs else (len(alphabet.tokens), "vocabulary ends")
    if isinstance(entry, list):
        return tuple(_id(item, "target", *limit) for item in entry)
    return _id(entry, "target", *limit)


def _value(entry: Any) -> RealOutput | None:
    if entry is not None and (type(entry) not in (int, float) or not abs(entry) < 1e30):
        raise ValueError(f"value has {json.dumps(entry):.40}, which is not a finite number")
    return None if entry is None else RealOutput(entry)


def _id(entry: Any, field: str, count: int, what: str) -> int:
    if (index := _whole(entry, field)) >= count:
        raise ValueError(f"{field} has the id {index}, and the model's {what} at {count - 1}")
    return index


def _whole(entry: Any, field: str) -> int:
    whole = type(entry) is int or (type(entry) is float and entry.is_integer())
    if not whole or entry < 0:
        raise ValueError(f"{field} has {json.dumps(entry):.40}, which is not a whole number of 0 or more")
    return int(entry)
