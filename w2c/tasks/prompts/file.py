"""The user's own prompts: which column of their file holds which field, and what each cell means."""

import ast
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any, Literal, cast

from w2c.runs.catalog import configure
from w2c.runs.errors import UserError
from w2c.runs.settings import settings
from w2c.runs.store import load_config
from w2c.tasks.files import Encoding
from w2c.tasks.prompts.base import Answer, Prompt, PromptTask, Splitter
from w2c.tasks.prompts.rows import Row, column_key, read_rows

FieldName = Literal["prompt", "counterfactual", "answer", "wrong", "answer_id", "wrong_id", "group"]
Cells = Mapping[str, Any]  # A row's values, by the `column_key` of their dotted names.
Columns = Mapping[str, Sequence[str]]  # For each field, the keys of the columns that may hold it.

_USUAL_COLUMNS: dict[FieldName, tuple[str, ...]] = {
    "prompt": ("prompt", "clean"),
    "counterfactual": ("counterfactual", "corrupt", "corrupted"),
    "answer": ("answer", "answers"),
    "wrong": ("wrong", "wrong_answers"),
    "answer_id": ("correct_idx", "answer_id"),
    "wrong_id": ("incorrect_idx", "wrong_id"),
    "group": ("group",),
}
_REQUIRED = ("prompt", "answer")
_MADE_IF_MISSING = ("counterfactual", "wrong")
_BLANK: tuple[object, ...] = (None, "", [])
_ROW_INDEX = re.compile(r"|unnamed:_0(\.\d+)?|__index_level_\d+__")  # The names under which pandas saves one.
_LITERAL = re.compile(r"\[(?![A-Za-z]\w*\]).+\]|\{.+:.+\}", re.DOTALL)  # A token such as [SEP] is no list.
_STRING = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")


@settings
class PromptFile(PromptTask):
    """A JSONL, JSON, CSV, TSV, xlsx or Parquet file with a prompt and its answer in each row.

    Attributes:
        path: The file.
        encoding: The encoding of a text file, where it cannot be told.
        fields: The column that holds each field, where it has none of the usual names. Dots lead into nested values.
        ignore_unread: Whether to make missing counterfactuals and rivals although the file has unread columns.
        first_pair_only: Whether to leave out a row whose prompt came before with another counterfactual or answer.
    """

    path: Path
    encoding: Encoding | None = None
    fields: dict[FieldName, str | None] = field(default_factory=dict)
    ignore_unread: bool = False
    first_pair_only: bool = False

    @property
    def name(self) -> str:
        return self.path.name

    def read(self, seed: int, split: Splitter) -> list[Prompt]:
        columns = self._columns()
        found = read_rows(self.path.expanduser(), self.encoding, columns["prompt"])
        rows = [(row[0], _flatten(row, columns)) for row in found]
        self._check_columns([cells for _, cells in rows], columns)
        return [_prompt(place, cells, columns) for place, cells in rows]

    def _columns(self) -> Columns:
        """Return each field's columns. One that the user names replaces the usual ones, as text and as token ids."""
        named = {name: column_key(column) for name, column in self.fields.items() if column}
        replaced = {name.removesuffix("_id") for name in named}
        taken = {key for name, key in named.items() if name != "group"}  # Prompts may be grouped by another field.
        usual = {
            name: [key for key in keys if key not in taken and name.removesuffix("_id") not in replaced]
            for name, keys in _USUAL_COLUMNS.items()
        }
        return {name: [named[name]] if name in named else keys for name, keys in usual.items()}

    def _check_columns(self, rows: Sequence[Cells], columns: Columns) -> None:
        """Refuse a file that lacks a field which is named or required, or which an unread column may hold."""
        present = list(dict.fromkeys(key for cells in rows for key in cells if key))
        for named, column in self.fields.items():
            if column and column_key(column) not in present:
                raise UserError(f"task.fields.{named} is {column!r}, but {self.path} has only: {_listed(present)}.")
        read = {key for keys in columns.values() for key in keys}
        missing, suspects = [], []
        for name in _REQUIRED if self.ignore_unread else _REQUIRED + _MADE_IF_MISSING:
            keys = {*columns[name], *columns.get(f"{name}_id", ())}
            if name not in _REQUIRED and all(cells.get(key) in _BLANK for cells in rows for key in keys):
                keys.clear()  # A column without a value does not supply the field.
            # A column that stands beside this field in some rows is not its other name in the rest.
            beside = {key for cells in rows if not keys.isdisjoint(cells) for key in cells}
            unread = _filled_columns([cells for cells in rows if keys.isdisjoint(cells)], read | beside)
            if unread or (name in _REQUIRED and not beside):
                missing.append(name)
                suspects += unread
        if missing:
            raise UserError(_missing_fields(self.path, missing, list(dict.fromkeys(suspects)), present))


