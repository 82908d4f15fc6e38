"""Files as people save them give the clean file's numbers, or a message that names the place and the cause."""

from datetime import date

import numpy as np
import openpyxl
import pandas as pd
import pytest

from w2c.runs.errors import UserError
from w2c.tasks.table import cells
from w2c.tasks.table.task import TableTask


def read(path, **keys):
    return TableTask(path=path, **{"target": "change", **keys}).read_whole()


def assert_reads(path, rows, **keys):
    whole = read(path, **keys)
    expected = np.array([row[2:] for row in rows[1:]], dtype=float)
    np.testing.assert_array_equal(np.concatenate([whole.inputs, whole.outputs], axis=2)[0], expected)


def numbers(spell):
    return lambda cell: spell(cell) if isinstance(cell, int | float) else str(cell)


def dates(form):
    return lambda cell: f'"{cell.strftime(form)}"' if isinstance(cell, date) else str(cell)


def grouped(thousands, decimal):
    return numbers(lambda number: f"{number:,}".translate(str.maketrans(",.", thousands + decimal)))


FORMS = {
    "plain": {},
    "semicolons": {"delimiter": ";"},
    "tabs": {"delimiter": "\t"},
    "spaces after commas": {"delimiter": ", ", "spell": lambda cell: f'"{cell}"'},
    "BOM and CRLF": {"encoding": "utf-8-sig", "newline": "\r\n"},
    "UTF-16": {"encoding": "utf-16", "delimiter": "\t"},
    "Windows-1252": {"encoding": "cp1252"},
    "blank rows": {"newline": "\n ,,\n\n"},
    "trailing delimiters": {"newline": ",\n"},
    "decimal commas": {"delimiter": ";", "spell": numbers(lambda number: str(number).replace(".", ","))},
    "thousands points": {"delimiter": ";", "spell": grouped(".", ",")},
    "thousands spaces": {"delimiter": ";", "spell": grouped("\u00a0", ",")},
    "thousands apostrophes": {"spell": grouped("'", ".")},
    "quoted thousands commas": {"spell": numbers(lambda number: f'"{number:,}"')},
    "accounting": {"spell": numbers(lambda number: f"(${-number})" if number < 0 else f"${number}")},
    "upper case": {"spell": lambda cell: f" {cell} ".upper()},
    "wrong extension": {"name": "table.xlsx"},
}
DATE_FORMS = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", "%b %d, %Y", "%d-%b-%y", "%Y%m%d"]
DATE_FORMS += ["%Y/%m/%d", "%Y-%m-%dT09:30:00+01:00", "%m/%d/%Y 9:30", "%Y年%m月%d日", "%A, %B %d, %Y"]


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_text_files(rows, save, form):
    assert_reads(save(rows, **FORMS[form]), rows)


@pytest.mark.parametrize(
    ("above", "below_header", "below"),
    [
        ([["Prices; in euros"], []], [], []),
        ([["sep=,"], ["Target", "change"], ["Rows", 60]], [], []),
        ([["Details", None, "Values", None, None]], [[None, None, "€", "units", "€"]], []),
        ([], [], [["Total", None, 1, 2, 3], ["Source: our shops"]]),
    ],
)
def test_titles_units_and_footers_are_skipped(rows, save, above, below_header, below):
    assert_reads(save([*above, rows[0], *below_header, *rows[1:], *below]), rows)


def test_a_text_cell_that_spells_the_target_is_not_the_header(save):
    path = save([["x", "answer", "y"], *([step, "y", 2 * step] for step in range(40))])
    assert read(path, target="y").outputs[0, :, 0].tolist() == list(range(0, 80, 2))


@pytest.mark.parametrize("form", DATE_FORMS)
def test_dates_are_left_out_and_their_direction_is_checked(rows, save, form):
    assert_reads(save(rows, spell=dates(form)), rows)
    backwards = save([rows[0], *rows[:0:-1]], spell=dates(form))
    with pytest.raises(UserError, match=r"line 3, column 'date': time runs backwards"):
        read(backwards)
    assert_reads(backwards, rows, time_order="newest_first")
    assert read(backwards, time_order="oldest_first").inputs[0, 0, 0] == rows[-1][2]


