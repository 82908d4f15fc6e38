"""Instrument and numpy exports, comments, totals and labels: the right numbers, and a note of what was skipped."""

import unicodedata

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from w2c.runs.errors import UserError
from w2c.tasks.table.cells import Roles
from w2c.tasks.table.delimited import read_delimited
from w2c.tasks.table.formats import read_cells
from w2c.tasks.table.task import TableTask

U = np.random.default_rng(1).integers(1, 10, 40)
Y = 3 * U - 20


def lines(form):
    return [form.format(t=step, u=u, y=y) for step, (u, y) in enumerate(zip(U, Y, strict=True))]


def inserted(rows, at, *extra):
    return [*rows[:at], *extra, *rows[at:]]


@pytest.fixture
def task(tmp_path):
    def make(rows, **keys):
        (tmp_path / "t.dat").write_text("\n".join(rows) + "\n", encoding="utf-8")
        return TableTask(path=tmp_path / "t.dat", **{"target": "y", "inputs": "u", **keys})

    return make


def assert_right(task):
    whole = task.read_whole()
    assert (whole.inputs[0, :, 0].tolist(), whole.outputs[0, :, 0].tolist()) == (U.tolist(), Y.tolist())


EXPORTS = {
    "spaces": ["u y", *lines("{u} {y}")],
    "aligned": ["  A plot of y against u", "     u      y", *lines("{u:6} {y:6}  ")],
    "numpy": ["# y = 3 u - 20", "# u y", *lines("{u:.18e} {y:.18e}")],
    "numpy with commas": ["# y,u", *lines("{y},{u}")],
    "three decimals": ["% u y", *lines("{u:.3f} {y:.3f}")],
    "remarks in some rows": ["t\tu\ty\tComment", *(row + "\tok" * (row[0] == "1") for row in lines("{t}\t{u}\t{y}"))],
    "remarks in most rows": ["t,u,y,Comment", *(row + ",ok" * (row[0] != "1") for row in lines("{t},{u},{y}"))],
    "settings beside the units": ["t,u,y,Start,Step,", "Index,V,V,-1e-3,2e-6,", *lines("{t},{u},{y},")],
    "two rows of units": ["t,u,y", "RN,V,V", ",Smp,Avg", *lines("{t},{u},{y}")],
    "a total at the top": ["n,u,y", f"Total,{U.sum()},{Y.sum()}", *lines("a,{u},{y}")],
    "statistics at the end": ["n,u,y", *lines("a,{u},{y}"), "Mean,5,-5", "SD,2,6", "Min:,1,-17", "Max,9,7"],
    "a setting named like a statistic": ["gain,u,y", *(r.replace("20,", "max,") for r in lines("{t},{u},{y}"))],
    "a remark like a total": ["u,y,note", *(row + "count" * (i == 30) for i, row in enumerate(lines("{u},{y},")))],
    "a series named like a subtotal": ["surgery,u,y", *lines("subtotal resection,{u},{y}")],
    "a long preamble": [*["Setting,1"] * 150, "t,u,y", *lines("{t},{u},{y}")],
    "comments": ["u,y", "# warm", *inserted(lines("{u},{y}"), 9, "# probe moved, twice, 3, 4", "// again", "#1,2")],
    "remarks around a total": ["n,u,y", *lines("a,{u},{y}"), "End", "Total,1,2", "Source: us"],
    "labels with a hash": ["id,u,y", *lines("#{t},{u},{y}")],
    "some labels with a hash": ["tag,u,y", *("#" * (row[1] == "1") + row for row in lines("t{t},{u},{y}"))],
    "categories that sound like totals": [
        "op,u,y",
        *(("sum" if U[i] > 4 else "mean") + r for i, r in enumerate(lines(",{u},{y}"))),
    ],
}


@pytest.mark.parametrize("export", EXPORTS)
def test_exports_give_the_right_numbers(task, export):
    assert_right(task(EXPORTS[export]))


def test_numpy_s_comment_mark_is_no_part_of_a_name(task):
    assert task(["# u,y", *lines("{u},{y}")], inputs=None).load(0).input_names == ("u",)
    assert task(["# of u,y", *lines("{u},{y}")], inputs=None).load(0).input_names == ("# of u",)


@pytest.mark.parametrize("above", [[], ["Logger 7", "Rows,40"], ["u,y"]])
def test_columns_can_be_given_by_number(task, above):
    assert_right(task([*above, *lines("{u},{y}")], target=2, inputs=1))
    data = task([*above, *lines("{u},{y}")], target=2, inputs=None).load(0)
    assert (data.input_names, data.output_names) == (("column 1",), ("column 2",))
    assert f"starts at line {len(above) + 1}" in data.notes[0]


def test_a_number_beyond_the_last_column_does_not_make_a_header_of_a_row_that_holds_it(task):
    with pytest.raises(UserError, match=r"no column '7' \(task.target\).* 'column 1', 'column 2'"):
        task(inserted(lines("{u},{y}"), 5, "7,1"), target=7, inputs=1).read_whole()


def test_years_can_name_columns(task):
    assert_right(task(["Issued,2024,", "shop,2022,2023", *lines("a,{u},{y}")], target=2023, inputs=2022))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("form", ["£{u};£{y}", "{u} €;{y} €"])
