"""The page of an `explain` run: the circuit beside the code, its variables on a prompt, and its predicted effects."""

from collections.abc import Sequence

import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure

from w2c.explain import record as files
from w2c.explain.diagram import circuit_diagram
from w2c.explain.metrics import (
    Construction,
    Estimate,
    GroupResult,
    HeadResult,
    Mechanism,
    NeuronMetrics,
    ProgramMetrics,
)
from w2c.explain.record import ExplainRecord, TracedPrompt, TracedVariable
from w2c.report.html import render_template
from w2c.report.plots import COLOURS, inline, plotting
from w2c.report.table import Cell, Table
from w2c.runs.opening import guarded_arrays, shown_program
from w2c.runs.store import Run, damaged

_SCORES_SHOWN = 6
_ACTIVE = 0.5  # A group's last row of attention is drawn, unless its peak is below this share of the highest.


def render(run: Run) -> Markup:
    """Return the part of `report.html` that is particular to `explain`."""
    record, code = ExplainRecord.of(run), shown_program(run)
    example = TracedPrompt.read(run.path / files.EXAMPLE) if (run.path / files.EXAMPLE).is_file() else None
    diagram = circuit_diagram(code)
    try:
        variables = (
            [_variable(name, variable, example.tokens) for name, variable in example.variables.items()]
            if example
            else []
        )
    except (ValueError, IndexError) as error:
        raise damaged(run.path / files.EXAMPLE, error) from None
    return render_template(
        "explain/page.html",
        record=record,
        code=code,
        diagram=diagram and inline(diagram, "The program's head groups, and which reads which"),
        variables=variables,
        widths=_widths(example) if example else [],
        scores=sorted(example.scores.items(), key=lambda item: -item[1])[:_SCORES_SHOWN] if example else [],
        effects=record.program and inline(_effects_figure(run, record.program), "Predicted against real effects"),
        front=len(record.programs) > 1 and inline(_front_figure(record), "Correlation against the number of rules"),
        programs=_program_table(record.programs),
        mechanism=_mechanism_tables(record.mechanism_tests) if record.mechanism_tests else [],
        neurons=record.neurons and _neuron_table(record.neurons),
        constructions=_construction_tables(record.constructions),
        attribution=record.attribution and inline(_attribution_figure(record), "Each head's attribution"),
    )


def _variable(name: str, variable: TracedVariable, tokens: Sequence[str]) -> dict[str, object]:
    """Return where a head group attends from its most active query, and what it fetches at every position."""
    where = np.array(variable.where).reshape(len(tokens), len(tokens))
    peaks = where.max(axis=1)
    query = len(tokens) - 1 if peaks[-1] >= _ACTIVE * peaks.max() else int(peaks.argmax())
    shades = where[query] / max(where[query].max(), 1e-9)
    cells = [
        {"token": token, "weight": weight, "shade": round(0.75 * shade, 2), "fetched": fetched, "is_query": at == query}
        for at, (token, weight, shade, fetched) in enumerate(
            zip(tokens, where[query], shades, variable.token, strict=True)
        )
    ]
    return {"name": name, "cells": cells}


def _widths(example: TracedPrompt) -> list[int]:
    """Return each column's width in characters, so that a token stands at the same place for every variable."""
    rows = [example.tokens, *(variable.token for variable in example.variables.values())]
    return [max(len(token or "") for token in column) for column in zip(*rows, strict=True)]


def _effects_figure(run: Run, program: ProgramMetrics) -> Figure:
    arrays = guarded_arrays(run.path / files.EFFECTS)
    kinds = {"the prompt is varied": program.response, "heads are patched": program.swaps}
    with plotting(9, 4.2) as figure:
        for axes, (kind, fit), real, predicted in zip(
            figure.subplots(1, 2), kinds.items(), arrays["real"], arrays["predicted"], strict=False
        ):
            axes.axline((0, 0), slope=1, color="#999999", linewidth=1)
            axes.scatter(predicted, real, s=7, alpha=0.35, linewidths=0, rasterized=True)
            title = f"When {kind}: r = {fit.correlation:.2f}, R² = {fit.r2:.2f}"
            axes.set(title=title, xlabel="the program's change in a logit", ylabel="the model's change")
    return figure


