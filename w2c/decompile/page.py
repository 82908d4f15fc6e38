"""The page of a decompiled model: each statement beside its tensor and its values on an example."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from markupsafe import Markup

from w2c.decompile.history import NAMING, SearchPoint
from w2c.decompile.program_text import statement_texts
from w2c.decompile.record import LINES, PICTURES, TRAINING, DecompileRecord, ShownLines, TrainingLog
from w2c.report.html import render_template
from w2c.report.plots import inline, plotting
from w2c.report.table import Cell, Table
from w2c.runs.opening import guarded_arrays, shown_program
from w2c.runs.store import Run
from w2c.tasks.tokens.base import Alphabet

MAX_LABELS = 40  # An axis of a heatmap with more entries than this gets no labels.
ROLES = {"select": ("query", "key"), "project": ("input", "output"), "element_wise_op": ("input", "residual stream")}
DIFFERENCE = ["input", "offset", "position", "model", "program", "task"]
PASSED_OVER = "Only the stage naming gives programs. A symbolic one is preferred to any that keeps learnt numbers."


def render(run: Run) -> Markup:
    """Return the part of the run's page that is particular to `decompile`."""
    record, code = DecompileRecord.of(run), shown_program(run)
    bands = [
        [lengths, band.sequences, band.match, band.program_accuracy, band.model_accuracy]
        for lengths, band in record.bands.items()
    ]
    differences = [
        [one.input, one.position_offset, one.position, one.model, one.program, one.task] for one in record.differences
    ]
    counterexamples: list[list[Cell]] = [
        [one.input, one.position_offset, one.position, one.model, one.program, one.task, one.wrong]
        for one in record.counterexamples or ()
    ]
    swaps: list[list[Cell]] = [
        [", ".join(count.heads), ", ".join(count.aggregates) or "none", patch, count.changed, count.agreed]
        for patch, counts in (("swap", record.swaps), ("blend", record.blends))
        for count in counts or ()
    ]
    attention: list[list[Cell]] = [
        [one.aggregate, ", ".join(one.heads), one.overlap, one.uniform, one.needed] for one in record.attention or ()
    ]
    programs = [point for point in record.history if point.stage == NAMING]
    points = sorted({*record.front, *programs}, key=lambda point: (point.lines, point.match, point.stage))
    sizes: list[list[Cell]] = [[point.lines, point.match, point.swap_agreement, point.stage] for point in points]
    edges = record.circuit.edges if record.circuit else {}
    linearity = record.linearity
    return render_template(
        "decompile/page.html",
        code=code,
        searched=not (record.program and record.program.given),
        lines=_lines(run, code, record.alphabet) if record.program and not record.program.given else [],
        bands=Table("By length", ["length", "sequences", "match", "program accuracy", "model accuracy"], bands),
        differences=Table("Differences", DIFFERENCE, differences),
        counterexamples=Table("Counterexamples", [*DIFFERENCE, "wrong"], counterexamples),
        proof=record.proof,
        edges=Table("The best circuit", ["input", "reads"], [[port, ", ".join(read)] for port, read in edges.items()]),
        attention=Table("Attention", ["aggregate", "heads", "overlap", "a plain mean's", "needed"], attention),
        front=_front(record.history, record.front, record.min_match),
        swaps=Table("Activation patching", ["heads", "aggregates", "patch", "predictions changed", "agreed"], swaps),
        sizes=Table("Pareto front", ["lines", "match", "swap agreement", "stage"], sizes, [PASSED_OVER]),
        norms=Table("Norms", ["norm", "variation of its scale"], list(linearity.norm_variation.items())),
        translation=Table("Translation", ["after", "match"], list(linearity.match.items())),
        training=_training(TrainingLog.read(run.path / TRAINING)) if (run.path / TRAINING).is_file() else None,
    )


