"""The cases of the benchmarks on flows, maps and machines: each gives a table to w2c, and judges the emitted file."""

import json
import runpy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from scipy.integrate import solve_ivp

from scripts.discrete import blind_systems, new_systems, peers
from scripts.discrete.equations import evaluated, recovered, right_terms, vector_field
from scripts.discrete.mealy import draw_traces, from_graphviz, from_program, judge_machine, unreached_states
from scripts.discrete.new_systems import Machine
from w2c.runs.seeds import stream
from w2c.runs.store import Run

TRACES, TRACE_STEPS = 4000, 16
MAP_STEPS = 300
Result = dict[str, Any]


@dataclass(frozen=True)
class Case:
    """One table and its judge. `task` names the columns for w2c, and `peer` runs the other method on the same data."""

    name: str
    columns: dict[str, Any]
    task: dict[str, Any]
    judge: Callable[[Run], Result]
    peer: Callable[[], Result] | None = None


def _program(run: Run) -> dict[str, Any]:
    return runpy.run_path(str(run.path / "program.py"))


def _flow(name: str, true: Sequence[str], times: np.ndarray, states: np.ndarray, noise: float) -> Case:
    """Return the case of a flow with the `true` equations, from its `states`, (trajectories, samples, variables)."""
    flat = states.reshape(-1, states.shape[-1])
    seen = states + noise * flat.std(axis=0) * stream(0, f"noise on {name}").normal(size=states.shape)
    names = [f"x_{index}" for index in range(flat.shape[1])]
    columns = {"series": np.repeat(range(len(states)), len(times)), "time": np.tile(times, len(states))}
    columns |= dict(zip(names, seen.reshape(flat.shape).T, strict=True))

    def judge(run: Run) -> Result:
        rates = _program(run)["rates"]
        try:
            good = recovered(lambda points: np.array([rates(*point) for point in points.tolist()]), true, flat)
        except ArithmeticError:
            good = False
        return {
            "solved": good,
            "right terms": right_terms([e["sympy"] for e in run.metrics["program"]["equations"]], true),
        }

    task = {"target": names, "time": "time", "sequence": "series"}
    return Case(name, columns, task, judge, partial(peers.sindy, times, seen, true, flat, weak=noise > 0))


def odebench(data: Path, noise: float = 0.0) -> Iterator[Case]:
    for system in json.loads((data / "dynamics/odebench.json").read_text(encoding="utf-8")):
        solutions = system["solutions"][0]
        states = np.array([solution["y"] for solution in solutions]).transpose(0, 2, 1)
        yield _flow(str(system["id"]), system["substituted"][0], np.array(solutions[0]["t"]), states, noise)


def _solved(rates: Sequence[str], starts: Sequence[Sequence[float]], times: np.ndarray) -> np.ndarray:
    field, span = vector_field(rates), (0, times[-1])
    return np.array([solve_ivp(field, span, start, t_eval=times, rtol=1e-9, atol=1e-11).y.T for start in starts])


def own_flows(systems: ModuleType, data: Path) -> Iterator[Case]:
    for name, (rates, starts, end) in systems.FLOWS.items():
        yield _flow(name, rates, times := np.linspace(0, end, 400), _solved(rates, starts, times), 0.0)


def _map(name: str, rule: Sequence[str], first: Sequence[float]) -> Case:
    step, count = vector_field(rule, len(first)), len(rule)

    def orbit(state: Sequence[float]) -> np.ndarray:
        states = [list(state)]
        for _ in range(MAP_STEPS - 1):
            states.append([*step(0, states[-1]), *states[-1]][: len(first)])
        return np.array(states)[:, :count]

    def judge(run: Run) -> Result:
        """Score the program one step ahead, along an orbit from another start."""
        fresh, program = orbit([0.9 * value for value in first]), _program(run)["run"]
        pasts = (fresh[end - 8 : end].T.tolist() for end in range(8, MAP_STEPS))
        given = [np.ravel(program(1, history=past if count > 1 else past[0])) for past in pasts]
        return {"solved": run.verdict == "exact" and np.allclose(given, fresh[8:], rtol=0, atol=1e-6)}

    names = ["x", "y"][:count]
    return Case(name, dict(zip(names, orbit(first).T, strict=True)), {"target": names}, judge)


def own_maps(systems: ModuleType, data: Path) -> Iterator[Case]:
    return (_map(name, *system) for name, system in systems.MAPS.items())


def row_formulas(data: Path) -> Iterator[Case]:
    """Yield formulas of one row, sampled along three or four trajectories that the table does not tell apart."""
    for index, formula in enumerate(new_systems.ROW_FORMULAS):
        starts = stream(index, "starts").uniform(0.3, 4, (3 + index % 2, 2)).tolist()
        states = _solved(["x_0*(2 - x_0 - 0.5*x_1)", "x_1*(1.5 - 0.4*x_0 - x_1)"], starts, np.linspace(0, 4, 100))
        rows = states.reshape(-1, 2)
        columns = {"x": rows[:, 0], "y": rows[:, 1], "z": evaluated([formula], rows)[:, 0]}
        yield Case(str(index + 1), columns, {"target": "z"}, partial(_judge_row_formula, formula))


def _judge_row_formula(formula: str, run: Run) -> Result:
    points = stream(0, "fresh points").uniform(0.3, 5, (500, 2))
    right = np.allclose(_program(run)["run"](*points.T.tolist()), evaluated([formula], points)[:, 0], atol=1e-6)
    return {"solved": run.verdict == "exact" and right}


def _machine(name: str, machine: Machine) -> Case:
    traces = draw_traces(machine, f"traces of {name}", TRACES, TRACE_STEPS)
    judged = partial(judge_machine, name, machine)

    def judge(run: Run) -> Result:
        learnt = from_program(_program(run), run.metrics["program"]["calling"])
        return judged(learnt) | {"states no trace reaches": unreached_states(machine, traces)}

    inputs, outputs = (np.ravel(side) for side in zip(*traces, strict=True))
    columns = {"trace": np.repeat(range(TRACES), TRACE_STEPS), "input": inputs, "output": outputs}
    task = {"target": "output", "inputs": ["input"], "sequence": "trace"}
    return Case(name, columns, task, judge, partial(peers.aalpy, traces, judged))


def machines(data: Path) -> Iterator[Case]:
    return (_machine(path.stem, from_graphviz(path)) for path in sorted((data / "machines").glob("*.dot")))


def own_machines(systems: ModuleType, data: Path) -> Iterator[Case]:
    return (_machine(name, machine) for name, machine in systems.MACHINES.items())


BENCHMARKS: dict[str, Callable[[Path], Iterator[Case]]] = {
    "odebench": odebench,
    "odebench-noisy": partial(odebench, noise=0.01),
    "machines": machines,
    "blind-flows": partial(own_flows, blind_systems),
    "blind-maps": partial(own_maps, blind_systems),
    "blind-machines": partial(own_machines, blind_systems),
    "first-flows": partial(own_flows, new_systems),
    "first-maps": partial(own_maps, new_systems),
    "first-machines": partial(own_machines, new_systems),
    "row-formulas": row_formulas,
}
