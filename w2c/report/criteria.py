"""A verdict's criteria as a table, for the terminal and the page."""

from collections.abc import Sequence

from w2c.report.table import Table
from w2c.runs.record import Criterion

OUTCOMES = {True: "passed", False: "missed", None: "not checked"}


def criteria_table(criteria: Sequence[Criterion]) -> Table:
    """Return a row for each criterion, with its value, what it needs, and whether it passed."""
    rows = [[criterion.name, *_numbers(criterion), OUTCOMES[criterion.passed]] for criterion in criteria]
    return Table("Criteria", ["criterion", "value", "needs", "outcome"], rows)


def _numbers(criterion: Criterion) -> tuple[str, str]:
    """Return the value and the requirement to two digits, or to more where a miss would look like the threshold."""
    value, threshold = criterion.value, criterion.threshold
    if value is None:
        return (
            "unknown" if criterion.passed is None else "undefined",
            f"{criterion.comparison} {_rounded(threshold, 2)}",
        )
    differing = (digits for digits in range(2, 12) if _rounded(value, digits) != _rounded(threshold, digits))
    digits = next(differing, 2) if criterion.missed or criterion.comparison == "above" else 2
    error = "" if criterion.standard_error is None else f" ± {_rounded(criterion.standard_error, 1)}"
    return _rounded(value, digits) + error, f"{criterion.comparison} {_rounded(threshold, digits)}"


def _rounded(number: float, digits: int) -> str:
    return f"{number:,.0f}" if 10**digits <= abs(number) < 1e9 else f"{number:z.{digits}g}"
