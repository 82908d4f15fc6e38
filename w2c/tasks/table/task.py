"""A numeric task made of the user's own table."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from w2c.expr.words import Vocabulary
from w2c.runs.errors import UserError
from w2c.runs.settings import settings
from w2c.tasks.files import Encoding
from w2c.tasks.numeric.data import Dataset, Sequences
from w2c.tasks.table.cells import TEXT, Cells, Column, name_key
from w2c.tasks.table.dates import check_direction, is_clock
from w2c.tasks.table.formats import read_cells
from w2c.tasks.table.numbers import is_numeric, read_numbers
from w2c.tasks.table.splitting import Series, split
from w2c.tasks.table.words import holds_words, read_codes, words_of

_NAMED_IN_NOTES = 10


@settings
class TableTask:
    """The keys are described in `conf/task/table.yaml` and `docs/tables.md`."""

    name: str = "table"
    path: Path
    target: str | tuple[str, ...]
    inputs: str | tuple[str, ...] | None = None
    sequence: str | None = None
    sheet: str | None = None
    decimal: Literal["auto", "point", "comma"] = "auto"
    time_order: Literal["auto", "oldest_first", "newest_first"] = "auto"
    encoding: Encoding | None = None
    exact_labels: bool = False
    time: str | None = None
    words: str | tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for key, given in {
            "target": self.target,
            "inputs": self.inputs,
            "sequence": self.sequence,
            "time": self.time,
        }.items():
            if given is not None and (key, given) != ("inputs", ()) and not (_names(given) and all(_names(given))):
                raise UserError(f"task.{key} is empty. It takes the name of a column.")

    def load(self, seed: int) -> Dataset:
        """The last rows or sequences are held out whatever the seed, so that runs of a sweep can be compared."""
        series, input_names, output_names, notes = self._read()
        train, validation, test = split(series)
        parts = (train, (validation,), (test,))
        return Dataset(
            input_names, output_names, *parts, False, notes, series.whole(), series.unit, series.words, series.flow
        )

    def read_whole(self, words: Vocabulary | None = None) -> Sequences:
        """Every row, with nothing held out: for trying a finished program, which knows `words`, on a new file."""
        series = self._read(words)[0]
        return series.padded(series.lengths)

    def _read(
        self, words: Vocabulary | None = None
    ) -> tuple[Series, tuple[str, ...], tuple[str, ...], tuple[str, ...]]:
        wanted = [*_names(self.target), *_names(self.inputs), *_names(self.sequence), *_names(self.time)]
        table = read_cells(self.path.expanduser(), wanted, self.sheet, self.encoding)
        targets = [table.column(name, "task.target") for name in _names(self.target)]
        inputs = [table.column(name, "task.inputs") for name in _names(self.inputs)]
        labels = [table.column(name, "task.sequence") for name in _names(self.sequence)]
        clock = [table.column(name, "task.time") for name in _names(self.time)]
        named = [*targets, *inputs, *labels, *clock]
        if repeated := [column.name for column in named if named.count(column) > 1]:
            raise UserError(
                f"The column {repeated[0]!r} is named twice in task.target, task.inputs, task.sequence and task.time."
            )
        if not len(table):
            raise UserError(f"{table.source} has a header, and no rows below it.")

        notes = list(table.notes)
        labels = [self._spelt(column, notes) for column in labels]
        order, sequence = _group_rows(table, labels[0] if labels else None, self.time_order == "newest_first")
        if self.inputs is None:
            inputs = _default_inputs(table, named, order, sequence, notes)
            if not inputs and not clock:
                notes.append("There is no other column of numbers, so the target is explained by its own past.")
        titles = (*_titles(self.time, clock), *_titles(self.inputs, inputs)), _titles(self.target, targets)
        inputs = clock + inputs
        for column in (column for column in (*targets, *inputs) if clock and holds_words(column)):
            raise UserError(
                f"{table.place(0, column)}: {column.cells[0]!r} is not a number, and a flow has only numbers. "
                "Give times as seconds or days from the start, and words as columns of 0 and 1."
            )
        if words is None:
            words = Vocabulary() if clock else self._vocabulary(table, inputs, targets, notes)
        given = np.empty((len(table), len(inputs)))
        for index, column in enumerate(inputs):
            values = self._values(table, column, words.of_input(index), words, notes)
            given[:, index] = _without_gaps(table, column, values, "the time" if column in clock else "an input")
        outputs = np.empty((len(table), len(targets)))
        for index, column in enumerate(targets):
            values = self._values(table, column, words.of_output(index), words, notes)
            outputs[:, index] = (
                _without_gaps(table, column, values, "a flow") if clock else _target(table, column, values, notes)
            )
        _refuse_totals(table, np.hstack([given, outputs]))
        if clock:
            _check_time(table, clock[0], given[order, 0], order, sequence)
        elif self.time_order == "auto":
            check_direction(table, [other for other in table.columns if other not in targets], order, sequence)

        rows = given[order], outputs[order], np.bincount(sequence), table.positions[order]
        return Series(table.source, *rows, table.unit, words, bool(clock)), *titles, tuple(dict.fromkeys(notes))

    def _vocabulary(self, table: Cells, inputs: list[Column], targets: list[Column], notes: list[str]) -> Vocabulary:
        """The words of those columns that `words` names, or that are not mostly numbers."""
        named = [table.column(name, "task.words") for name in _names(self.words)]
        if unused := [column.name for column in named if column not in (*inputs, *targets)]:
            raise UserError(f"task.words names {unused[0]!r}, which is neither an input nor a target.")
        wordy = [column for column in (*inputs, *targets) if column in named or holds_words(column)]
        found = {column: words_of(table, self._spelt(column, notes)) for column in wordy}
        if not found:
            return Vocabulary()
        notes.append(f"Read as words: {_listed([f'{column.name!r} ({len(own)})' for column, own in found.items()])}.")
        return Vocabulary(*(tuple(found.get(column, ()) for column in side) for side in (inputs, targets)))

    def _spelt(self, column: Column, notes: list[str]) -> Column:
        return column if self.exact_labels else one_spelling(column, notes)

    def _values(
        self, table: Cells, column: Column, own: tuple[str, ...], words: Vocabulary, notes: list[str]
    ) -> NDArray[np.float64]:
        """A column's numbers, or the codes of its `own` words."""
        if own:
            return read_codes(table, self._spelt(column, notes), own, words.codes)
        return read_numbers(table, column, None if self.decimal == "auto" else self.decimal)


