"""The page of a `synth-heads` run: maps of IoU and category, and a grid in which a click opens a head."""

import base64
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.colors import ListedColormap, to_hex
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from w2c.heads.record import PROGRAMS, read_programs
from w2c.heads.synth.behaviour import CATEGORIES
from w2c.heads.synth.record import EXAMPLE, HeadsRecord
from w2c.models.sites import Head, parse_head
from w2c.report.html import render_template
from w2c.report.plots import inline, plotting
from w2c.report.table import Cell, Table
from w2c.runs.store import Run, damaged, read_arrays

_CATEGORY_COLOURS = (
    *("#d9dee5", "#9aa5b1", "#cc79a7", "#d55e00", "#f0e442", "#0072b2", "#332288"),
    *("#882255", "#e69f00", "#117733", "#44aa99", "#a6d4f2", "#f5ecd7"),
)
_MEASURES = {
    "iou": "programs",
    "text_blind": "text-blind mean",
    "first_token": "first token",
    "uniform": "uniform",
    "iou_without_first": "programs, without first column",
    "text_blind_without_first": "text-blind, without first column",
}


def render(run: Run) -> Markup:
    """Return the part of the page that is particular to this command."""
    record, sources = HeadsRecord.of(run), read_programs(run.path / PROGRAMS)
    layers = sorted({parse_head(name).layer for name in record.heads})
    return render_template(
        "heads/synth/page.html",
        record=record,
        scores=_score_table(record),
        maps=inline(maps_figure(run), "IoU and category of each head, by layer"),
        grid={
            layer: [_cell(record, Head(layer, at)) for at in range(record.model.heads_per_layer)] for layer in layers
        },
        code={name: sources.get(parse_head(name), "# This file is missing.") for name in record.heads},
        example=_example(run),
        first=(record.shown_program or "").removeprefix(f"{PROGRAMS}/").removesuffix(".py"),
    )


def maps_figure(run: Run) -> Figure:
    """Plot each head's IoU and category, by layer and number."""
    record = HeadsRecord.of(run)
    iou, kinds = np.full((2, record.model.layers, record.model.heads_per_layer), np.nan)
    for name, head in record.heads.items():
        iou[parse_head(name)] = head.iou
        if head.category in CATEGORIES:
            kinds[parse_head(name)] = CATEGORIES.index(head.category)
    with plotting(10, 4) as figure:
        left, right = figure.subplots(1, 2)
        figure.colorbar(left.imshow(iou, vmin=0, vmax=1, aspect="auto", interpolation="none"), ax=left)
        colours = ListedColormap(_CATEGORY_COLOURS)
        right.imshow(kinds, cmap=colours, vmin=-0.5, vmax=len(CATEGORIES) - 0.5, aspect="auto", interpolation="none")
        present = [index for index in range(len(CATEGORIES)) if (kinds == index).any()]
        keys = [Patch(color=_CATEGORY_COLOURS[index], label=CATEGORIES[index]) for index in present]
        right.legend(handles=keys, loc="upper left", bbox_to_anchor=(1, 1))
        for axes, title in ((left, "IoU"), (right, "Category")):
            axes.set(title=title, xlabel="head", ylabel="layer")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def _score_table(record: HeadsRecord) -> Table:
    rows: list[list[Cell]] = []
    for part in filter(None, (record.test, record.long_test)):
        scores = [round(getattr(part, key), 3) for key in _MEASURES]
        margin = None if part.margin is None else part.lead.text(".3f")
        rows.append([part.documents, round(part.mean_tokens), *scores, margin])
    columns = ["documents", "mean tokens", *_MEASURES.values(), "margin over each head's best baseline"]
    notes = ["The documents are prompts, and each row counts by how much it matters for the answer."]
    return Table("Mean IoU on held-out documents", columns, rows, notes * record.weighted_rows)


def _cell(record: HeadsRecord, head: Head) -> dict[str, Any] | None:
    if (metrics := record.heads.get(str(head))) is None:
        return None
    colour = to_hex(matplotlib.colormaps["viridis"](metrics.iou))
    return {"name": str(head), "colour": colour, "ink": "#000" if metrics.iou > 0.6 else "#fff", **dict(metrics)}


def _example(run: Run) -> dict[str, Any]:
    """Return the tokens, and each head's two matrices at a byte a weight. A square root keeps small ones visible."""
    arrays = read_arrays(run.path / EXAMPLE)
    try:
        both = np.stack([arrays["actual"], arrays["predicted"]], axis=1).astype(np.float32)
        shades = np.round(255 * np.sqrt(both.clip(0, 1))).astype(np.uint8)
        matrices = {
            str(n): base64.b64encode(s.tobytes()).decode() for n, s in zip(arrays["heads"], shades, strict=True)
        }
        return {"tokens": arrays["tokens"].tolist(), "matrices": matrices}
    except (KeyError, ValueError) as error:
        raise damaged(run.path / EXAMPLE, error) from None