def workbook(path, sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, content in sheets.items():
        page = book.create_sheet(title)
        for row in content:
            page.append(row)
    book.save(path)
    return path


def test_the_sheet_with_the_columns_is_found(rows, tmp_path):
    offset = [[], ["Prices"], *([None, *row] for row in rows)]
    assert_reads(workbook(tmp_path / "a.xlsx", {"Notes": [["About"]], "Data": offset}), rows, decimal="comma")


def test_two_fitting_sheets_need_a_choice(rows, tmp_path):
    path = workbook(tmp_path / "a.xlsx", {"2019": rows[:40], "2020": rows})
    with pytest.raises(UserError, match=r"several sheets: '2019', '2020'"):
        read(path)
    with pytest.raises(UserError, match="no sheet '2021'"):
        read(path, sheet=2021)
    assert_reads(path, rows, sheet=2020)


def test_parquet_with_an_index_and_a_list_column(rows, tmp_path):
    frame = pd.DataFrame(rows[1:], columns=rows[0], index=np.arange(60) ** 2).assign(tags=[[1, 2]] * 60)
    frame.to_parquet(tmp_path / "a.parquet")
    assert_reads(tmp_path / "a.parquet", rows)


@pytest.mark.parametrize("start", [b"PK\x03\x04", b"PAR1", b"\xd0\xcf\x11\xe0", b"\x1f\x8b\x08\x00"])
def test_damaged_and_foreign_files(tmp_path, start):
    (tmp_path / "a").write_bytes(start + bytes(range(256)))
    with pytest.raises(UserError, match=r"damaged|old \.xls|compressed"):
        read(tmp_path / "a")


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        (2, "about 12", r"line 11, column 'close': 'about 12' is not a number"),
        (2, "#DIV/0!", r"line 11, column 'close': '#DIV/0!' is not a number"),
        (2, "1_000", r"line 11, column 'close': '1_000' is not a number"),
        (2, None, r"line 11, column 'close': the cell is empty"),
        (2, "NaN", r"line 11, column 'close': 'NaN' is not a number"),
        (2, "1e999", r"line 11, column 'close': '1e999' is beyond"),
        (2, '"12,5"', r"line 11, column 'close': '12,5' has another decimal mark"),
        (2, "12%", r"line 11, column 'close': '12%' is not in the unit"),
        (2, "1,234.5", r"line 11: 6 fields, where the header has 5"),
        (3, 2**53 + 1, r"line 11, column 'volume': .* more digits"),
        (4, "soon", r"line 11, column 'change': 'soon' is not a number"),
        (1, '"open', r"line 11: a quotation mark is not closed"),
        (0, date(2019, 1, 1), r"line 11, column 'date': .* not in order of time"),
        (0, "Tuesday", r"line 11, column 'date': cannot read 'Tuesday'"),
    ],
)
def test_a_bad_cell_is_named(rows, save, column, cell, message):
    rows[10][column] = cell
    with pytest.raises(UserError, match=rf"table\.csv, {message}"):
        read(save(rows))


def test_only_warm_up_rows_may_end_early(rows, save):
    assert_reads(save([rows[0], rows[1][:-1], *rows[2:]]), rows)
    with pytest.raises(UserError, match="line 11: 4 fields"):
        read(save([*rows[:10], rows[10][:2] + rows[10][3:], *rows[11:]]))


def test_totals_without_a_known_label_are_refused(rows, save):
    totals = ["Yhteensä", None, *(sum(row[column] or 0 for row in rows[1:]) for column in (2, 3, 4))]
    with pytest.raises(UserError, match="line 62 holds the columns' totals"):
        read(save([*rows, totals]))


@pytest.mark.parametrize(("cell", "delimiter"), [("1.234", ";"), ("1,234", ";"), ('"1,234"', ",")])
def test_an_ambiguous_number_needs_the_option_or_a_witness(save, cell, delimiter):
    as_point, as_comma = (1.234, 1234) if "." in cell else (1234, 1.234)
    path = save([["x", "change"], [cell, 1], [5, 2]], delimiter)
    with pytest.raises(UserError, match=r"line 2, column 'x': .* is ambiguous"):
        read(path)
    assert read(path, decimal="point").inputs[0, 0, 0] == as_point
    assert read(path, decimal="comma").inputs[0, 0, 0] == as_comma
    assert read(save([["x", "change"], [cell, '"0,5"'], [5, 2]], delimiter)).inputs[0, 0, 0] == as_comma


def test_three_decimals_in_a_comma_separated_file_are_decimals(save):
    assert read(save([["x", "change"], ["1.234", "2.500"]])).outputs[0, 0, 0] == 2.5


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"target": "chang"}, r"no column 'chang' \(task.target\). Its columns are 'date', 'shop'.* mean change\?"),
        ({"inputs": ["close", "open"]}, r"no column 'open' \(task.inputs\)"),
        ({"inputs": ["close", "Change"]}, "named twice"),
        ({"inputs": [""]}, "task.inputs is empty"),
        ({"sequence": "date"}, "every row has its own 'date'"),
        ({"sheet": "a"}, "not an xlsx workbook"),
        ({"decimal": "comma"}, "not a number with task.decimal=comma"),
    ],
)
def test_wrong_keys_are_named(rows, save, keys, message):
    with pytest.raises(UserError, match=message):
        read(save(rows), **keys)


def test_headers_that_cannot_be_used(rows, save):
    with pytest.raises(UserError, match="no rows below it"):
        read(save(rows[:1]))
    with pytest.raises(UserError, match="needs a header row"):
        read(save([row[2:] for row in rows[3:]]))
    with pytest.raises(UserError, match="2 columns named 'close'"):
        read(save([["date", "shop", "close", "close", "change"], *rows[1:]]))


def test_a_table_past_the_limit_is_refused(rows, save, monkeypatch):
    monkeypatch.setattr(cells, "MAX_ROWS", 59)
    with pytest.raises(UserError, match="more than 59 rows"):
        read(save(rows))
