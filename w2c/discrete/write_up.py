"""The last stage: write the chosen program and its rivals, execute those files, and record what they did."""

from collections.abc import Sequence
from dataclasses import dataclass

from w2c.discrete.evaluate import measure
from w2c.discrete.evaluate.chaos import Trajectories
from w2c.discrete.evaluate.every_row import measure_table
from w2c.discrete.evaluate.scores import Comparison
from w2c.discrete.evaluate.selection import Candidate, ValidationSplit, best_by_size, choose
from w2c.discrete.extract.emit import to_module, to_source
from w2c.discrete.extract.reading import count_lines, reads_input
from w2c.discrete.figures import CallingConvention, Equation, FrontEntry, HeldOutFigures, ProgramFigures, TableFigures
from w2c.discrete.network.trained import to_safetensors
from w2c.discrete.record import (
    FRONT,
    MODEL,
    PROGRAM,
    SEED_PROGRAMS,
    TRAJECTORIES,
    DiscreteRecord,
    SeedProgram,
    SeedPrograms,
)
from w2c.discrete.sizes import Wiring
from w2c.discrete.verdict import naming_wrong_rows, within_noise
from w2c.runs.directory import RunDirectory
from w2c.runs.store import Run
from w2c.sandbox import Sandbox
from w2c.tasks.numeric.data import Dataset

_WIRING: dict[Wiring | None, str] = {
    "polishing": "Part of that network's wiring came from polishing, a search on the training labels after annealing.",
    "chance": "That network was not annealed: its wiring is that of a random start.",
    "none": "That network needed none of its heads or units, so this is a fit by least squares.",
}


@dataclass(frozen=True)
class _Emitted:
    """A program that was written, and what executing the file showed."""

    program: ProgramFigures
    tests: list[HeldOutFigures]
    table: TableFigures | None


def write_up(
    run: RunDirectory, task: str, data: Dataset, candidates: Sequence[Candidate], split: ValidationSplit
) -> Run:
    """Choose among `candidates`, measure the choice on the test split of `data`, and finish the run."""
    chosen = choose(candidates)
    run.write_bytes(MODEL, to_safetensors([chosen.member]))
    emitted = _emit(run, PROGRAM, data, chosen) if chosen.extraction else None
    front = []
    for place, rival in enumerate(best_by_size(candidates, chosen) if emitted and not chosen.exact else [], 1):
        own = emitted if emitted and rival is chosen else _emit(run, FRONT.format(place=place), data, rival)
        described = own.program.model_dump(include={"file", "formula", "size", "calling"})
        test_error = max(part.task.error for part in own.tests)
        front.append(FrontEntry(**described, validation_error=rival.error, test_error=test_error))

    seeds = measure.seeds_beside(candidates, chosen)
    run.write_json(SEED_PROGRAMS, _seed_programs(seeds, not data.generated).model_dump())
    each = [measure.seed_metrics(seed, seed.extraction.program.formula if seed.extraction else None) for seed in seeds]
    return DiscreteRecord(
        task=task,
        inputs=list(data.input_names),
        outputs=list(data.output_names),
        generated=data.generated,
        whole_numbers=all(chosen.member.network.whole),
        program=emitted.program if emitted else None,
        network=measure.network_metrics(chosen),
        selection=measure.selection_metrics(candidates, chosen, split.within_rounding(chosen)),
        tests=emitted.tests if emitted else [],
        table=emitted.table if emitted else None,
        seeds=measure.population_metrics(each),
        front=front,
        reading=data.reading,
    ).write(run)


def _seed_programs(seeds: Sequence[Candidate], from_middle: bool) -> SeedPrograms:
    by_seed = {
        seed.member.seed: SeedProgram(
            source=to_source(seed.extraction.program, from_middle),
            calling=seed.calling,
        )
        for seed in seeds
        if seed.extraction and seed.calling
    }
    return SeedPrograms(by_seed=by_seed)


