"""Columns of words, such as commands or categories: how they are told from numbers, and their whole-number codes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from w2c.runs.errors import UserError
from w2c.tasks.table.cells import SPREADSHEET_ERROR, TEXT, Cells, Column, name_key, sample
from w2c.tasks.table.numbers import TRUTH, is_numeric, looks_like_number, parse_number

MOST_WORDS = 200  # In one column. A program that tells more apart is a copy of the table.
MOST_DISTINCT_SHARE = 0.5  # A share of the rows. Where most words occur once, nothing can be learnt of them.
FEW_VALUES = 20  # A column with no more different values may hold codes, such as the keys of a keypad.
# Among such codes, a text is a word if it occurs this often and all such texts fill this share of the cells.
# A rarer one may be a slip of the pen, and is refused.
WORD_COUNT, WORD_SHARE = 3, 0.05
_ALWAYS_GAPS = frozenset({"#n/a", "<na>", "nat"})  # Only spreadsheets and pandas write these.
_USUAL_GAPS = _ALWAYS_GAPS | {"na", "n/a", "nan"}  # R and numpy write these, but a reply may be NA too.


def is_mostly_text(cells: np.ndarray) -> bool:
    """Return whether most of a column's values are not numbers."""
    if not sample(cells):  # One sign for "no value" is an empty column, but several are words.
        return len(set(cells.tolist()) - {""}) > 1
    return not is_numeric(cells)


def holds_words(cells: np.ndarray) -> bool:
    """Return whether reading a column as numbers would lose some of what was typed in it."""
    if is_mostly_text(cells) or _leading_zeros_matter(cells):
        return True
    counts = _few_values(cells)
    numbers = set(filter(looks_like_number, counts))
    truths = {cell.lower() for cell in numbers} & TRUTH.keys()
    texts = [cell for cell in counts.keys() - numbers if cell.lower() not in _USUAL_GAPS]
    words = sum(counts[cell] for cell in texts if counts[cell] >= WORD_COUNT and not SPREADSHEET_ERROR.fullmatch(cell))
    # TRUE and FALSE are 1 and 0, unless True or 1 stands beside them.
    return 0 < len(truths) < len(numbers) or words > WORD_SHARE * counts.total()


def _few_values(cells: np.ndarray, most: int = FEW_VALUES) -> Counter[str]:
    """Count each value of a column that has at most so many different ones. Any other column gives no counts."""
    counts = Counter(cells.tolist() if len(set(cells[: 10 * most].tolist()) - {""}) <= most else [])
    del counts[""]
    return counts if len(counts) <= most else Counter()


def _leading_zeros_matter(cells: np.ndarray) -> bool:
    """Return whether digits such as 01 are strings, rather than a count that was padded to one width."""
    if not all(map(str.isdecimal, filter(looks_like_number, sample(cells)))):
        return False
    digits = cells[np.strings.isdecimal(cells)]
    widths = np.strings.str_len(digits)
    if not (padded := np.strings.startswith(digits, "0") & (widths > 1)).any():
        return False
    bits = np.all(np.strings.strip(digits, "01") == "")
    return bool(bits or widths[padded].max() > widths.min() or _few_values(digits))


def check_numbers(table: Cells, column: Column, gaps: NDArray[np.bool_]) -> None:
    """Refuse a column of numbers that could as well hold words, and would then mean something else.

    `gaps` marks the rows that would go unscored because a sign such as NA stands there.
    """
    remedy = "Name the column in task.words to take every cell as typed, or in task.numbers"
    counts, spellings = _few_values(column.cells, MOST_WORDS), dict[object, str]()
    few = 0 < len(counts) <= FEW_VALUES  # Among more values, a spelling must recur to be taken for a word.
    for cell in (cell for cell in counts if few or counts[cell] >= WORD_COUNT):
        # Programs write zero in several ways, as in max(0, -0.5) and 0.0.
        number = parse_number(cell, "point") or parse_number(cell, "comma")
        if number and number.value and spellings.setdefault(number, cell) != cell:
            place = table.place(int(np.argmax(column.cells == cell)), column)
            raise UserError(f"{place}: {cell!r} and {spellings[number]!r} may be two words, or one number. {remedy}.")
    if not gaps.any():
        return
    values = set(column.cells[~gaps].tolist())
    if len(values) <= _most_words(table) and not any(mark in cell for cell in values for mark in ".,"):
        for row in np.flatnonzero(gaps).tolist():
            if (cell := column.cells[row]).lower() not in (_ALWAYS_GAPS if few else _USUAL_GAPS):
                cause = f"{cell!r} may be a word, or stand for no value"
                raise UserError(f"{table.place(row, column)}: {cause}. {remedy} to leave such rows unscored.")


def as_typed(column: Column, known: Sequence[str] = ()) -> Column:
    """Return a column of words with the spaces that tell two words apart, or that are a word of their own.

    Other spaces around a cell only lay out the file. `known` are words that keep their spaces in any case.
    """
    if column.unstripped is None:
        return column
    spellings = set(column.unstripped.tolist()) - {""}
    all_padded = all(cell != cell.strip() for cell in spellings)
    aligned = len(widths := set(map(len, spellings))) == 1 and widths != {1}
    counts = Counter(map(str.strip, spellings))
    # In a padded column, a cell of spaces is empty.
    kept = {cell for cell in spellings if (not (all_padded or aligned) if cell.isspace() else counts[cell.strip()] > 1)}
    kept.update(known)
    cells = [cell if cell in kept else cell.strip() for cell in column.unstripped.tolist()]
    return replace(column, cells=np.array(cells, dtype=TEXT))


def near_spellings(column: Column) -> dict[str, str]:
    """Map each label to a commoner one that differs only in case, spacing, accents, a final point or a final .0."""
    usual: dict[str, str] = {}
    spelt = {}
    for label, _ in column.counts.most_common():
        plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", name_key(label)))
        spelt[label] = usual.setdefault(re.sub(r"(?<=\d)[.,]0+$|(?<=\w)\.$", "", plain), label)
    return {label: same for label, same in spelt.items() if label != same}


def _most_words(table: Cells) -> float:
    return min(MOST_WORDS, MOST_DISTINCT_SHARE * len(table))


def words_of(table: Cells, column: Column) -> tuple[str, ...]:
    """Return the distinct words of a column, sorted. Free text, names and dates are refused."""
    words = column.counts
    if len(words) > _most_words(table):
        remedy = "If they are numbers, name the column in task.numbers" if is_numeric(column.cells) else None
        raise UserError(
            f"{table.source}: the column {column.name!r} holds {len(words):,} different texts in {len(table):,} rows, "
            f"such as {min(words)!r:.60}. A column of words may have at most {MOST_WORDS} of them, which repeat. "
            f"{remedy or 'Leave it out, or group its values'}."
        )
    return tuple(sorted(words))


def read_codes(table: Cells, column: Column, words: Sequence[str], codes: Mapping[str, int]) -> NDArray[np.float64]:
    """Return the code of each cell, which must hold one of `words`. Only an empty cell is a gap, and gives NaN."""
    own = {word: float(codes[word]) for word in words}
    values = np.array(list(map(own.get, column.cells.tolist())), dtype=np.float64)
    if len(unknown := np.flatnonzero(np.isnan(values) & (column.cells != ""))):
        known = ", ".join(map(repr, words))
        raise UserError(
            f"{table.place(unknown[0], column)}: training never saw the word {column.cells[unknown[0]]!r:.60}. "
            f"It saw: {known:.300}."
        )
    return values
