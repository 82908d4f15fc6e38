"""The user's prompts, in the layouts that circuit finders use."""

import ast
import csv
import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from w2c.runs.errors import UserError
from w2c.runs.settings import settings
from w2c.tasks.files import Encoding, read_records, read_text
from w2c.tasks.prompts.base import Answer, Prompt, PromptTask, Splitter

MAX_FILE_BYTES = 64 << 20
MAX_PROMPTS = 20_000

_TEXT = ("prompt", "clean")
_COUNTERFACTUAL = ("counterfactual", "corrupt", "corrupted")
_ANSWERS = ("answer", "answers", "correct_idx")
_RIVALS = ("wrong", "wrong_answers", "incorrect_idx")
_DELIMITERS = ",;\t|"

Fields = Mapping[str, Any]


@settings
class PromptFile(PromptTask):
    """JSONL, JSON or CSV, with a prompt and its answer in each row."""

    path: Path
    encoding: Encoding | None = None

    @property
    def name(self) -> str:
        return self.path.name

    def read(self, seed: int, split: Splitter) -> list[Prompt]:
        prompts = []
        for place, fields in _rows(self.path.expanduser(), self.encoding):
            prompts.append(_prompt(place, {_field_name(name): value for name, value in fields.items()}))
            if len(prompts) > MAX_PROMPTS:
                raise UserError(f"{self.path} has more than {MAX_PROMPTS:,} prompts, the limit. A thousand is plenty.")
        if not prompts:
            raise UserError(f"{self.path} has no prompts.")
        return prompts


def _rows(path: Path, encoding: str | None) -> Iterator[tuple[str, Fields]]:
    text = read_text(path, MAX_FILE_BYTES, encoding)
    if not text.lstrip().startswith(("{", "[")) and path.suffix.lower() not in (".json", ".jsonl"):
        yield from _delimited_rows(path, text)
        return
    for line, record in read_records(path, MAX_FILE_BYTES, encoding):
        if not isinstance(record.get("prompts"), list):
            yield f"{path}, line {line}", record
            continue
        for number, inner in enumerate(record["prompts"], 1):
            if not isinstance(inner, dict):
                raise UserError(f"{path}, prompt {number}: expected a JSON object in braces.")
            yield f"{path}, prompt {number}", inner


def _delimited_rows(path: Path, text: str) -> Iterator[tuple[str, Fields]]:
    """Cells keep their spaces, since " Mary" and "Mary" are different tokens."""
    lines = text.split("\n")
    for skipped, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            header = [_field_name(cell.strip().strip('"')) for cell in line.split(delimiter)]
            if len(header) > 1 and set(header) & set(_TEXT):
                if line.count(delimiter) == line.count(f"{delimiter} "):
                    raise UserError(
                        f"{path}, line {skipped + 1}: a space follows each {delimiter!r}, so it is unclear which "
                        "spaces belong to the texts and answers. Remove the others, or use JSONL."
                    )
                yield from _below_header(path, header, "\n".join(lines[skipped + 1 :]), delimiter, skipped + 1)
                return
    raise UserError(
        f"{path} is not JSON, and has no header row with the column prompt (or clean) beside the column answer. "
        f"It starts with {text.lstrip()[:60]!r}."
    )


def _below_header(path: Path, header: list[str], body: str, delimiter: str, above: int) -> Iterator[tuple[str, Fields]]:
    if twice := [name for name in (*_TEXT, *_COUNTERFACTUAL, *_ANSWERS, *_RIVALS) if header.count(name) > 1]:
        raise UserError(f"{path}, line {above}: two columns are named {twice[0]}.")
    reader = csv.reader(io.StringIO(body), delimiter=delimiter, strict=True)
    place = f"{path}, line {above + 1}"
    try:
        for cells in reader:
            if any(map(str.strip, cells[len(header) :])):
                raise UserError(f"{place} has more cells than the header. Put texts that hold {delimiter!r} in quotes.")
            if any(map(str.strip, cells)) and list(map(_field_name, cells)) != header:
                yield place, dict(zip(header, cells, strict=False))
            place = f"{path}, line {above + reader.line_num + 1}"
    except csv.Error as error:
        raise UserError(f"{place}: a quotation mark is misplaced or not closed ({error}).") from None


def _field_name(name: str) -> str:
    return name.strip().lower().replace(" ", "_")


def _prompt(place: str, fields: Fields) -> Prompt:
    text, answers = _text(place, fields, _TEXT), _answers(place, fields, _ANSWERS)
    if text is None or not answers:
        wanted = _TEXT if text is None else _ANSWERS
        present = ", ".join(name for name, value in fields.items() if name and value not in (None, "", []))
        raise UserError(f"{place} has no {' or '.join(wanted)}. Its fields are: {present or 'none'}.")
    return Prompt(place, text, answers, _answers(place, fields, _RIVALS), _text(place, fields, _COUNTERFACTUAL))


def _given(fields: Fields, names: tuple[str, ...]) -> str | None:
    """The first of `names` that has a value."""
    return next((name for name in names if fields.get(name) not in (None, "", [])), None)


def _text(place: str, fields: Fields, names: tuple[str, ...]) -> str | None:
    if (name := _given(fields, names)) is None:
        return None
    if not isinstance(fields[name], str):
        raise UserError(f"{place}: {name} must be text, not {fields[name]!r:.40}.")
    return str(fields[name])


def _answers(place: str, fields: Fields, names: tuple[str, ...]) -> tuple[Answer, ...]:
    if (name := _given(fields, names)) is None:
        return ()
    value = fields[name]
    if isinstance(value, str) and value.lstrip().startswith("[") and value.rstrip().endswith("]") and len(value) > 2:
        try:
            value = ast.literal_eval(value.strip())  # A list in a cell, as JSON or as pandas writes it.
        except (ValueError, SyntaxError, RecursionError):
            raise UserError(f'{place}: {name} is not a list such as [" he", " she"]: {value!r:.40}.') from None
    items = value if isinstance(value, list) else [value]
    if any(type(item) not in (str, int, float) for item in items):
        raise UserError(f"{place}: {name} must be a token or a list of tokens, not {value!r:.40}.")
    if not name.endswith("_idx"):
        return tuple(map(str, items))
    digits = [str(item).strip().removesuffix(".0") for item in items]
    if not all(item.isascii() and item.isdigit() and len(item) < 10 for item in digits):
        raise UserError(f"{place}: {name} must be a token id, not {value!r:.40}.")
    return tuple(map(int, digits))
