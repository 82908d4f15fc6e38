"""A numeric task made of the user's own table."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from w2c.expr.words import Vocabulary
from w2c.runs.errors import UserError
from w2c.runs.progress import say
from w2c.runs.reading import FileReading
from w2c.runs.settings import settings
from w2c.tasks.files import Encoding
from w2c.tasks.numeric.data import Dataset, Sequences
from w2c.tasks.table import words as wording
from w2c.tasks.table.cells import TEXT, Cells, Column, Roles, name_key
from w2c.tasks.table.dates import check_direction, is_clock
from w2c.tasks.table.formats import read_cells
from w2c.tasks.table.numbers import is_numeric, read_numbers
from w2c.tasks.table.splitting import Series, split

Indices = NDArray[np.int64]
Values = NDArray[np.float64]

_NAMED_IN_NOTES = 10


@settings
class TableTask:
    """A table of the user's as a task. The keys are described in `conf/task/table.yaml` and `docs/inputs.md`."""

    name: str = "table"
    path: Path
    target: str | tuple[str, ...]
    inputs: str | tuple[str, ...] | None = None
    sequence: str | None = None
    sheet: str | None = None
    decimal: Literal["auto", "point", "comma"] = "auto"
    time_order: Literal["auto", "oldest_first", "newest_first"] = "auto"
    encoding: Encoding | None = None
    exact_labels: bool = True
    time: str | None = None
    words: str | tuple[str, ...] = ()
    numbers: str | tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for key in ("target", "inputs", "sequence", "time"):
            given = getattr(self, key)
            if given is not None and (key, given) != ("inputs", ()) and not (_names(given) and all(_names(given))):
                raise UserError(f"task.{key} is empty. It takes the name of a column.")

    def load(self, seed: int) -> Dataset:
        """Return the table's splits. They do not depend on the seed, so that the runs of a sweep can be compared."""
        table, series, input_names, output_names = self._read()
        remarks, doubts = ([note for note in table.notes if table.notes[note] == kind] for kind in ("remark", "doubt"))
        train, validation, test = split(series)
        return Dataset(
            input_names,
            output_names,
            train,
            (validation,),
            (test,),
            generated=False,
            notes=tuple(table.notes),
            whole=series.whole(),
            row_unit=series.unit,
            words=series.words,
            flow=series.flow,
            reading=FileReading(table.skipped, tuple(remarks), tuple(doubts)),
        )

    def read_whole(self, words: Vocabulary | None = None) -> Sequences:
        """Return every row, with nothing held out, to try a finished program, which knows `words`, on a new file."""
        table, series, _, _ = self._read(words)
        for note in table.notes:
            say(note)
        return series.padded(series.lengths)

    def _cells(self, words: Vocabulary | None) -> Cells:
        inputs, targets = _names(self.time) + _names(self.inputs), _names(self.target)
        sequence = _names(self.sequence)
        wordy = list(_names(self.words))
        if words:
            wordy += [name for name, own in zip(inputs, words.inputs, strict=False) if own]
            wordy += [name for name, output in zip(targets, words.outputs, strict=False) if output]
        roles = Roles(targets + inputs + sequence, None if self.inputs is None else inputs, targets, sequence, wordy)
        return read_cells(self.path.expanduser(), roles, self.sheet, self.encoding)

    def _read(self, words: Vocabulary | None = None) -> tuple[Cells, Series, tuple[str, ...], tuple[str, ...]]:
        """Return the table as text and as numbers, and the program's names for its inputs and outputs."""
        table = self._cells(words)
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

        labels = [self._spelt(table, column) for column in labels]
        order, sequence = _group_rows(table, labels[0] if labels else None, self.time_order == "newest_first")
        if self.inputs is None:
            inputs = _default_inputs(table, named, order, sequence)
            if not inputs and not clock:
                table.note("There is no other column of numbers, so the target is explained by its own past.")
        titles = (*_titles(self.time, clock), *_titles(self.inputs, inputs)), _titles(self.target, targets)
        inputs = clock + inputs
        for column in (column for column in (*targets, *inputs) if clock and wording.is_mostly_text(column.cells)):
            raise UserError(
                f"{table.place(0, column)}: {column.cells[0]!r} is not a number, and a flow has only numbers. "
                "Give times as seconds or days from the start, and words as columns of 0 and 1."
            )
        if words is None:
            words = Vocabulary() if clock else self._vocabulary(table, inputs, targets, order, sequence)
        given = np.empty((len(table), len(inputs)))
        for index, column in enumerate(inputs):
            values = self._values(table, column, words.of_input(index), words)
            given[:, index] = _without_gaps(table, column, values, "the time" if column in clock else "an input")
        outputs = np.empty((len(table), len(targets)))
        for index, column in enumerate(targets):
            values = self._values(table, column, words.of_output(index), words)
            outputs[:, index] = (
                _without_gaps(table, column, values, "a flow") if clock else _target(table, column, values)
            )
        numeric = [not own for own in (*words.inputs, *words.outputs)] or slice(None)
        _refuse_totals(table, np.hstack([given, outputs])[:, numeric])
        if clock:
            _check_time(table, clock[0], given[order, 0], order, sequence)
        elif self.time_order == "auto":
            check_direction(table, [other for other in table.columns if other not in targets], order, sequence)

        rows = given[order], outputs[order], np.bincount(sequence), table.positions[order]
        return table, Series(table.source, *rows, table.unit, words, bool(clock)), *titles

    def _vocabulary(
        self, table: Cells, inputs: list[Column], targets: list[Column], order: Indices, sequence: Indices
    ) -> Vocabulary:
        """Decide which columns hold words, and return those words. A column that may hold either is refused."""
        named: dict[Column, str] = {}
        for key, given in (("task.words", self.words), ("task.numbers", self.numbers)):
            for column in (table.column(name, key) for name in _names(given)):
                if column not in (*inputs, *targets):
                    raise UserError(f"{key} names {column.name!r}, which is neither an input nor a target.")
                if named.setdefault(column, key) != key:
                    raise UserError(f"The column {column.name!r} is named in both task.words and task.numbers.")
        found = {}
        for column in (*inputs, *targets):
            gaps = column.marked_gaps() if column in targets else np.zeros(len(table), dtype=bool)
            cells = column.cells
            if (
                gaps.any()
                and not wording.is_mostly_text(cells)
                and _is_warm_up((gaps | (cells == ""))[order], sequence)
            ):
                cells, gaps = cells[~gaps], np.zeros_like(gaps)
            if named.get(column) == "task.words" or (column not in named and wording.holds_words(cells)):
                found[column] = wording.words_of(table, self._spelt(table, wording.as_typed(column)))
                if column not in named and is_numeric(cells):
                    remedy = "If it holds numbers, name it in task.numbers."
                    table.note(f"The column {column.name!r} was read as words, each as typed. {remedy}", "doubt")
            elif column not in named:
                wording.check_numbers(table, column, gaps)
        if not found:
            return Vocabulary()
        counted = [f"{column.name!r} ({len(own)})" for column, own in found.items()]
        table.note(f"Read as words: {_listed(counted)}.")
        return Vocabulary(*(tuple(found.get(column, ()) for column in side) for side in (inputs, targets)))

    def _spelt(self, table: Cells, column: Column) -> Column:
        """Name the labels of a column that are spelt almost alike, and merge them if the user has asked for that."""
        if not (near := wording.near_spellings(column)):
            return column
        pairs = _listed([f"{label!a:.60} and {usual!a:.60}" for label, usual in near.items()])
        if self.exact_labels:
            table.note(
                f"In {column.name!r}, these were kept apart: {pairs}. task.exact_labels=false merges them.", "doubt"
            )
            return column
        table.note(f"In {column.name!r}, these were merged, as task.exact_labels=false asks: {pairs}.", "remark")
        return replace(column, cells=np.array([near.get(label, label) for label in column.cells.tolist()], dtype=TEXT))

    def _values(self, table: Cells, column: Column, own: tuple[str, ...], words: Vocabulary) -> Values:
        """Return a column's numbers, or the codes of its `own` words."""
        if own:
            return wording.read_codes(table, self._spelt(table, wording.as_typed(column, own)), own, words.codes)
        return read_numbers(table, column, None if self.decimal == "auto" else self.decimal)


