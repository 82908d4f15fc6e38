"""The page of a `train-discrete` run: the circuit beside the code, the annealing curves, and every seed."""

from collections.abc import Mapping, Sequence

import numpy as np
from markupsafe import Markup
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from w2c.discrete.network import modules as m
from w2c.discrete.network.graph import HardNetwork
from w2c.discrete.network.smooth import SmoothUnit
from w2c.discrete.network.trained import from_safetensors
from w2c.discrete.page_dynamics import machine_plot, machine_table, short, trajectory_plot
from w2c.discrete.record import CURVES, MODEL, PROGRAM, DiscreteRecord
from w2c.report.html import render_template
from w2c.report.plots import COLOURS, inline, plotting
from w2c.report.sweep import Setting
from w2c.report.table import Cell, Code, Table
from w2c.runs.store import Run, damaged, read_arrays

LEAST_LOSS = 1e-7  # The logarithmic axis ends at this loss.
LONGEST_CELL = 2000  # A counterexample can have thousands of steps, all of which metrics.json holds.


def render(run: Run) -> Markup:
    """Return this command's part of `report.html`."""
    record = DiscreteRecord.of(run)
    network = from_safetensors(run.path / MODEL)[0].network
    try:
        code = (run.path / PROGRAM).read_text(encoding="utf-8") if record.program else None
    except (OSError, UnicodeError) as error:
        raise damaged(run.path / PROGRAM, error) from None
    with plotting(8, 2.8) as figure:
        draw_annealing(figure, curves_of(run), record.network.seed)
        curves = inline(figure, "Loss and entropy of every seed while its choices harden")
    places = _layout(network)
    with plotting(1.05 * (places[None][0] + 1), 1.0 + 0.6 * max(2 * abs(y) for _, y in places.values())) as figure:
        _draw_circuit(figure, network, places, record)
        circuit = inline(figure, "The hardened network")
    tables, machine = _tables(record), None
    for head in network.machines:
        if record.program:
            machine = machine_plot(head, record.program.calling.words)
            tables.append(machine_table(head, record.program.calling.words))
    drawings = {"circuit": circuit, "curves": curves, "machine": machine, "trajectories": trajectory_plot(run, record)}
    return render_template("discrete/page.html", code=code, record=record, tables=tables, **drawings)


def sweep_plots(groups: Mapping[Setting, Sequence[Run]]) -> list[Markup]:
    """Return the plots for a sweep's report, given its runs by setting."""
    with plotting(9, 0.9 + 0.26 * len(groups)) as figure:
        draw_success(figure, groups)
        return [inline(figure, "The share of seeds whose program is exact, for each setting")]


def draw_success(figure: Figure, groups: Mapping[Setting, Sequence[Run]]) -> None:
    """Draw a bar for each setting, with the share of its seeds whose program is exact."""
    axes = figure.subplots()
    populations = [[DiscreteRecord.of(run).seeds for run in runs] for runs in groups.values()]
    counts = [(sum(s.succeeded for s in seeds), sum(s.total for s in seeds)) for seeds in populations]
    bars = axes.barh(range(len(counts)), [succeeded / max(total, 1) for succeeded, total in counts])
    axes.bar_label(bars, [f" {succeeded} of {total}" for succeeded, total in counts], fontsize=8)
    labels = [" ".join(f"{key}={value}" for key, value in setting if value is not None) for setting in groups]
    axes.set_yticks(range(len(labels)), [short(label.replace("discrete.schedules.", ""), 70) for label in labels])
    axes.set(xlim=(0, 1.15), ylim=(len(labels) - 0.5, -0.5), xlabel="share of the seeds with an exact program")


def curves_of(run: Run) -> dict[str, np.ndarray]:
    """Return the training curves of the population that the program comes from."""
    prefix = f"{DiscreteRecord.of(run).network.rung}."
    return {
        name.removeprefix(prefix): v for name, v in read_arrays(run.path / CURVES).items() if name.startswith(prefix)
    }


def draw_annealing(figure: Figure, curves: Mapping[str, np.ndarray], chosen: int | None = None) -> None:
    """Draw the loss and the entropy during annealing. Thin lines are seeds, and thick ones their median."""
    loss, choices = figure.subplots(1, 2)
    lines = ((loss, "soft_loss", "soft"), (loss, "hard_loss", "hard (argmax)"), (choices, "entropy", None))
    for (axes, name, label), colour in zip(lines, COLOURS, strict=False):
        values = np.maximum(np.nan_to_num(curves[name], nan=1.0), LEAST_LOSS)
        seeds = np.stack(np.broadcast_arrays(curves["step"], values.T), axis=-1)
        axes.add_collection(LineCollection(list(seeds), color=colour, alpha=0.15, linewidth=0.7))
        axes.plot(curves["step"], np.median(values, axis=1), color=colour, linewidth=2, label=label)
    if chosen is not None:
        loss.plot(
            curves["step"], np.maximum(curves["hard_loss"][:, chosen], LEAST_LOSS), "k:", label="hard, chosen seed"
        )
    loss.set(xlabel="step", ylabel="loss ÷ variance", yscale="log")
    loss.minorticks_off()
    loss.legend()
    choices.set(xlabel="step", ylabel="entropy of the choices (nats)")


