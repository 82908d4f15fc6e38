"""Text and JSON records from files as people really save them."""

import codecs
import json
from pathlib import Path
from typing import Any

from w2c.runs.errors import UserError

MAX_BYTES = 1 << 30

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def check_file(path: Path, max_bytes: int = MAX_BYTES) -> None:
    """Refuse a path that is missing, a folder, empty or too large, before reading it."""
    if not path.is_file():
        raise UserError(f"{path} is a folder, not a file." if path.is_dir() else f"{path} does not exist.")
    size = path.stat().st_size
    if size == 0:
        raise UserError(f"{path} is empty.")
    if size > max_bytes:
        raise UserError(f"{path} has {size / 2**20:,.0f} MB, and the limit is {max_bytes / 2**20:,.0f} MB.")


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    """The text of a UTF-8, UTF-16, UTF-32 or Windows-1252 file, with `\\n` at the line ends."""
    check_file(path, max_bytes)
    text = _decode(path.read_bytes(), path).replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    sample = text[:65536]
    controls = sum(char < " " and char not in "\t\n\f\x1b" for char in sample)
    if "\0" in text or controls > len(sample) / 50:
        raise UserError(f"{path} is a binary file, not text.")
    if not text.strip():
        raise UserError(f"{path} is empty.")
    return text.lstrip("\ufeff")


def _decode(data: bytes, path: Path) -> str:
    encodings = [encoding for mark, encoding in _MARKS if data.startswith(mark)][:1] or _unmarked_encodings(data)
    for encoding in encodings:
        try:
            return data.decode(encoding)
        except UnicodeDecodeError as error:
            position = error.start
    raise UserError(f"{path} is a binary file, or text in an unknown encoding (byte {position}). Save it as UTF-8.")


def _unmarked_encodings(data: bytes) -> list[str]:
    # Latin text in UTF-16 has a zero in every other byte.
    even, odd = data[0:4096:2], data[1:4096:2]
    if odd.count(0) > len(odd) / 2 and even.count(0) < len(even) / 20:
        return ["utf-16-le"]
    if even.count(0) > len(even) / 2 and odd.count(0) < len(odd) / 20:
        return ["utf-16-be"]
    return ["utf-8", "cp1252"]


def read_records(path: Path, max_bytes: int = MAX_BYTES) -> list[tuple[int, dict[str, Any]]]:
    """The objects of a JSONL file or of a JSON array, each with the line on which it starts."""
    text = read_text(path, max_bytes)
    decoder = json.JSONDecoder()
    position = _skip(text, 0, "")
    in_array = text[position] == "["
    position = _skip(text, position + in_array, "")
    records = []
    line, counted = 1, 0
    while position < len(text) and not (in_array and text[position] == "]"):
        line, counted = line + text.count("\n", counted, position), position
        try:
            record, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise UserError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
        except (RecursionError, ValueError):
            raise UserError(f"{path}, line {line}: the JSON is nested too deeply or has a huge number.") from None
        if not isinstance(record, dict):
            raise UserError(f"{path}, line {line}: expected a JSON object in braces, found {json.dumps(record):.40}.")
        records.append((line, record))
        position = _skip(text, position, ",")
    if in_array and text[position:].strip() != "]":
        raise UserError(f"{path}: the JSON array is not closed, or text follows it.")
    if not records:
        raise UserError(f"{path} holds no records.")
    return records


def _skip(text: str, position: int, also: str) -> int:
    while position < len(text) and (text[position].isspace() or text[position] in also + "\ufeff"):
        position += 1
    return position
