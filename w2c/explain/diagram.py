"""Draws a circuit program as a diagram, with a box for each head group and an arrow wherever one reads another."""

import textwrap
from collections.abc import Sequence

from matplotlib.figure import Figure

from w2c.explain.output.parsing import SCORES, Definition, parse
from w2c.report.plots import COLOURS, plotting

_ROW_INCHES = 1.25
_BEND = 0.45  # The curvature of an arrow that passes other rows, so that it goes round their boxes.


def circuit_diagram(source: str) -> Figure | None:
    """Return the diagram of a program's source, or None for a program that `parse` cannot read."""
    if not (circuit := parse(source)):
        return None
    statements = [*circuit.groups, circuit.scores]
    heads, places = {statement.name: statement.heads for statement in statements}, _places(statements)
    with plotting(5, _ROW_INCHES * (max(y for _, y in places.values()) + 1)) as figure:
        axes = figure.subplots()
        axes.set(xlim=(0, 1), ylim=(places[SCORES][1] + 0.5, -0.5))
        axes.axis("off")
        boxes = {}
        for name, (x, y) in places.items():
            label = "\n".join([name, *textwrap.wrap(" ".join(heads[name]), 18)])
            box = {
                "boxstyle": "round,pad=0.45",
                "facecolor": "#fdf1dc" if name == SCORES else "#eaf2f9",
                "edgecolor": "#5b6675",
            }
            boxes[name] = axes.text(x, y, label, ha="center", va="center", fontsize=9.5, bbox=box, zorder=3)
        for reader in statements:
            for name, sign in dict(reversed(reader.reads)).items():  # The most important read gives the sign.
                start, end = places[name], places[reader.name]
                bend = 0 if end[1] - start[1] == 1 else _BEND * (1 if start[0] + end[0] < 1 or start[1] % 2 else -1)
                arrow = {
                    "arrowstyle": "-|>",
                    "connectionstyle": f"arc3,rad={bend}",
                    "patchA": boxes[name].get_bbox_patch(),
                    "patchB": boxes[reader.name].get_bbox_patch(),
                    "color": {1: COLOURS[0], -1: COLOURS[1], 0: "#888888"}[sign],
                    "linestyle": "-" if sign else "--",
                }
                axes.annotate("", end, start, arrowprops=arrow, zorder=2)
        figure.draw_without_rendering()  # Arrows stop at the boxes, whose sizes are known once they have been laid out.
    return figure


def _places(statements: Sequence[Definition]) -> dict[str, tuple[float, int]]:
    """Return each box's x and row. A group stands one row below the lowest that it reads, and the scores below all."""
    rows: dict[str, int] = {}
    for reader in statements:
        above = rows if reader.name == SCORES else dict(reader.reads)
        rows[reader.name] = max((rows[name] + 1 for name in above), default=0)
    beside = {name: [other for other in rows if rows[other] == row] for name, row in rows.items()}
    return {name: ((beside[name].index(name) + 0.5) / len(beside[name]), row) for name, row in rows.items()}