def _layout(network: HardNetwork) -> dict[m.Module | None, tuple[float, float]]:
    """Return each module's position, from left to right by depth. None stands for the linear head."""
    depth: dict[m.Module | None, int] = {}
    for module in network.modules:
        depth[module] = max((depth[source] + 1 for source in module.sources), default=0)
    depth[None] = max(depth.values(), default=0) + 1
    places: dict[m.Module | None, tuple[float, float]] = {}
    for level in range(depth[None] + 1):
        column = [node for node, own in depth.items() if own == level]
        # Alternate columns are shifted, so that an arrow that skips one does not hide behind it.
        shift = 0.45 * (level % 2) * (level < depth[None])
        places |= {node: (float(level), (len(column) - 1) / 2 - row + shift) for row, node in enumerate(column)}
    return places


def _draw_circuit(
    figure: Figure, network: HardNetwork, places: Mapping[m.Module | None, tuple[float, float]], record: DiscreteRecord
) -> None:
    """Draw a box for each module at its place, and an arrow from each column that it reads. None is the linear head."""
    axes = figure.subplots()
    named = {place: name for name, place in record.program.variables.items()} if record.program else {}
    boxes = {}
    for node, place in places.items():
        text, colour = f"linear head\n{short(', '.join(record.outputs))}", "#eeeeee"
        if node is not None:
            name = named.get(network.modules.index(node))
            text = _describe(node, record) + (f"\n{short(name)}" if name else "")
            colour = "#ffe3c2" if node.kind in ("mlp", "smooth") else "#d5e9f7" if node.sources else "#eeeeee"
        style = {"boxstyle": "round,pad=0.35", "facecolor": colour, "edgecolor": "#888888"}
        boxes[node] = axes.text(*place, text, ha="center", va="center", fontsize=8, bbox=style, zorder=3)
    for node in places:
        for source in network.columns if node is None else dict.fromkeys(node.sources):
            arrow = {"arrowstyle": "->", "color": "#777777", "patchB": boxes[node].get_bbox_patch()}
            span = places[node][0] - places[source][0]
            # An arrow bends round the columns that it skips, but never so far that it leaves the picture.
            arrow["connectionstyle"] = f"arc3,rad={0.55 * min(span - 1, 1.8) / span}"
            axes.annotate("", places[node], places[source], arrowprops=arrow, zorder=2)
    heights = [y for _, y in places.values()]
    axes.set(xlim=(-0.45, places[None][0] + 0.45), ylim=(min(heights) - 0.9, max(heights) + 0.6))
    axes.axis("off")


def _describe(module: m.Module, record: DiscreteRecord) -> str:
    """Return the label of a module's box."""
    match module:
        case m.Input(index=index):
            names = [*record.outputs, *record.inputs[1:]] if record.is_flow else [*record.inputs, "input"]
            return short(names[index])
        case m.Previous():
            return "previous output"
        case m.OffsetHead(offset=offset):
            return f"offset {offset}"
        case SmoothUnit(function=function):
            return function.replace("is_zero", "is a word")
        case m.SubMLP():
            return f"sub-MLP\n{len(module.mix) - 1} ReLUs"
    return {"step": "position", "register": "register"}.get(module.kind, f"{module.kind} head")


def _tables(record: DiscreteRecord) -> list[Table]:
    """Return the page's tables, but for empty ones."""
    tests: list[list[Cell]] = [
        [part.length, part.sequences, part.task.agreement, part.task.error, part.network.agreement, part.network.error]
        for part in record.tests
    ]
    leads: list[list[Cell]] = [
        [lead.baseline, lead.lead, lead.margin]
        for part in record.tests[:1]
        for lead in part.leads or ()
        if np.isfinite(lead.margin)
    ]
    front: list[list[Cell]] = [
        [entry.file, entry.size, entry.test_error, Code(entry.formula)] for entry in record.front
    ]
    programs: list[list[Cell]] = [[entry.seeds, entry.exact, Code(entry.formula)] for entry in record.seeds.programs]
    seeds: list[list[Cell]] = [
        [entry.seed, entry.network_error, entry.outcome, entry.wiring] for entry in record.seeds.each
    ]
    equations: list[list[Cell]] = [
        [one.variable, Code(one.sympy), Code(one.latex)] for one in (record.program.equations if record.program else [])
    ]
    held = record.program.calling.held if record.program else ()
    inputs: list[list[Cell]] = [
        [name, "held until the next row" if place in held else "on a straight line to the next row"]
        for place, name in enumerate(record.inputs[1:] if record.is_flow else [], 1)
    ]
    against = ["agreement with the task", "error", "agreement with the network", "error against it"]
    example = (record.proof and record.proof.counterexample) or {}
    difference: list[list[Cell]] = [[label, Code(short(str(value), LONGEST_CELL))] for label, value in example.items()]
    questions: list[list[Cell]] = [
        [one.subject, Code(one.rival) if one.rival else None, one.settled_by] for one in record.open_questions or ()
    ]
    tables = [
        Table("What the data leaves open", ["part", "what fits as well", "new data that would settle it"], questions),
        Table("Where the program and its network differ", ["", "value"], difference),
        Table("The equations", ["rate of", "SymPy", "LaTeX"], equations),
        Table("The inputs between two rows", ["input", "taken to be"], inputs),
        Table("The emitted file on the test split", ["length", "sequences", *against], tests),
        Table("Its lead over the baselines, from -1 to 1", ["baseline", "lead", "sampling error"], leads),
        Table("Programs by size and held-out error", ["file", "size", "error", "formula"], front),
        Table("What the seeds found", ["seeds", "exact on validation", "formula"], programs),
        Table("Every seed, on the validation split", ["seed", "network's error", "outcome", "wiring from"], seeds),
    ]
    return [table for table in tables if table.rows]