def _lines(run: Run, code: str, alphabet: Alphabet) -> list[dict[str, Any]]:
    """Return each statement's code, with pictures of its tensor and of its values on the example."""
    stored, pictures = ShownLines.read(run.path / LINES), guarded_arrays(run.path / PICTURES)
    example = [alphabet.tokens[index] for index in stored.input_ids]
    texts = statement_texts(code)
    labels = {"token": alphabet.tokens, "output": alphabet.output_names}
    lines = []
    for line in stored.lines:
        name, kind = line.name, line.kind
        rows, columns = labels.get(line.rows), labels.get(line.columns)
        values, tensor = pictures[f"values/{name}"], pictures.get(f"tensor/{name}")
        if kind == "select":
            visible = np.where(np.tri(len(values)) + stored.both_ways, values, np.nan)
            shown = _heatmap(visible, example, example, "query", "key", "scores")
        else:
            shown = _values(values, example, columns, line.columns or "coordinate")
        picture = None
        if tensor is not None:
            y, x = ROLES[kind]
            x = "distance" if line.columns == "distance" else x
            picture = _heatmap(np.atleast_2d(tensor), rows, columns, y, x, "tensor")
        text = texts.get(name, f"# {name} has been edited out")
        lines.append(dict(line) | {"code": text, "tensor": picture, "values": shown})
    return lines


def _values(values: np.ndarray, example: Sequence[str], labels: Sequence[str] | None, axis: str) -> Markup:
    """Draw a variable's values on the example. If it has many coordinates, only the largest are drawn."""
    sizes = np.abs(values).max(0)
    kept = np.sort(np.argsort(-sizes, kind="stable")[: MAX_LABELS // 2])
    kept = kept[sizes[kept] > 1e-3 * sizes.max()] if len(sizes) > len(kept) and sizes.any() else kept
    names = [labels[index] if labels else str(index) for index in kept]
    return _heatmap(values[:, kept].T, names, example, axis, "input", "values")


def _heatmap(
    matrix: np.ndarray, rows: Sequence[str] | None, columns: Sequence[str] | None, y: str, x: str, title: str
) -> Markup:
    """Draw a matrix, with labels for its rows and columns if they are few. `y` and `x` name the axes."""
    limit, flat = float(np.nanmax(np.abs(matrix))) or 1.0, len(matrix) == 1
    rows, columns = (
        [label[:12] for label in labels] if labels and len(labels) <= MAX_LABELS else [] for labels in (rows, columns)
    )
    # Sizes are in inches. A page has dozens of these pictures, so their layout is not left to matplotlib.
    left, bottom = (0.45 + 0.1 * max(map(len, labels), default=3) for labels in (rows, columns))
    width, height = left + 5.1, bottom + (0.9 if flat else 3.0)
    with plotting(width, height, arranged=False) as figure:
        axes, bar = (
            figure.add_axes((start / width, bottom / height, size / width, (height - bottom - 0.35) / height))
            for start, size in ((left, 3.8), (left + 3.95, 0.15))
        )
        image = axes.imshow(matrix, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="none")
        figure.colorbar(image, cax=bar)
        axes.set(xlabel=x, ylabel="" if flat else y, title=title)
        if columns:
            axes.set_xticks(range(len(columns)), columns, rotation=90, fontsize=8)
        if rows or flat:
            axes.set_yticks(range(len(rows)), rows, fontsize=8)
        return inline(figure, f"{title}: {y} by {x}")


def _front(history: Sequence[SearchPoint], front: Sequence[SearchPoint], bar: float) -> Markup:
    """Plot match against statements for every circuit of the search, with `min_match` as the `bar`."""
    with plotting(5.6, 3.4) as figure:
        axes = figure.subplots()
        axes.step(
            [max(1, p.lines) for p in front], [p.match for p in front], where="post", color="0.7", label="Pareto front"
        )
        for stage in dict.fromkeys(point.stage for point in history):
            points = [(max(1, point.lines), point.match) for point in history if point.stage == stage]
            axes.plot(*zip(*points, strict=True), "o", label=stage, alpha=0.8)
        axes.axhline(bar, color="0.4", linestyle=":", label="min_match")
        sizes = [max(1, point.lines) for point in history] or [1]
        axes.set_xscale("log" if max(sizes) > 20 * min(sizes) else "linear")
        axes.set(xlabel="lines", ylabel="match on validation sequences")
        figure.legend(loc="outside right center", fontsize=8)
        return inline(figure, "Match against lines, for each circuit that the search passed through")


def _training(log: TrainingLog) -> Markup:
    with plotting(5.6, 3.0) as figure:
        axes = figure.subplots()
        for key, label in (("short_accuracy", "training lengths"), ("accuracy", "all lengths")):
            axes.plot([one.step for one in log.rounds], [getattr(one, key) for one in log.rounds], ".-", label=label)
        axes.set(xlabel="step", ylabel="validation accuracy", ylim=(-0.02, 1.02))
        axes.legend()
        return inline(figure, "Validation accuracy during training")
