"""Text and JSON records from files as people really save them."""

import json
import re
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from charset_normalizer import from_bytes
from pydantic import AfterValidator

from w2c.runs.errors import UserError

MAX_BYTES = 1 << 30

# With every code page to choose from, detection garbles short Windows-1252 tables. Any other encoding must be named.
# With ASCII among them, the library settles for UTF-8 that reads well before it has tried the others.
_DETECTED = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
# Not preemptive: a document that quotes "charset=cp1252" need not be in that encoding.
_detect = partial(from_bytes, cp_isolation=_DETECTED, preemptive_behaviour=False)
# How garbled the library may find a text. Prose gets its default, since at 0.5 it takes UTF-8 that is cut short for
# Windows-1252. A table of amounts such as "7 €" needs more, and garbled words would not change its numbers.
PROSE_MESS, TABLE_MESS = 0.2, 1.0
_NEXT_RECORD = re.compile(r"[^\s,\ufeff]")  # Files that were joined may each have brought a byte order mark.


def _text_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError("It is not the name of a text encoding, such as utf-8, cp1251 or shift_jis") from None
    return name


Encoding = Annotated[str, AfterValidator(_text_encoding)]


def check_file(path: Path, max_bytes: int = MAX_BYTES) -> None:
    """Refuse a path that is missing, a folder or too large, before reading it."""
    if not path.is_file():
        raise UserError(f"{path} is a folder, not a file." if path.is_dir() else f"{path} does not exist.")
    if (size := path.stat().st_size) > max_bytes:
        raise UserError(f"{path} has {size / 2**20:,.0f} MB, and the limit is {max_bytes / 2**20:,.0f} MB.")


def read_text(
    path: Path,
    max_bytes: int = MAX_BYTES,
    encoding: str | None = None,
    *,
    key: str | None = "task.encoding",
    mess: float = PROSE_MESS,
) -> str:
    """The text of a file, with `\\n` at the line ends.

    Args:
        path: The file.
        max_bytes: A larger file is refused unread.
        encoding: The file's encoding. Without it, UTF-8, UTF-16, UTF-32 and Windows-1252 are told apart.
        key: The config key that sets `encoding`, for the message; None where there is no such key.
        mess: The most that detection allows of odd signs and letters, by charset-normalizer's measure.
    """
    check_file(path, max_bytes)
    data = path.read_bytes()
    try:
        decoded = data.decode(encoding) if encoding else _detect(data, threshold=mess).best()
    except UnicodeError as error:
        raise UserError(f"{path} is not {encoding} text: {error}.") from None
    if decoded is None or "\0" in (text := str(decoded)):
        remedy = f", or name its encoding, as in {key}=cp1251" if key else ""
        raise UserError(
            f"{path} is a binary file, is cut short, or is text in another encoding than UTF-8, UTF-16, UTF-32 and "
            f"Windows-1252. Save it as UTF-8{remedy}."
        )
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a").lstrip("\ufeff")
    if not text.strip():
        raise UserError(f"{path} is empty.")
    return text


def read_records(
    path: Path, max_bytes: int = MAX_BYTES, encoding: str | None = None, *, key: str | None = "task.encoding"
) -> list[tuple[int, dict[str, Any]]]:
    """The objects of a JSONL file or of a JSON array, each with the line on which it starts.

    The arguments are as for `read_text`.
    """
    text = read_text(path, max_bytes, encoding, key=key).rstrip()
    if text.lstrip().startswith("["):  # Without its brackets, an array reads like JSONL.
        if not text.endswith("]"):
            raise UserError(f"{path}: the JSON array is not closed, or text follows it.")
        text = text[:-1].replace("[", "", 1)
    records, line, start, end = [], 1, 0, 0
    while found := _NEXT_RECORD.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            record, end = json.JSONDecoder().raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path}, line {line}: not valid JSON ({error}).") from None
        if not isinstance(record, dict):
            raise UserError(f"{path}, line {line}: expected a JSON object in braces, found {json.dumps(record):.40}.")
        records.append((line, record))
    if not records:
        raise UserError(f"{path} holds no records.")
    return records