def _without_gaps(table: Cells, column: Column, values: Values, role: str) -> Values:
    """Return `values`, or refuse a column that lacks one in some row. `role` names its use in the message."""
    if len(gaps := np.flatnonzero(np.isnan(values))):
        cell = column.cells[gaps[0]]
        remedy = "choose the inputs with task.inputs=[NAME,...]" if role == "an input" else "delete those rows"
        if cell and role == "an input":
            remedy += f". If {cell!r} is a word, name the column in task.words"
        raise UserError(
            f"{table.place(gaps[0], column)}: {f'{cell!r} is not a number' if cell else 'the cell is empty'}, "
            f"and {role} needs a value in every row ({len(gaps):,} of {len(table):,} lack one). "
            f"Fill the gaps, or {remedy}."
        )
    return values


def _is_warm_up(gaps: NDArray[np.bool_], sequence: Indices) -> bool:
    """Return whether the gaps fill the same steps at the ends of every series, or all steps but the last.

    A moving average leaves such gaps, and so does one label for each series. A word would not keep to those places.
    """
    lengths = np.bincount(sequence)
    since_start = np.arange(len(sequence)) - (np.cumsum(lengths) - lengths)[sequence]
    until_end = lengths[sequence] - 1 - since_start
    first, last = (steps[~gaps].min(initial=len(gaps)) for steps in (since_start, until_end))
    return np.array_equal(gaps, (since_start < first) | (until_end < last)) or np.array_equal(gaps, until_end > 0)


