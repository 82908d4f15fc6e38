"""The page of an edit: the lines that changed, and what they do to the program and to the model."""

import difflib

from markupsafe import Markup

from w2c.compile.edit.record import BASE, EditRecord, Shift
from w2c.report.html import render_template
from w2c.report.table import Cell, Table
from w2c.runs.opening import shown_program
from w2c.runs.store import Run
from w2c.tasks.files import read_text


def render(run: Run, loading: str) -> Markup:
    """Return the part of the run's page that is particular to an edit. `loading` is the code that loads the model."""
    record, code = EditRecord.of(run), shown_program(run)
    before = read_text(run.path / BASE, key=None).splitlines()
    changed = difflib.unified_diff(before, code.splitlines(), BASE, "program.py", lineterm="", n=1)
    shifts: list[list[Cell]] = [
        [key.replace("_", " "), getattr(record.predicted, key), getattr(record.real, key)] for key in Shift.model_fields
    ]
    parts: list[list[Cell]] = [[head, f"output × {factor:g}"] for head, factor in record.edit.scales.items()]
    parts += [[name, f"write changed for {len(write)} next tokens"] for name, write in record.edit.writes.items()]
    return render_template(
        "compile/edit/page.html",
        record=record,
        changed="\n".join(changed),
        code=code,
        loading=loading,
        shifts=Table("On the test prompts", ["", "program", "model"], shifts),
        parts=Table("Edited weights", ["head or neuron", "change"], parts),
    )
