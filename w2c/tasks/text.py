"""The documents that `synth-heads` and `replace-eval` read: from the user's file, the Hub, or the bundled set."""

import hashlib
import heapq
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from w2c.runs.errors import UserError
from w2c.runs.settings import settings
from w2c.tasks.chat import chat_document
from w2c.tasks.files import Encoding, check_file, parse_records, read_text
from w2c.tasks.hub import hub_rows

SEPARATOR = "<|endoftext|>"
MAX_DOCUMENT_CHARACTERS = 16_000  # This is more than the longest window of tokens needs.
MAX_FILE_BYTES = 64 << 30
STREAM_ABOVE_BYTES = 32 << 20
_MAX_LINE_CHARACTERS = 16 << 20
_LINES_THAT_SHOW_THE_LAYOUT = 2000
_TABLES = (".csv", ".tsv", ".xlsx", ".parquet")
_JSON_START = re.compile(r'\[?\s*\{\s*"')
_BUNDLED = Path(__file__).with_name("bundled_text.txt")


@settings
class TextTask:
    """A source of documents. A subclass supplies `name` and `read`."""

    max_tokens: Annotated[int, Field(ge=4, le=1024)] = 64
    min_characters: Annotated[int, Field(ge=1, le=MAX_DOCUMENT_CHARACTERS)] = 1

    @property
    def name(self) -> str:
        raise NotImplementedError

    def read(self) -> Iterable[str]:
        raise NotImplementedError

    def sample(self, count: int, seed: int) -> list[str]:
        """Return up to `count` distinct documents, in a random order that does not depend on the file's order.

        No more than `count` documents are held in memory.
        """
        kept: list[tuple[int, str]] = []  # A heap whose top is the document that ranks last.
        ranks: set[int] = set()
        for raw in self.read():
            document = raw.strip()[:MAX_DOCUMENT_CHARACTERS].encode("utf-8", "replace").decode("utf-8")
            rank = int(fingerprint(f"{seed}/{document}"), 16)
            if len(document) < self.min_characters or rank in ranks:
                continue
            ranks.add(rank)
            heapq.heappush(kept, (-rank, document))
            if len(kept) > count:
                ranks.remove(-heapq.heappop(kept)[0])
        return [document for _, document in sorted(kept, reverse=True)]


@settings
class TextFile(TextTask):
    """A file with a document on each line or between <|endoftext|> lines, or JSONL with `text` or `messages`.

    Several files make a mixed text. They give equal shares of a sample, and larger ones make up for one that is short.
    """

    path: Path | tuple[Path, ...]
    encoding: Encoding | None = None

    def __post_init__(self) -> None:
        if not self._paths:
            raise UserError("task.path is an empty list. Name at least one file.")

    @property
    def name(self) -> str:
        return " and ".join(path.name for path in self._paths)

    @property
    def _paths(self) -> tuple[Path, ...]:
        return (self.path,) if isinstance(self.path, Path) else self.path

    def read(self) -> Iterator[str]:
        return itertools.chain.from_iterable(read_documents(path.expanduser(), self.encoding) for path in self._paths)

    def sample(self, count: int, seed: int) -> list[str]:
        parts = [TextTask.sample(replace(self, path=path), count, seed) for path in self._paths]
        if empty := [path for path, part in zip(self._paths, parts, strict=True) if any(parts) and not part]:
            raise UserError(f"{empty[0]} has no document that is as long as task.min_characters.")
        in_turn = itertools.chain.from_iterable(itertools.zip_longest(*parts))
        drawn = set(list(dict.fromkeys(filter(None, in_turn)))[:count])
        # Splits are slices of this list, so each file's documents are spread evenly over it.
        shares = [[document for document in part if document in drawn] for part in parts]
        places = {document: (at + 0.5) / len(share) for share in shares for at, document in enumerate(share)}
        return sorted(places, key=places.__getitem__)


@settings
class BundledText(TextTask):
    """Short model-written passages of several kinds."""

    @property
    def name(self) -> str:
        return "the bundled text (model-written)"

    def read(self) -> Iterator[str]:
        return read_documents(_BUNDLED, "utf-8")


@settings
class HubText(TextTask):
    """The `text` column of the first `rows` rows of a Hub data set."""

    dataset: str
    subset: str | None = None
    split: str = "validation"
    rows: Annotated[int, Field(ge=1)] = 5000

    @property
    def name(self) -> str:
        return self.dataset

    def read(self) -> Iterator[str]:
        for number, row in enumerate(hub_rows(self.dataset, self.subset, self.split, self.rows), 1):
            yield _text_field(row, f"{self.dataset}, row {number}")


def fingerprint(document: str) -> str:
    """Return a short hash by which a run remembers the documents that it has used."""
    return hashlib.blake2b(document.encode(), digest_size=8).hexdigest()


def read_documents(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Yield the documents of a file in any of the layouts of `TextFile`. A large file is streamed."""
    if path.suffix.lower() in _TABLES:
        raise UserError(
            f"{path} is a table. Save its column of text as JSONL with a text field, or as .txt with a document a line."
        )
    check_file(path, MAX_FILE_BYTES)
    streamed = path.stat().st_size > STREAM_ABOVE_BYTES
    lines = (
        _stream_lines(path, encoding or "utf-8") if streamed else iter(read_text(path, encoding=encoding).split("\n"))
    )
    opening = list(itertools.islice(lines, _LINES_THAT_SHOW_THE_LAYOUT if streamed else None))
    lines = itertools.chain(opening, lines)
    start = "".join(itertools.islice(filter(None, map(str.strip, opening)), 3))
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or _JSON_START.match(start):
        for first, part in enumerate(lines if streamed else ["\n".join(lines)], 1):
            for number, record in parse_records(part, path, first):
                yield _text_field(record, f"{path}, line {number}")
    elif any(line.startswith(SEPARATOR) or line.endswith(SEPARATOR) for line in map(str.strip, opening)):
        pieces = (piece for line in lines for piece in re.split(f"({re.escape(SEPARATOR)})", line))
        for is_separator, group in itertools.groupby(pieces, SEPARATOR.__eq__):
            if not is_separator:
                yield "\n".join(line.rstrip() for line in itertools.islice(group, MAX_DOCUMENT_CHARACTERS))
    else:
        yield from lines


def _stream_lines(path: Path, encoding: str) -> Iterator[str]:
    try:
        with path.open(encoding=encoding) as file:
            while line := file.readline(_MAX_LINE_CHARACTERS):
                if "\0" in line:
                    raise UnicodeError
                yield line.rstrip("\n").removeprefix("\ufeff")
    except UnicodeError:
        raise UserError(
            f"{path} is not {encoding.upper()} text. A file over {STREAM_ABOVE_BYTES >> 20} MB must be UTF-8, "
            "or have its encoding named, as in task.encoding=cp1252."
        ) from None


def _text_field(record: dict[str, Any], place: str) -> str:
    if isinstance(text := record.get("text"), str):
        return text
    if "messages" in record:
        return chat_document(record["messages"], place)
    found = f", found {text!r:.40}" if "text" in record else f". The fields are: {', '.join(record) or 'none'}"
    raise UserError(f'{place}: expected a string in the field "text"{found}.')
