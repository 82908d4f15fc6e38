"""A verdict's criteria as a table, for the terminal and the page."""

import math
from collections.abc import Sequence

from w2c.report.table import Table
from w2c.runs.record import Criterion

OUTCOMES = {True: "passed", False: "missed", None: "not checked"}


def criteria_table(criteria: Sequence[Criterion]) -> Table:
    """Return a row for each criterion, with its value, what it needs, and whether it passed."""
    rows = [[one.name, *_numbers(one), OUTCOMES[one.passed]] for one in criteria]
    return Table("Criteria", ["criterion", "value", "needs", "outcome"], rows)


def _numbers(criterion: Criterion) -> tuple[str, str]:
    """Return the value and the requirement to two digits, or to more where two would make them look equal."""
    value, threshold = criterion.value, criterion.threshold
    digits = next((n for n in range(2, 12) if value is None or _rounded(value, n) != _rounded(threshold, n)), 2)
    needs = f"{criterion.comparison} {_rounded(threshold, digits)}"
    if value is None:
        return "unknown" if criterion.passed is None else "undefined", needs
    error = "" if criterion.standard_error is None else f" ± {_rounded(criterion.standard_error, 1)}"
    return _rounded(value, digits) + error, needs


def _rounded(number: float, digits: int) -> str:
    if math.isfinite(number) and (number == round(number) or abs(number) >= 10**digits) and abs(number) < 1e9:
        return f"{number:z,.0f}"
    text = f"{number:.{digits}g}"
    return _rounded(number, digits + 1) if text == "1" and number < 1 else text  # A miss is never rounded up to all.