def _target(table: Cells, column: Column, values: Values) -> Values:
    """Return a target's `values`, and note any rows without one. A column with none at all is refused."""
    unknown = int(np.isnan(values).sum())
    if unknown == len(values):
        formulas = "" if table.delimiter else " If it holds formulas, open and save the file in a spreadsheet."
        raise UserError(f"{table.source}: the target column {column.name!r} has no values.{formulas}")
    if unknown:
        table.note(f"The target has no value in {unknown:,} of {len(values):,} rows, which are not scored.")
    if signs := [cell for cell in column.cells[np.isnan(values)].tolist() if cell]:
        listed = " or ".join(map(repr, sorted(set(signs))))
        table.note(f"In {column.name!r}, {listed} was read as no value in {len(signs):,} of the rows.", "remark")
    return values


def _check_time(table: Cells, column: Column, times: Values, order: Indices, sequence: Indices) -> None:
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
    """Return the program's names for these columns: as the user typed them, or else as the table has them."""
    typed = _names(given) or [column.name for column in columns]
    return tuple(column.name if name.isdecimal() else name for name, column in zip(typed, columns, strict=True))


def _listed(items: list[str]) -> str:
    return ", ".join(items[:_NAMED_IN_NOTES]) + (", …" if len(items) > _NAMED_IN_NOTES else "")


def _group_rows(table: Cells, labels: Column | None, reverse: bool) -> tuple[Indices, Indices]:
    """Return the rows' indices, grouped by sequence in order of first appearance, and the sequence of each."""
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


def _default_inputs(table: Cells, named: list[Column], order: Indices, sequence: Indices) -> list[Column]:
    """Return every other column of numbers that has a name and does not tell the time."""
    others = [column for column in table.columns if column not in named and name_key(column.name)]
    inputs = [column for column in others if is_numeric(column.cells) and not is_clock(column, order, sequence)]
    left_out = [repr(column.name) for column in others if column not in inputs]
    if listed := _listed(left_out):
        table.note(
            f"Left out of the inputs, as dates, text or empty: {listed}. To use words, name them in task.inputs."
        )
    return [table.column(column.name, "task.inputs") for column in inputs]  # Refuses two columns of one name.


def _refuse_totals(table: Cells, values: Values) -> None:
    """Refuse a last row that holds the columns' sums. Its label may be missing, a word, or in another language."""
    above, last = np.nan_to_num(values[:-1]), values[-1]
    if len(above) < 2:
        return
    is_sum = np.isclose(last, above.sum(axis=0), rtol=1e-6, atol=0)
    if (is_sum | np.isnan(last)).all() and (is_sum & (np.abs(last) > 2 * np.abs(above).max(axis=0))).any():
        raise UserError(f"{table.source}, {table.unit} {table.positions[-1]} holds the columns' totals. Delete it.")
