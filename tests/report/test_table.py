import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from w2c.report.html import render_template
from w2c.report.table import Code, Spread, Table, cell_text

TABLE = Table("Results", ["task", "score"], [["sum_last2", Spread([1.0, 2.0, 3.0])], ["ema", -0.5]], ["Three seeds."])


def on_terminal(table, width):
    console = Console(width=width, file=io.StringIO())
    console.print(table.to_rich(width))
    return console.file.getvalue()


def single(text):
    return Table("t", ["name"], [[text]])


def test_every_form_of_one_table():
    assert TABLE.to_csv() == "task,score,score (sd)\nsum_last2,2.0,1.0\nema,-0.5,\n"
    assert TABLE.to_markdown() == (
        "| task | score |\n| --- | ---: |\n| sum_last2 | 2 ± 1 |\n| ema | -0.5 |\n\nThree seeds.\n"
    )
    assert "sum\\_last2 & 2 $\\pm$ 1 \\\\\n" in TABLE.to_latex()
    assert "2 ± 1" in on_terminal(TABLE, 80)


@pytest.mark.parametrize(
    ("cell", "text"),
    [(None, "–"), (True, "yes"), (0.99999, "0.99999"), (123456.7, "123457"), ("a\n\x1b[1m", r"a\n\x1b[1m")],
)
def test_cells_as_text(cell, text):
    assert cell_text(cell) == text


def test_a_wide_table_comes_in_parts_that_each_name_the_row():
    table = Table("t", ["task", *(f"figure {n}" for n in range(12))], [["xor", *[Spread([0.123, 0.456])] * 12]])
    lines = [line for line in on_terminal(table, 60).splitlines() if "±" in line]
    assert sum(line.count("0.2895 ± 0.24") for line in lines) == 12
    assert all("xor" in line for line in lines)
    rows = [line for line in table.to_latex().splitlines() if r"\pm" in line]
    assert [(row.startswith("xor &"), row.count("0.2895")) for row in rows] == [(True, 4)] * 3


def test_long_text_wraps_in_latex():
    latex = Table("t", ["a long heading", "cause"], [[1, 9 * "word "]]).to_latex()
    assert r"{rp{15em}}" in latex
    assert r"\shortstack[r]{a long \\ heading} & cause" in latex


@pytest.mark.parametrize("text", ["=1+1", "+cmd", "-2+3", "@SUM(A1)", " =1"])
def test_a_formula_stays_text_in_csv(text):
    assert list(csv.reader(io.StringIO(single(text).to_csv())))[1] == [f"'{text}"]


def test_markup_stays_text_in_the_other_forms():
    table = single(r"</script> [red]a|b \input{x} 5% $y$")
    assert r"</script> [red]a|b \input{x} 5% $y$" in on_terminal(table, 80)
    assert r"&lt;/script&gt; \[red\]a\|b \\input{x} 5% \$y\$" in table.to_markdown()
    assert r"\textbackslash{}input\{x\} 5\% \$y\$" in table.to_latex()
    assert "&lt;/script&gt;" in render_template("table.html", table=table)


@given(st.text(), st.sampled_from([str, Code]))
def test_no_text_adds_a_row_or_a_column(text, kind):
    table = single(kind(f"a{text}|&\n"))
    assert len(table.to_markdown().splitlines()) == 3
    assert table.to_markdown().replace("\\\\", "").replace("\\|", "").count("|") == 6
    assert "&" not in table.to_latex().replace("\\&", "")
    assert [len(row) for row in csv.reader(io.StringIO(table.to_csv()))] == [1, 1]
