"""Reads text and JSON records from users' files, in any common encoding."""

import json
import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

from bs4 import UnicodeDammit
from pydantic import AfterValidator

from w2c.runs.errors import UserError
from w2c.runs.progress import say
from w2c.tasks.formats import file_format

MAX_BYTES = 1 << 30

# What a file may be read as when its encoding is not named. UTF-16 and UTF-32 are known by their byte order marks.
_UNNAMED_ENCODINGS = ("utf-8", "utf-16le", "utf-16be", "utf-32le", "utf-32be", "windows-1252")
_NEXT_RECORD = re.compile(r"[^\s,\ufeff]")  # Files that were joined may each have brought a byte order mark.


def _text_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError("It is not the name of a text encoding, such as utf-8, cp1251 or shift_jis") from None
    return name


Encoding = Annotated[str, AfterValidator(_text_encoding)]


def check_file(path: Path, max_bytes: int = MAX_BYTES, readable: Sequence[str] = ("text", "JSON")) -> str:
    """Return the format of a file, or refuse one that is missing, too large or not `readable`, before reading it."""
    if not path.is_file():
        raise UserError(f"{path} is a folder, not a file." if path.is_dir() else f"{path} does not exist.")
    if (size := path.stat().st_size) > max_bytes:
        raise UserError(f"{path} has {size / 2**20:,.0f} MB, and the limit is {max_bytes / 2**20:,.0f} MB.")
    return file_format(path, readable)


def read_text(
    path: Path,
    max_bytes: int = MAX_BYTES,
    encoding: str | None = None,
    *,
    key: str | None = "task.encoding",
    notes: list[str] | None = None,
) -> str:
    """Return the text of a file, with `\\n` at the line ends.

    Args:
        path: The file. It may start with `~`.
        max_bytes: A larger file is refused unread.
        encoding: The file's encoding. Without it, valid UTF-8 is UTF-8, a byte order mark identifies UTF-16 and
            UTF-32, and other text is taken for Windows-1252. The user is told when the file was not read as UTF-8.
        key: The config key that sets `encoding`, for the messages; None where there is no such key.
        notes: A list that receives the sentences about the encoding, of which the first names it. Without it,
            they are printed.
    """
    check_file(path := path.expanduser(), max_bytes)
    if not (data := path.read_bytes()).removeprefix(BOM_UTF8):
        raise UserError(f"{path} is empty.")
    remedy = "save it as UTF-8" + (f", or name its encoding, as in {key}=cp1251" if key else "")
    if encoding:
        try:
            text, taken = data.decode(encoding), None
        except UnicodeError as error:
            raise UserError(f"{path} is not {encoding} text: {error}.") from None
    else:
        decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])  # In turn, after a byte order mark.
        text, taken = decoded.unicode_markup or "", decoded.original_encoding
    if "\0" in text or (taken and (taken not in _UNNAMED_ENCODINGS or decoded.contains_replacement_characters)):
        raise UserError(
            f"{path} is a binary file, is cut short, or is text in another encoding than UTF-8, Windows-1252, and "
            f"UTF-16 or UTF-32 with a byte order mark. If it is text, {remedy}."
        )
    if taken and taken != "utf-8":
        sentences = [f"The file {path.name} is not UTF-8, and was read as {taken}."]
        if taken == "windows-1252" and (example := re.search(r"\w{0,12}[^\0-\x7f]+\w{0,12}", text)):
            sentences.append(f"If {example[0][:40]!r} is garbled, {remedy}.")
        if notes is None:
            say(" ".join(sentences))
        else:
            notes += sentences
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a").lstrip("\ufeff")
    if not text.strip():
        raise UserError(f"{path} is empty.")
    return text


def read_records(
    path: Path, max_bytes: int = MAX_BYTES, encoding: str | None = None, *, key: str | None = "task.encoding"
) -> list[tuple[int, dict[str, Any]]]:
    """Return the objects of a JSONL file or of a JSON array with their lines. The arguments are as for `read_text`."""
    if not (records := list(parse_records(read_text(path, max_bytes, encoding, key=key), path))):
        raise UserError(f"{path} holds no records.")
    return records


def parse_records(text: str, path: Path, line: int = 1) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each object of JSONL or of a JSON array, and the line on which it starts. `text` starts on `line`."""
    if text.lstrip().startswith("["):  # Without its brackets, an array reads like JSONL.
        if not text.rstrip().endswith("]"):
            raise UserError(f"{path}, line {line}: the JSON array is not closed, or text follows it.")
        text = text.rstrip()[:-1].replace("[", "", 1)
    start = end = 0
    while found := _NEXT_RECORD.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            record, end = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path}, line {line}: not valid JSON ({error}).") from None
        if not isinstance(record, dict):
            raise UserError(f"{path}, line {line}: expected a JSON object in braces, found {json.dumps(record):.40}.")
        yield line, record


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a key that occurs twice, of which `json` would keep only the last value."""
    if len(record := dict(pairs)) < len(pairs):
        raise ValueError(f"an object has the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r:.40} twice")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_json_object)
