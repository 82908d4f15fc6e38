import pytest

from w2c.cli.excerpt import MOST_LINES, excerpt
from w2c.report.criteria import criteria_table
from w2c.runs.record import Criterion


@pytest.mark.parametrize(
    ("criterion", "shown"),
    [
        (Criterion.at_least("match", 0.8996, 0.9), ["0.8996", "at least 0.9", "missed"]),
        (Criterion.at_least("match", 0.93124, 0.9, 0.0123), ["0.93 ± 0.01", "at least 0.9", "passed"]),
        (Criterion.at_most("wrong rows", 1234, 0), ["1,234", "at most 0", "missed"]),
        (Criterion.above("lead", 0.5, 0.5), ["0.5", "above 0.5", "missed"]),
        (Criterion.at_least("match", None, 0.9), ["undefined", "at least 0.9", "missed"]),
        (Criterion.at_least("match", None, 0.9).unchecked(), ["unknown", "at least 0.9", "not checked"]),
    ],
)
def test_a_miss_is_never_rounded_to_its_threshold(criterion, shown):
    assert criteria_table([criterion]).rows == [[criterion.name, *shown]]


def test_a_long_program_loses_its_docstring_and_tables_before_its_code():
    table = "TABLE = {\n" + "".join(f"    {key}: 0,\n" for key in range(99)) + "}\n"
    code = "def run(x):\n    return TABLE[x]"
    assert excerpt(f'"""About."""\n{table}{code}\n', "program.py") == f"TABLE = ...  # 101 lines, in program.py\n{code}"
    lines = excerpt("x = 1\n" * 99, "program.py").splitlines()
    assert (len(lines), lines[-1]) == (MOST_LINES, f"# ... and {100 - MOST_LINES} more lines, in program.py")