def _without_gaps(table: Cells, column: Column, values: NDArray[np.float64], role: str) -> NDArray[np.float64]:
    if len(gaps := np.flatnonzero(np.isnan(values))):
        cell = column.cells[gaps[0]]
        remedy = "choose the inputs with task.inputs=[NAME,...]" if role == "an input" else "delete those rows"
        raise UserError(
            f"{table.place(gaps[0], column)}: {f'{cell!r} is not a number' if cell else 'the cell is empty'}, "
            f"and {role} needs a value in every row ({len(gaps):,} of {len(table):,} lack one). "
            f"Fill the gaps, or {remedy}."
        )
    return values


def _target(table: Cells, column: Column, values: NDArray[np.float64], notes: list[str]) -> NDArray[np.float64]:
    unknown = int(np.isnan(values).sum())
    if unknown == len(values):
        formulas = "" if table.delimiter else " If it holds formulas, open and save the file in a spreadsheet."
        raise UserError(f"{table.source}: the target column {column.name!r} has no values.{formulas}")
    if unknown:
        notes.append(f"The target has no value in {unknown:,} of {len(values):,} rows, which are not scored.")
    return values


def _check_time(
    table: Cells, column: Column, times: NDArray[np.float64], order: NDArray[np.int64], sequence: NDArray[np.int64]
) -> None:
    """Refuse a flow whose time does not rise from row to row within each series."""
    if len(stuck := np.flatnonzero((np.diff(times) <= 0) & (np.diff(sequence) == 0))):
        before, row = order[stuck[0] : stuck[0] + 2]
        repeats = times[stuck[0]] == times[stuck[0] + 1]
        cause = "time repeats" if repeats else "time runs backwards"
        remedy = "keep one row for each time" if repeats else "sort the rows, or set task.time_order=newest_first"
        raise UserError(
            f"{table.place(row, column)}: {cause} ({column.cells[row]} after {column.cells[before]}). If a new series "
            f"starts there, name the column that tells them apart with task.sequence=COLUMN. Otherwise {remedy}."
        )


