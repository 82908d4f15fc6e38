"""Draws a circuit program as a diagram, with a box for each head group and an arrow wherever one reads another."""

import textwrap
from collections.abc import Iterable, Mapping

from matplotlib.figure import Figure

from w2c.circuitlib.relations import RELATIONS
from w2c.explain.circuit import ANYWHERE, HERE, CircuitTree, GroupPath, path_of
from w2c.explain.output.parsing import parse
from w2c.report.plots import COLOURS, plotting

_SCORES = "scores"
_ROW_INCHES = 1.25
_BEND = 0.45  # The curvature of an arrow that passes other rows, so that it goes round their boxes.


def circuit_diagram(source: str) -> Figure | None:
    """Return the diagram of a program's source, or None for a program that `parse` cannot read."""
    if not (circuit := parse(source)):
        return None
    edges, heads = _edges(circuit), {group.name: group.heads for group in circuit.groups.values()}
    places = _places(edges)
    with plotting(5, _ROW_INCHES * (max(y for _, y in places.values()) + 1)) as figure:
        axes = figure.subplots()
        axes.set(xlim=(0, 1), ylim=(places[_SCORES][1] + 0.5, -0.5))
        axes.axis("off")
        boxes = {}
        for name, (x, y) in places.items():
            label = "\n".join([name, *textwrap.wrap(" ".join(map(str, heads.get(name, ()))), 18)])
            box = {
                "boxstyle": "round,pad=0.45",
                "facecolor": "#fdf1dc" if name == _SCORES else "#eaf2f9",
                "edgecolor": "#5b6675",
            }
            boxes[name] = axes.text(x, y, label, ha="center", va="center", fontsize=9.5, bbox=box, zorder=3)
        for reader, signs in edges.items():
            for name, sign in signs.items():
                start, end = places[name], places[reader]
                bend = 0 if end[1] - start[1] == 1 else _BEND * (1 if start[0] + end[0] < 1 or start[1] % 2 else -1)
                arrow = {
                    "arrowstyle": "-|>",
                    "connectionstyle": f"arc3,rad={bend}",
                    "patchA": boxes[name].get_bbox_patch(),
                    "patchB": boxes[reader].get_bbox_patch(),
                    "color": {1: COLOURS[0], -1: COLOURS[1], 0: "#888888"}[sign],
                    "linestyle": "-" if sign else "--",
                }
                axes.annotate("", end, start, arrowprops=arrow, zorder=2)
        figure.draw_without_rendering()  # Arrows stop at the boxes, whose sizes are known once they have been laid out.
    return figure


def _edges(circuit: CircuitTree) -> dict[str, dict[str, int]]:
    """Return, for each head group and then for the scores, the groups that it reads, each with a sign.

    The sign is that of the strongest rule that reads the group directly, or 0 if it is reached only through `via`.
    """

    def signs(reads: Iterable[tuple[float, GroupPath]]) -> dict[str, int]:
        weakest_first = sorted(
            (read for read in reads if read[1] not in (HERE, ANYWHERE)), key=lambda read: abs(read[0])
        )
        found = {number: 0 for _, path in weakest_first for number in path}
        found |= {path[0]: -1 if weight < 0 else 1 for weight, path in weakest_first}
        return {circuit.groups[number].name: sign for number, sign in found.items()}

    return {
        group.name: signs(
            (weight, path_of(part)) for weight, term in group.rules for part in term if part.name in RELATIONS
        )
        for group in circuit.groups.values()
    } | {_SCORES: signs((output.weight, output.path) for output in circuit.outputs)}


def _places(edges: Mapping[str, Iterable[str]]) -> dict[str, tuple[float, int]]:
    """Return each box's x and row. A group stands one row below the lowest that it reads, and the scores below all."""
    rows: dict[str, int] = {}
    for reader, sources in edges.items():
        rows[reader] = max((rows[name] + 1 for name in (rows if reader == _SCORES else sources)), default=0)
    beside = {name: [other for other in rows if rows[other] == row] for name, row in rows.items()}
    return {name: ((beside[name].index(name) + 0.5) / len(beside[name]), row) for name, row in rows.items()}
