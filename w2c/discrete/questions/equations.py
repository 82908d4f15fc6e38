"""Finds other equations that fit every row as well as the chosen ones, but differ just outside the data's range."""

from collections.abc import Iterator, Sequence

import numpy as np

from w2c.discrete.evaluate.scores import Comparison, labels, network_outputs, score
from w2c.discrete.extract.units import read_off
from w2c.discrete.metrics import OpenQuestion
from w2c.discrete.network.beyond import APART, AS_GOOD, disagreement, outputs_at, points_beyond
from w2c.discrete.network.graph import HardNetwork
from w2c.discrete.network.modules import Input, Module, Previous
from w2c.discrete.network.trained import Trained
from w2c.expr.printing import to_python
from w2c.tasks.numeric.data import Dataset, Sequences

SHOWN_COLUMNS = 4


def rival_equations(
    chosen: Trained, population: Sequence[Trained], parts: Sequence[Sequences], data: Dataset
) -> Iterator[OpenQuestion]:
    """Yield a question for each output whose equation has a rival, which is exact on `parts` too."""
    rivals = [m for m in population if m.stage == "rival" and m.rung == chosen.rung and m.cost <= chosen.cost + AS_GOOD]
    if not rivals:
        return
    names, by = _names(data), Comparison.of(chosen.network, data)
    points = points_beyond(_columns(parts, data.flow))
    if (ours := outputs_at(chosen.network, points)) is None:
        return

    def fits(network: HardNetwork, part: Sequences) -> bool:
        expected = labels(part)
        expected[:, : chosen.warm_up] = np.nan
        return score(network_outputs(network, part, expected, data.flow), expected, by).exact

    given = [(rival.network, theirs) for rival in rivals if (theirs := outputs_at(rival.network, points)) is not None]
    for output, name in enumerate(data.output_names):
        gaps = [(disagreement(ours[:, [output]], theirs[:, [output]]), own, theirs) for own, theirs in given]
        for gap, network, theirs in sorted(gaps, key=lambda found: -found[0]):
            if gap > APART and all(fits(network, part) for part in parts):
                distance = np.nan_to_num(np.abs(ours - theirs)[:, output], posinf=0)
                point = np.argsort(distance)[len(distance) * 19 // 20]  # The very furthest may lie on a pole.
                read = [module for module in points if module in (*network.modules, *chosen.network.modules)]
                shown = {names[module]: float(f"{points[module][point]:.2g}") for module in read[:SHOWN_COLUMNS]}
                place = ", ".join(f"{column} = {value:g}" for column, value in shown.items())
                yield OpenQuestion(
                    kind="equation",
                    subject=f"the rate of {name}" if data.flow else f"the formula for {name}",
                    rival=to_python(read_off(network, output, names.__getitem__, guarded=False)),
                    settled_by=f"{'a trajectory that starts' if data.flow else 'rows'} near {place}",
                )
                break


def _names(data: Dataset) -> dict[Module, str]:
    inputs = (*data.output_names, *data.input_names[1:]) if data.flow else data.input_names
    names: dict[Module, str] = {Input(index=index): name for index, name in enumerate(inputs)}
    return names | {Previous(index=index): f"{name}_prev" for index, name in enumerate(data.output_names)}


def _columns(parts: Sequence[Sequences], flow: bool) -> dict[Module, np.ndarray]:
    """Return the values, on all rows, of the columns that a network can read without a head."""
    rows = [part.scored.all(axis=-1) for part in parts]
    inputs = np.concatenate([part.inputs[row] for part, row in zip(parts, rows, strict=True)])
    outputs = np.concatenate([part.outputs[row] for part, row in zip(parts, rows, strict=True)])
    present = np.hstack([outputs, inputs[:, 1:]]) if flow else inputs
    columns: dict[Module, np.ndarray] = {Input(index=index): values for index, values in enumerate(present.T)}
    return columns if flow else columns | {Previous(index=index): values for index, values in enumerate(outputs.T)}
