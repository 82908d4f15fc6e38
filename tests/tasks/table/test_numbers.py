import pytest
from hypothesis import given
from hypothesis import strategies as st

from w2c.tasks.table.numbers import parse_number


@given(st.integers(-(10**13), 10**13), st.sampled_from([",.", ".,", " ,", "'.", "\u202f,"]))
def test_grouped_amounts_come_back(cents, marks):
    text = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert parse_number(text, "point" if marks[1] == "." else "comma").value == cents / 100


@pytest.mark.parametrize(
    ("text", "value"),
    [("−1.5", -1.5), ("1.5-", -1.5), ("(2)", -2), ("-$3", -3), ("0.7%", 0.007), ("１２", 12), ("12,34,567", 1234567)],
)
def test_spellings(text, value):
    assert parse_number(text, "point").value == value


@pytest.mark.parametrize("text", ["1,23", "0,123", "1,2345", "1.2.3", "10²", "--1", "(1", "(-1)", "1 2", "$1%", "."])
def test_what_is_not_a_number(text):
    assert parse_number(text, "point") is None
