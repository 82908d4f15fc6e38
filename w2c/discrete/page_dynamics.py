"""Parts of a `train-discrete` page that only some runs have: a trajectory beside the data, and a machine."""

from collections.abc import Sequence

import numpy as np
from markupsafe import Markup

from w2c.discrete.network.machine import StateHead
from w2c.discrete.record import TRAJECTORIES, DiscreteRecord
from w2c.expr.words import Vocabulary
from w2c.report.plots import COLOURS, inline, plotting
from w2c.report.table import Cell, Table
from w2c.runs.opening import guarded_arrays
from w2c.runs.store import Run

MOST_LABELLED = 24  # With more arrows than this, their labels would cover each other, so only the table has them.
LONGEST_LABEL = 28  # A label with more characters would cross its neighbours.


def short(text: str, most: int = 18) -> str:
    """Return a user's text, cut to fit into a plot."""
    printable = "".join(char if char.isprintable() else " " for char in text)
    return printable if len(printable) <= most else f"{printable[: most - 1]}…"


def trajectory_plot(run: Run, record: DiscreteRecord) -> Markup | None:
    """Plot each output over time, with the data as dots and the program running free as a line."""
    if record.table is None or record.table.free_steps is None:
        return None
    arrays = guarded_arrays(run.path / TRAJECTORIES)
    with plotting(8, 0.6 + 1.6 * len(record.outputs)) as figure:
        panels = figure.subplots(len(record.outputs), squeeze=False, sharex=True)[:, 0]
        for output, (axes, name) in enumerate(zip(panels, record.outputs, strict=True)):
            series = list(zip(arrays["time"], arrays["data"], arrays["program"], COLOURS, strict=False))
            for time, data, _, colour in series:
                axes.plot(time, data[:, output], ".", color=colour, markersize=3, alpha=0.5)
            axes.set(ylim=axes.get_ylim(), ylabel=short(name))  # A program that diverges leaves the picture.
            for time, _, program, colour in series:
                axes.plot(time, program[:, output].clip(-1e150, 1e150), color=colour, linewidth=1)
        panels[-1].set(xlabel=short(record.inputs[0]) if record.is_flow else "step")
        return inline(figure, "The data, and the program's own trajectory")


def machine_table(head: StateHead, words: Vocabulary) -> Table:
    """Return the table of the machine's transitions."""
    symbols = _symbol_names(head, words)
    rows: list[list[Cell]] = [
        [state, symbols[symbol], _answer(head, words, state, symbol), int(following), bool(head.taken[state, symbol])]
        for (state, symbol), following in np.ndenumerate(head.following)
    ]
    return Table("The machine's transitions", ["state", "input", "output", "next state", "taken in training"], rows)


def machine_plot(head: StateHead, words: Vocabulary) -> Markup:
    """Draw the states on a circle, with an arrow wherever one leads to another."""
    count, symbols = len(head.following), _symbol_names(head, words)
    places = np.exp(1j * np.pi * (1 - 2 * np.arange(count) / count))
    arrows: dict[tuple[int, int], list[str]] = {}
    for (state, symbol), following in np.ndenumerate(head.following):
        if following != state:
            arrows.setdefault((state, following), []).append(
                f"{symbols[symbol]} / {_answer(head, words, state, symbol)}"
            )
    with plotting(side := min(3.5 + count / 5, 9), side) as figure:
        axes = figure.subplots()
        for state, place in enumerate(places):
            box = {"boxstyle": "circle", "facecolor": "#d5e9f7" if state else "#ffe3c2", "edgecolor": "#888888"}
            axes.text(place.real, place.imag, str(state), ha="center", va="center", bbox=box, zorder=3)
        for (state, following), labels in arrows.items():
            start, end = places[state], places[following]
            style = {"arrowstyle": "->", "color": "#777777", "shrinkA": 11, "shrinkB": 11}
            style["connectionstyle"] = "arc3,rad=0.2"
            axes.annotate("", (end.real, end.imag), (start.real, start.imag), arrowprops=style)
            if len(arrows) <= MOST_LABELLED:
                middle = start + (end - start) * (0.4 - 0.1j)
                axes.text(middle.real, middle.imag, _label(labels), ha="center", va="center", fontsize=7)
        axes.set(xlim=(-1.3, 1.3), ylim=(-1.3, 1.3), aspect="equal")
        axes.axis("off")
        return inline(figure, "The machine's states and transitions")


def _label(labels: Sequence[str]) -> str:
    return short(labels[0], LONGEST_LABEL) + (f"\nand {len(labels) - 1} more" if len(labels) > 1 else "")


def _symbol_names(head: StateHead, words: Vocabulary) -> list[str]:
    return [
        ", ".join(str(words.shown(value, words.of_input(index))) for index, value in enumerate(values))
        for values in head.combinations
    ]


def _answer(head: StateHead, words: Vocabulary, state: int, symbol: int) -> str:
    return str(words.shown(int(head.answers[state, symbol]), words.of_output(0)))
