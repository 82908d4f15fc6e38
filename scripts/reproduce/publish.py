"""Writes the benchmarks' tables and figures to the results folder, and on request into the docs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from w2c.report.table import Cell, Table, markdown_text
from w2c.runs.writing import write_atomic

_AFTER_BLIND_RUN = "after a blind run"  # The first run was blind, and is in docs/results.md. The code changed since.
# Whether a benchmark was in view while the defaults were chosen. For each table, the first entry whose text occurs in
# a row decides, and the empty text fits every row.
_SHAPED_THE_DEFAULTS = {
    "explain": {
        **dict.fromkeys(("past_tense", "owners", "conjunctions"), "blind run"),
        **dict.fromkeys(("next_item", "languages"), _AFTER_BLIND_RUN),
        "": "yes",
    },
    "explain-seeds": {"": "yes"},
    "explain-transfer": {"": "no"},
    "explain-edits": {"": "yes"},
    "explain-criteria": {"": "yes"},
    "explain-eap-ig": {"": "yes"},
    "discrete-summary": {"new rules": _AFTER_BLIND_RUN, "": "yes"},
    "discrete-stages": {"": "yes"},
    "discrete-paper": {"": "yes"},
    "discrete-proofs": {"": "yes"},
    "discrete-tasks": {"": "yes"},
    "discrete-new-rules": {"": _AFTER_BLIND_RUN},
    "discrete-series": {"atr14": "yes", "": "not recorded"},
    "discrete-piecewise": {"": _AFTER_BLIND_RUN},
    "discrete-backends": {"builtin": "yes", "pysr": "yes", "": "no"},
    "discrete-dynamics": {"new ": _AFTER_BLIND_RUN, "": "yes"},
    "decompile-checkpoints": {"": "yes"},
    "decompile-seeds": {"": "yes"},
    "decompile-known": {"": "yes"},
    "compile-checkpoints": {"": "yes"},
    "compile-round-trip": {"": "blind run"},
    "heads-iou": {"": "yes"},
    "heads-models": {"GPT-2": "yes", "": "no"},
    "replace-curve": {"": "yes"},
    "replace-tuned": {"WikiText": "no", "": "yes"},
    "replace-questions": {"": "no"},
    "replace-models": {"": "no"},
}


def write_outputs(outputs: Mapping[str, Table | bytes | str], folder: Path) -> None:
    for name, output in outputs.items():
        if isinstance(output, bytes):
            write_atomic(folder / f"{name}.png", output)
        elif isinstance(output, str):
            write_atomic(folder / f"{name}.md", output)
        else:
            write_atomic(folder / f"{name}.md", f"## {markdown_text(output.title)}\n\n{output.to_markdown()}")
            write_atomic(folder / f"{name}.csv", output.to_csv())
            write_atomic(folder / f"{name}.tex", output.to_latex())


def update_docs(outputs: Mapping[str, Table | bytes | str], root: Path) -> None:
    """Write tables and text to `docs/benchmarks`, and figures to `docs/figures`."""
    docs = root / "docs"
    for name, output in outputs.items():
        if isinstance(output, bytes):
            write_atomic(docs / "figures" / f"{name}.png", output)
        elif isinstance(output, str):
            write_atomic(docs / "benchmarks" / f"{name}.md", output)
        else:
            write_atomic(docs / "benchmarks" / f"{name}.csv", _annotated(name, output).to_csv())


def _annotated(name: str, table: Table) -> Table:
    """Return the table with two more columns: whether a row shaped the defaults, and in the first row the notes."""
    rows = [
        [*row, _shaped_the_defaults(name, row), None if number else " ".join(table.notes)]
        for number, row in enumerate(table.rows)
    ]
    return Table(table.title, [*table.columns, "shaped the defaults", "notes on the table"], rows)


def _shaped_the_defaults(name: str, row: Sequence[Cell]) -> str:
    answers = _SHAPED_THE_DEFAULTS.get(name, {"": "not recorded"})
    return next(answer for text, answer in answers.items() if any(text in str(cell) for cell in row))
