"""Writes the chosen program and its rivals on the Pareto front into the run directory, with their docstrings."""

import math
from collections.abc import Iterator, Mapping, Sequence

from w2c.discrete.criteria import within_noise
from w2c.discrete.evaluate.selection import Candidate, best_by_size, choose, seeds_beside
from w2c.discrete.extract.emit import to_module, to_source
from w2c.discrete.measure import Extracted
from w2c.discrete.metrics import CallingConvention, ExtractedProgram, FrontEntry, ScoresAtLength
from w2c.discrete.network.trained import to_safetensors
from w2c.discrete.record import FRONT, MODEL, PROGRAM, SEED_PROGRAMS, DiscreteRecord, SeedProgram, SeedPrograms
from w2c.discrete.sizes import Wiring
from w2c.discrete.wording import percent, wrong_rows
from w2c.runs.directory import RunDirectory
from w2c.tasks.numeric.data import Dataset

_WIRING: dict[Wiring | None, str] = {
    "polishing": "Part of that network's wiring came from a local search on the training labels after annealing.",
    "chance": "That network was not annealed: its wiring is that of a random start.",
    "none": "That network needed none of its heads or units, so this is a fit by least squares.",
}


class ProgramFiles:
    """Chooses among `candidates`, and writes the files of the choice."""

    def __init__(self, run: RunDirectory, data: Dataset, candidates: Sequence[Candidate]) -> None:
        self._run, self._data, self._chosen = run, data, choose(candidates)
        self._seeds = seeds_beside(candidates, self._chosen)
        rivals = best_by_size(candidates, self._chosen) if self._chosen.extraction and not self._chosen.exact else []
        self._front = {PROGRAM if c is self._chosen else FRONT.format(place=n): c for n, c in enumerate(rivals, 1)}
        self._files = self._front | ({PROGRAM: self._chosen} if self._chosen.extraction else {})

    def write(self, task: str) -> Extracted:
        """Write the chosen network and the programs, and return what extraction says about them."""
        self._run.write_bytes(MODEL, to_safetensors([self._chosen.member]))
        for name in self._files:
            self._write_program(name)
        sources, formulas = {}, {}
        for seed in self._seeds:
            if seed.extraction and seed.calling:
                source = to_source(seed.extraction.program, not self._data.generated)
                sources[seed.member.seed] = SeedProgram(source=source, calling=seed.calling)
                formulas[seed.member.seed] = seed.extraction.program.formula
        self._run.write_json(SEED_PROGRAMS, SeedPrograms(by_seed=sources).model_dump())
        front = [
            FrontEntry(file=name, **dict(_extracted(rival)), validation_error=rival.error, test_error=math.inf)
            for name, rival in self._front.items()
        ]
        program = _extracted(self._chosen) if self._chosen.extraction else None
        networks = {name: rival.member.network for name, rival in self._front.items()}
        return Extracted(task, program, self._chosen.problem, front, sources, formulas, networks)

    def add_results(self, record: DiscreteRecord, tests: Mapping[str, Sequence[ScoresAtLength]]) -> None:
        """Add to each program's docstring what executing the file showed."""
        for name, parts in tests.items():
            results = [_test_result(part, record.whole_numbers) for part in parts]
            if name == PROGRAM and record.table and not within_noise(record):
                results += [f"It was also run on the whole table. {rows}" for rows in wrong_rows(record.table)]
            self._write_program(name, *results)

    def _write_program(self, name: str, *results: str) -> None:
        """Write the file `name`, with a docstring that says where its program came from, and then its `results`."""
        candidate, data = self._files[name], self._data
        assert candidate.extraction is not None
        member, outputs, inputs = candidate.member, ", ".join(data.output_names), ", ".join(data.input_names)
        steps = f"{outputs} from {inputs or 'the past'}, step by step."
        paragraphs = [
            f"The flow of {outputs}, given {inputs}." if data.flow else steps,
            f"Extracted by w2c from a Discrete Transformer ({member.size}) that was trained on {member.task}.",
            _WIRING.get(member.wiring),
            " ".join(_usage(_extracted(candidate).calling, len(data.output_names))),
            *results,
        ]
        source = to_module(candidate.extraction.program, not data.generated, list(filter(None, paragraphs)))
        self._run.write_text(name, source)


def _extracted(candidate: Candidate) -> ExtractedProgram:
    assert candidate.extraction is not None
    assert candidate.calling is not None
    program = candidate.extraction.program
    return ExtractedProgram(
        formula=program.formula,
        size=program.size,
        method=candidate.extraction.method,
        calling=candidate.calling,
        variables={variable.name: variable.module for variable in program.variables if variable.module is not None},
    )


def _usage(calling: CallingConvention, outputs: int) -> Iterator[str]:
    """Yield the docstring's sentences on how to call the program."""
    if calling.flow:
        yield "`rates` gives the derivatives, and `run` the state at each time, from `history` or else from 0."
        return
    if calling.chaotic:
        yield "The rule is chaotic, so the errors below are for one step ahead."
    if calling.output_lag:
        form = ", as one list for each" if outputs > 1 else ""
        yield f"`history` holds the outputs before the first step, oldest first{form}."
    if calling.start:
        yield "With `start`, the first step is that one, and the inputs before it are only looked back at."
    if calling.warm_up and calling.output_lag:
        yield "The data does not start from zeros: without `history`, the error at the start is carried along."
    elif calling.warm_up:
        yield f"The data does not start from zeros, so outputs before step {calling.warm_up} mean nothing."


def _test_result(part: ScoresAtLength, whole: bool) -> str:
    """Return the docstring's paragraph on one part of the test split."""
    result = "exact" if part.task.exact else f"error {part.task.error:.3g} of the output's spread"
    where = f"{part.sequences:,} held-out sequence{'s' if part.sequences > 1 else ''} of length {part.length}"
    agrees = f"agrees with the network at {percent(part.network.agreement)} of the steps"
    differs = f"differs from the network by {part.network.error:.2g} of the spread"
    return f"On {where}: {result}; {agrees if whole or part.network.exact else differs}."