def further_prompts(path: Path, run_dir: Path) -> PromptFile:
    """Return a task that reads `path` with the `task.fields` of the run in `run_dir`, or else by the usual names."""
    stored = load_config(run_dir).get("task")
    options = {key: stored[key] for key in ("fields", "ignore_unread") if isinstance(stored, dict) and key in stored}
    errors = []
    for task in (configure("task", "prompts", path=path, **options), PromptFile(path=path)):
        try:
            task.read(0, list)
        except UserError as error:
            errors.append(str(error))
        else:
            return cast(PromptFile, task)
    raise UserError(
        errors[0] + (" With --data, rename or remove the columns instead." if "task.fields" in errors[0] else "")
    )


def _filled_columns(rows: Sequence[Cells], known: Collection[str]) -> list[str]:
    """Return the columns, other than `known` ones and row numbers, in which some row has a value."""
    filled = dict.fromkeys(key for cells in rows for key in cells if key not in known and cells[key] not in _BLANK)
    counting = [[str(start + step) for step in range(max(len(rows), 2))] for start in (0, 1)]
    return [
        key for key in filled if not _ROW_INDEX.fullmatch(key) and [str(row.get(key)) for row in rows] not in counting
    ]


def _missing_fields(path: Path, missing: Sequence[str], unread: Sequence[str], present: Sequence[str]) -> str:
    lack = f"{path} has rows with no field {' and no field '.join(missing)}"
    if not unread:
        return f"{lack}. Its columns are: {_listed(present)}."
    keys = " ".join(f"task.fields.{name}=NAME" for name in missing)
    ids = [f"task.fields.{name}_id" for name in missing if f"{name}_id" in _USUAL_COLUMNS]
    advice = f"Name the columns, as in {keys}" + (f" (for token ids: {', '.join(ids)})" if ids else "")
    if made := [name for name in missing if name in _MADE_IF_MISSING]:
        advice += f". If none holds {' or '.join(made)}, add task.ignore_unread=true, and w2c makes what is missing"
    return f"{lack}, while these columns are not read: {_listed(unread)}. {advice}."


def _listed(keys: Sequence[str]) -> str:
    return f"{', '.join(keys):.400}" or "none"


def _flatten(row: Row, columns: Columns) -> Cells:
    """Give each nested value a dotted name. A list, or JSON in a cell, is opened only if a field leads into it."""
    place, wanted = row[0], [key for keys in columns.values() for key in keys]
    cells: dict[str, Any] = {}
    pending = [(column_key(name), value) for name, value in row[1]]
    for key, value in pending:  # Nested values join the end of the list.
        entered = any(name.startswith(f"{key}.") for name in wanted)
        value = _parse_cell(place, key, value) if entered else value
        if isinstance(value, dict) or (entered and isinstance(value, list)):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            pending += [(f"{key}.{column_key(name)}", item) for name, item in items]
            if key not in wanted or isinstance(value, dict):
                continue
        if key in cells and key in wanted:
            raise UserError(f"{place}: two columns are named {key}. Rename one.")
        cells[key] = None if value != value else value  # pandas writes NaN for an empty cell.
    return cells


def _parse_cell(place: str, key: str, value: Any) -> Any:
    """Return the list or mapping that a cell spells as JSON or as pandas does. Any other value stays as it is."""
    if not (isinstance(value, str) and _LITERAL.fullmatch(value.strip())):
        return value
    try:
        # Python would join the items of numpy's ['1' '2'], which has no commas, into one.
        if not re.search(r"'\s*'", _STRING.sub("'", value)):
            return ast.literal_eval(value.strip())
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        pass
    raise UserError(f'{place}: {key} is not a list such as [" he", " she"]: {value!r:.40}.')


def _prompt(place: str, cells: Cells, columns: Columns) -> Prompt:
    """Return one row as a prompt. Answers that are given as text take precedence over token ids."""

    def given(name: str) -> Iterator[tuple[str, Any]]:
        return ((key, cells[key]) for key in columns[name] if cells.get(key) not in _BLANK)

    def text(name: str) -> str | None:
        return next((_text(place, *cell) for cell in given(name)), None)

    def answers(name: str) -> tuple[Answer, ...]:
        spelled = (_tokens(place, *cell) for cell in given(name))
        numbered = (_token_ids(place, *cell) for cell in given(f"{name}_id"))
        return next(spelled, ()) or next(numbered, ())

    group = next((str(value) for _, value in given("group")), None)
    return Prompt(place, text("prompt") or "", answers("answer"), answers("wrong"), text("counterfactual"), group)


def _text(place: str, key: str, value: Any) -> str:
    if not isinstance(value, str):
        raise UserError(f"{place}: {key} must be text, not {value!r:.40}.")
    return value


def _tokens(place: str, key: str, value: Any) -> tuple[str, ...]:
    value = _parse_cell(place, key, value)
    items = value if isinstance(value, list) else [value]
    if any(type(item) not in (str, int, float) for item in items):
        raise UserError(f"{place}: {key} must be a token or a list of tokens, not {value!r:.40}.")
    return tuple(map(str, items))


def _token_ids(place: str, key: str, value: Any) -> tuple[int, ...]:
    digits = [item.strip().removesuffix(".0") for item in _tokens(place, key, value)]
    if not all(item.isascii() and item.isdigit() and len(item) < 10 for item in digits):
        raise UserError(f"{place}: {key} must be a token id, not {value!r:.40}.")
    return tuple(map(int, digits))