def _names(given: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return tuple(name.strip() for name in ((given,) if isinstance(given, str) else given or ()))


def _titles(given: str | tuple[str, ...] | None, columns: list[Column]) -> tuple[str, ...]:
    """What the program calls these columns: the names as the user typed them, or else as the table has them."""
    typed = _names(given) or [column.name for column in columns]
    return tuple(column.name if name.isdecimal() else name for name, column in zip(typed, columns, strict=True))


def one_spelling(column: Column, notes: list[str]) -> Column:
    """A column of labels in which PARIS, Paris and "Paris." are one label, as are 1 and 1.0. A note names both."""
    spellings = Counter(column.cells.tolist())
    usual: dict[str, str] = {}
    keys = {label: re.sub(r"(?<=\d)[.,]0+$|(?<=\w)\.$", "", name_key(label)) for label in spellings}
    spelt = {label: usual.setdefault(keys[label], label) for label, _ in spellings.most_common()}
    if merged := [f"{label!a} as {same!a}" for label, same in spelt.items() if label != same]:
        notes.append(f"In {column.name!r}, read {_listed(merged)}. task.exact_labels=true keeps them apart.")
    return replace(column, cells=np.array([spelt[label] for label in column.cells.tolist()], dtype=TEXT))


def _listed(items: list[str]) -> str:
    return ", ".join(items[:_NAMED_IN_NOTES]) + (", …" if len(items) > _NAMED_IN_NOTES else "")


def _group_rows(table: Cells, labels: Column | None, reverse: bool) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The rows, sequence by sequence in order of first appearance; and the sequence of each, in that same order."""
    rows = np.arange(len(table))[:: -1 if reverse else 1]
    if labels is None:
        return rows, np.zeros(len(rows), dtype=np.int64)
    if len(gaps := np.flatnonzero(labels.cells == "")):
        raise UserError(f"{table.place(gaps[0], labels)}: the cell is empty, so this row belongs to no sequence.")
    numbers: dict[str, int] = {}
    sequence = np.array([numbers.setdefault(label, len(numbers)) for label in labels.cells[rows].tolist()])
    if len(numbers) == len(rows) > 1:
        raise UserError(
            f"{table.source}: every row has its own {labels.name!r}. "
            "task.sequence names a column whose value is the same in all rows of one sequence."
        )
    by_sequence = np.argsort(sequence, kind="stable")
    return rows[by_sequence], sequence[by_sequence]


def _default_inputs(
    table: Cells, named: list[Column], order: NDArray[np.int64], sequence: NDArray[np.int64], notes: list[str]
) -> list[Column]:
    """Every other column of numbers that has a name and does not tell the time."""
    others = [column for column in table.columns if column not in named and name_key(column.name)]
    inputs = [column for column in others if is_numeric(column.cells) and not is_clock(column, order, sequence)]
    left_out = [repr(column.name) for column in others if column not in inputs]
    listed = _listed(left_out)
    if left_out:
        notes.append(
            f"Left out of the inputs, as dates, text or empty: {listed}. To use words, name them in task.inputs."
        )
    return [table.column(column.name, "task.inputs") for column in inputs]  # Refuses two columns of one name.


def _refuse_totals(table: Cells, values: NDArray[np.float64]) -> None:
    """A totals row with no label, or a label in another language, gives itself away by its sums."""
    above, last = np.nan_to_num(values[:-1]), values[-1]
    if len(above) < 2:
        return
    is_sum = np.isclose(last, above.sum(axis=0), rtol=1e-6, atol=0)
    if (is_sum | np.isnan(last)).all() and (is_sum & (np.abs(last) > 2 * np.abs(above).max(axis=0))).any():
        raise UserError(f"{table.source}, {table.unit} {table.positions[-1]} holds the columns' totals. Delete it.")
