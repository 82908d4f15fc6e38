"""The page of a compiled program: how to load the model, what each statement became, and where the two differ."""

from markupsafe import Markup

from w2c.compile.edit.page import render as render_edit
from w2c.compile.edit.record import is_edit
from w2c.compile.record import CompileRecord
from w2c.report.html import render_template
from w2c.report.table import Cell, Table
from w2c.runs.opening import shown_program
from w2c.runs.store import Run

LOADING = 'from transformers import AutoModelForCausalLM\n\nmodel = AutoModelForCausalLM.from_pretrained("RUN/model")'


def render(run: Run) -> Markup:
    """Return the part of the run's page that is particular to `compile`."""
    if is_edit(run):
        return render_edit(run, LOADING)
    record = CompileRecord.of(run)
    heads, neurons = record.model.heads, record.model.neurons
    parts: list[list[Cell]] = [
        [name, heads.get(name), neurons.get(name)] for name in record.program.statements if name in heads | neurons
    ]
    measured: list[list[Cell]] = [
        [name, one.sequences, one.agreement, one.near_ties, one.wrong, one.logit_error]
        for name, one in (("test", record), ("search", record.search))
    ]
    differences: list[list[Cell]] = [
        [" ".join(map(str, one.input_ids)), one.position_offset, one.position, one.model, one.program, one.near_tie]
        for one in record.differences
    ]
    return render_template(
        "compile/page.html",
        code=shown_program(run),
        loading=LOADING,
        parts=Table("Statements", ["statement", "head", "neurons"], parts),
        measured=Table("Agreement", ["inputs", "number", "agreement", "near ties", "wrong", "logit error"], measured),
        differences=Table(
            "Differences", ["input ids", "offset", "position", "model", "program", "near tie"], differences
        ),
    )