def test_a_table_that_is_dense_with_currency_signs_needs_no_encoding(task, form, encoding):
    made = task([])
    made.path.write_text("\n".join(["u;y", *lines(form)]), encoding=encoding)
    assert_right(made)


@pytest.mark.parametrize("header", ["0,1,2", "t,1,2"])
def test_a_number_in_the_header_is_a_name(task, header):
    assert_right(task([header, *lines("{t},{u},{y}")], target=2, inputs=1))


@pytest.mark.parametrize(("label", "form"), [("#t3", "t{t}"), ("#3", "{t}"), ("Subtotal", "{t}"), ("Total", "{t}")])
def test_a_skipped_row_is_noted(task, label, form):
    made = task(["id,u,y", *inserted(lines(form + ",{u},{y}"), 5, f"{label},7,999")])
    assert_right(made)
    assert any("line 7" in note and label in note for note in made.load(0).notes)


@pytest.mark.parametrize("label", ["Total", "{} Total", "Total {}", "{} Subtotal", "Subtotal {} 2024"])
def test_the_totals_of_groups_are_told_by_their_sums(task, label):
    rows = ["shop,u,y"]
    for shop, part in (("North", slice(0, 15)), ("South", slice(15, 40))):
        rows += [*lines(shop + ",{u},{y}")[part], f"{label.format(shop)},{U[part].sum()},{Y[part].sum()}"]
    assert_right(task([*rows, f"Grand Total,{U.sum()},{Y.sum()}"]))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["t u y", *inserted(lines("{t} {u} {y}"), 0, "0 4")], "line 2: 2 fields"),
        (["t (s) u y", *lines("{t} {u} {y}")], "line 2: 3 fields"),
        (["t,u,y,note", *inserted(lines("{t},{u},{y}"), 5, "4,-8")], "line 7: 2 fields"),
        (["t,u,y,note", *inserted(lines("{t},{u},{y},"), 5, "4,-8,")], "line 7: 3 fields"),
        (["u,y", *inserted(lines("{u},{y}"), 5, "1,2,3,4,5,6,7")], "line 7: 7 fields"),
        (["u,y", *inserted(lines("{u},{y}"), 5, "#DIV/0!,3")], "line 7, column 'u': '#DIV/0!' is not a number"),
        (["n,u,y", '"a,1,2', "b,1,2", 'c",1,2', *lines("x,{u},{y}")], "line 2: a quotation mark is not closed"),
    ],
)
def test_fields_that_may_have_slipped_are_refused(task, rows, message):
    with pytest.raises(UserError, match=message):
        task(rows).read_whole()


@pytest.mark.parametrize(
    ("usual", "odd"), [("Paris", "PARIS"), ("Paris", "Paris."), ("1", "1.0"), ("é", unicodedata.normalize("NFD", "é"))]
)
def test_labels_that_differ_in_spelling_are_one_series_only_on_request(task, usual, odd):
    rows = [
        "s,u,y",
        *(f"{odd if i == 4 else (usual, '1.10', '1.1')[i % 3]},{row}" for i, row in enumerate(lines("{u},{y}"))),
    ]
    assert task(rows, sequence="s", exact_labels=False).read_whole().lengths.tolist() == [15, 12, 13]
    assert len(task(rows, sequence="s").read_whole().lengths) == 4
    assert f"{odd!a} and {usual!a}. task.exact_labels=false" in task(rows, sequence="s").load(0).reading.doubts[0]


def test_a_workbook_s_errors_are_told_from_its_gaps(tmp_path):
    def read(cell):
        book = openpyxl.Workbook()
        for row in (["u", "y"], [1.234, cell], [2, 3]):
            book.active.append(row)
        book.save(tmp_path / "a.xlsx")
        return TableTask(path=tmp_path / "a.xlsx", target="y").read_whole()

    assert np.isnan((whole := read("#N/A")).outputs[0, 0, 0]) and whole.inputs[0, 0, 0] == 1.234
    with pytest.raises(UserError, match="row 2, column 'y': '#DIV/0!' is not a number"):
        read("#DIV/0!")


def test_rows_keep_their_lines_past_blank_lines_and_cells_of_several_lines(task):
    table = read_cells(task(["Title", "", "note,y", '"two', 'lines",1', "", "one,2"]).path, Roles(["y"]))
    assert (table.positions.tolist(), table.columns[0].cells.tolist()) == ([4, 7], ["two\nlines", "one"])


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.tuples(*[st.text('a1,;"\n\té', max_size=5)] * 2), max_size=4), st.sampled_from(",;\t"))
def test_what_pandas_writes_comes_back(tmp_path_factory, cells, delimiter):
    text = pd.DataFrame(cells, columns=["p", "q"]).to_csv(index=False, sep=delimiter, lineterminator="\n")
    (path := tmp_path_factory.mktemp("csv") / "t.csv").write_text(text, encoding="utf-8")
    rows, found = read_delimited(path, ["p", "q"], "utf-8", [])
    assert found == delimiter
    assert rows.cells[: len(cells) + 1, :2].tolist() == [["p", "q"], *map(list, cells)]