def _emit(run: RunDirectory, name: str, data: Dataset, candidate: Candidate) -> _Emitted:
    """Write a program, execute that file, and then put the result into its docstring."""
    assert candidate.extraction is not None
    assert candidate.calling is not None
    program, member, network = candidate.extraction.program, candidate.member, candidate.member.network
    calling, outputs, inputs = candidate.calling, ", ".join(data.output_names), ", ".join(data.input_names)
    about = [
        f"The flow of {outputs}, given {inputs}."
        if data.flow
        else f"{outputs} from {inputs or 'the past'}, step by step.",
        f"Extracted by w2c from a Discrete Transformer ({member.size}) that was trained on {member.task}.",
        *filter(None, [_WIRING.get(member.wiring)]),
        *_usage(calling, len(data.output_names)),
    ]
    path = run.write_text(name, to_module(program, not data.generated, about))
    with Sandbox(limits=measure.LIMITS) as sandbox:
        loaded = sandbox.load(path)
        tests = [measure.measure_held_out(loaded, calling, network, part, data) for part in data.test]
        table = None
        if data.whole and name == PROGRAM:
            table = measure_table(loaded, calling, data, Comparison.of(network, data))
            if trajectories := Trajectories.of(loaded, calling, data):
                run.write_arrays(TRAJECTORIES, vars(trajectories))
    about += [_sentence(part, all(network.whole)) for part in tests]
    if table and table.wrong and not within_noise(table, tests):
        about.append(f"It was also run on the whole table.{naming_wrong_rows(table)}")
    source = to_module(program, not data.generated, about)
    run.write_text(name, source)
    figures = ProgramFigures(
        file=name,
        formula=program.formula,
        lines=count_lines(source),
        size=program.size,
        method=candidate.extraction.method,
        calling=calling,
        variables={variable.name: variable.module for variable in program.variables if variable.module is not None},
        reads_input=reads_input(source),
        equations=_equations(program.formula) if data.flow else [],
        machine=measure.machine_metrics(network, data.words),
    )
    return _Emitted(figures, tests, table)


def _equations(formula: str) -> list[Equation]:
    from w2c.discrete.extract.equations import equations  # SymPy is slow to import.

    return equations(formula)


def _usage(calling: CallingConvention, outputs: int) -> list[str]:
    """Return the docstring's paragraph on how to call the program, if it needs one."""
    if calling.flow:
        return ["`rates` gives the derivatives, and `run` the state at each time, from `history` or else from 0."]
    advice = ["The rule is chaotic, so the figures below are for one step ahead."] if calling.chaotic else []
    if calling.output_lag:
        form = ", as one list for each" if outputs > 1 else ""
        advice.append(f"`history` holds the outputs before the first step, oldest first{form}.")
    if calling.start:
        advice.append("With `start`, the first step is that one, and the inputs before it are only looked back at.")
    if calling.warm_up and calling.output_lag:
        advice.append("The data does not start from zeros: without `history`, the error at the start is carried along.")
    elif calling.warm_up:
        advice.append(f"The data does not start from zeros, so outputs before step {calling.warm_up} mean nothing.")
    return [" ".join(advice)] if advice else []


def _sentence(part: HeldOutFigures, whole: bool) -> str:
    """Return the docstring's paragraph on one part of the test split."""
    result = "exact" if part.task.exact else f"error {part.task.error:.3g} of the output's spread"
    where = f"{part.sequences:,} held-out sequence{'s' * (part.sequences > 1)} of length {part.length}"
    agrees = f"agrees with the network at {_percent(part.network.agreement)} of the steps"
    differs = f"differs from the network by {part.network.error:.2g} of the spread"
    return f"On {where}: {result}; {agrees if whole or part.network.exact else differs}."


def _percent(share: float) -> str:
    """Format a share as a percentage, rounding down so that only a perfect score shows as 100%."""
    return f"{int(share * 1e4) / 100:g}%"