def _front_figure(record: ExplainRecord) -> Figure:
    """Plot both correlations against the number of rules, along the Pareto front."""
    front = sorted(
        (program for program in record.programs if program is not record.baseline),
        key=lambda program: program.rules or 0,
    )
    with plotting(5.6, 3.6) as figure:
        axes = figure.subplots()
        sizes = [program.rules or 0 for program in front]
        axes.plot(sizes, [program.response.correlation for program in front], "o-", label="response")
        axes.plot(sizes, [program.swaps.correlation for program in front], "o-", label="patching")
        if record.uncomposed_swaps is not None:
            axes.axhline(record.uncomposed_swaps, color=COLOURS[1], linestyle=":", label="patching, no composition")
        if record.program and record.program.rules:
            axes.axvline(record.program.rules, color="#999999", linewidth=1, label=files.PROGRAM)
        axes.set(xlabel="rules", ylabel="correlation on the test prompts", ylim=(0, 1))
        axes.legend(loc="lower right")
    return figure


def _program_table(programs: Sequence[ProgramMetrics]) -> Table:
    rows: list[list[Cell]] = []
    for program in programs:
        scores = (program.response.correlation, program.swaps.correlation, program.top1)
        rows.append([program.file, program.rules, len(program.heads), *(round(score, 3) for score in scores)])
    notes = (
        ["The program was chosen on other prompts. In the baseline, no head reads another."] if len(rows) > 1 else []
    )
    return Table("Programs", ["file", "rules", "heads", "response", "patching", "top-1"], rows, notes)


def _shown(one: Estimate | None) -> str | None:
    return f"{one.value:.2f} ± {one.standard_error:.2f}" if one else None


def _neuron_table(found: NeuronMetrics) -> Table:
    rows: list[list[Cell]] = [
        [one.name, _shown(one.r2), f"{one.real_share:.0%}", f"{one.claimed_share:.0%}", "yes" if one.judged else "no"]
        for one in sorted(found.each, key=lambda one: -one.real_share)
    ]
    note = f"Together they carry {found.share_of_response:.0%} of the model's response to the variations."
    return Table("Each neuron patched alone", ["neuron", "R²", "real effect", "claimed effect", "judged"], rows, [note])


def _mechanism_tables(found: Mechanism) -> list[Table]:
    """Return the tables of group patching, of single heads and of edges, but for empty ones."""

    def shares(one: GroupResult | HeadResult) -> list[str]:
        return [f"{one.real_share:.0%}", f"{one.claimed_share:.0%}"]

    groups: list[list[Cell]] = [
        [
            group.name,
            *shares(group),
            "yes" if group.judged else "no",
            _shown(group.r2),
            _shown(found.group_sources.get(group.name)),
        ]
        for group in found.groups or ()
    ]
    heads: list[list[Cell]] = [
        [head.name, *shares(head), "YES" if head.idle else "no"] for head in (found.heads.each if found.heads else ())
    ]
    edges: list[list[Cell]] = [
        [edge.source, edge.reader, _shown(edge.layer_order), _shown(edge.correlation), "yes" if edge.holds else "NO"]
        for edge in found.edges
    ]
    effects = ["real effect", "claimed effect"]
    tables = [
        Table("Each group patched alone", ["group", *effects, "judged", "R²", "source attention"], groups),
        Table("Each head patched alone", ["head", *effects, "idle"], heads),
        Table("Edges", ["source", "reader", "layer order", "path patching", "confirmed"], edges),
    ]
    return [table for table in tables if table.rows]


def _construction_tables(found: Sequence[Construction]) -> list[Table]:
    """Return a table of accuracies by construction, and one of the prompts on which model and program differ most."""
    results: list[list[Cell]] = [
        [
            construction.name,
            construction.prompts,
            round(construction.model_accuracy, 2),
            round(construction.program_accuracy, 2),
            construction.top1 and round(construction.top1, 2),
        ]
        for construction in found
    ]
    prompts: list[list[Cell]] = [
        [disagreement.prompt, round(disagreement.model, 2), round(disagreement.program, 2)]
        for construction in found
        for disagreement in construction.disagreements
    ]
    columns = ["construction", "prompts", "model accuracy", "program accuracy", "top-1 agreement when varied"]
    tables = [
        Table("Each construction", columns, results),
        Table("The logit differences that differ most in each", ["prompt", "model", "program"], prompts),
    ]
    return tables if found else []


def _attribution_figure(record: ExplainRecord) -> Figure:
    heads, used = sorted(record.attribution, key=lambda one: one.head), record.program.heads if record.program else []
    with plotting(9, 2.8) as figure:
        axes = figure.subplots()
        colours = [COLOURS[0] if head.name in used else "#bbbbbb" for head in heads]
        axes.bar([head.name for head in heads], [head.effect for head in heads], color=colours)
        axes.tick_params(axis="x", labelrotation=60)
        axes.set(ylabel="logit difference")
    return figure
