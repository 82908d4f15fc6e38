"""Turns the programs and networks in a run directory into the run's metrics. A run and `verify` both end here."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from w2c.discrete.evaluate.every_row import measure_table
from w2c.discrete.evaluate.held_out import measure_held_out
from w2c.discrete.evaluate.scores import Comparison
from w2c.discrete.evaluate.selection import Candidate, ValidationSplit, seeds_beside
from w2c.discrete.extract.reading import count_lines, has_argument, reads_input
from w2c.discrete.metrics import (
    ChosenNetwork,
    ExtractedProgram,
    FrontEntry,
    MachineMetrics,
    OpenQuestion,
    PopulationMetrics,
    ScoresAtLength,
    SeedFormula,
    SeedMetrics,
    SelectionMetrics,
    StepProgramMetrics,
)
from w2c.discrete.network.graph import HardNetwork
from w2c.discrete.network.trained import Trained, from_safetensors
from w2c.discrete.proof.inputs import CoveredInputs
from w2c.discrete.proof.prover import prove_equal_to_network
from w2c.discrete.questions.cases import guessed_cases
from w2c.discrete.questions.constants import untested_constants
from w2c.discrete.questions.equations import rival_equations
from w2c.discrete.questions.transitions import Walks, symbol_names
from w2c.discrete.record import MODEL, POPULATION, PROGRAM, DiscreteRecord, SeedProgram
from w2c.sandbox import Limits, LoadedProgram, Sandbox
from w2c.tasks.numeric.data import Dataset

LIMITS = Limits(seconds=120, memory_mb=4096)  # Enough for one call on the longest table that is read.
WORST_OBJECTIVE = 1e9  # Sweepers need a finite number.


@dataclass(frozen=True)
class Extracted:
    """What only extraction can say about a run's programs. `measure` passes it on, and measures all the rest."""

    task: str
    program: ExtractedProgram | None
    problem: str  # Why there is no program.
    front: Sequence[FrontEntry]  # Their test errors are replaced by measured ones.
    seed_programs: Mapping[int, SeedProgram]
    seed_formulas: Mapping[int, str | None]
    # The network behind each file of the Pareto front, if known. No stored metric depends on it.
    networks: Mapping[str, HardNetwork] = field(default_factory=dict)


def measure(
    run_dir: Path, split: ValidationSplit, extracted: Extracted, sandbox: Sandbox, unedited: str | None = None
) -> tuple[DiscreteRecord, dict[str, list[ScoresAtLength]]]:
    """Execute the run's programs, and return its record with the test scores of each program file.

    Args:
        run_dir: The directory that holds the programs and networks.
        split: The validation split, with the data that it is part of.
        extracted: What extraction said about the programs.
        sandbox: Where the programs run.
        unedited: The emitted text of `program.py`, if it was edited since. The description and the count of wrong rows
            are then of that text, since an edit is judged apart.
    """
    data, member = split.data, from_safetensors(run_dir / MODEL)[0]
    chosen, described, table, tests = split.with_network_score(member), None, None, {}
    if extracted.program:
        program, calling = sandbox.load(run_dir / PROGRAM), extracted.program.calling
        emitted = program if unedited is None else sandbox.load_source(unedited)
        tests[PROGRAM] = [measure_held_out(program, calling, member.network, part, data) for part in data.test]
        table = measure_table(emitted, calling, data, Comparison.of(member.network, data)) if data.whole else None
        chosen = split.with_program_scores(chosen, program, calling)
        judged = extracted.program.model_copy(update={"calling": chosen.calling})
        described = describe_program(judged, emitted.source, member.network, data)

    front = []
    for entry in extracted.front:
        if entry.file not in tests and entry.calling:
            rival, network = sandbox.load(run_dir / entry.file), extracted.networks.get(entry.file, member.network)
            tests[entry.file] = [measure_held_out(rival, entry.calling, network, part, data) for part in data.test]
        error = max((part.task.error for part in tests.get(entry.file, ())), default=entry.test_error)
        front.append(entry.model_copy(update={"test_error": error}))

    population = from_safetensors(run_dir / POPULATION)
    candidates = [split.with_network_score(other) for other in population if other.competes]
    seeds = [_seed_metrics(seed, split, extracted, sandbox) for seed in seeds_beside(candidates, chosen)]
    record = DiscreteRecord(
        task=extracted.task,
        inputs=list(data.input_names),
        outputs=list(data.output_names),
        generated=data.generated,
        whole_numbers=all(member.network.whole),
        program=described,
        network=ChosenNetwork(
            size=member.size, rung=member.rung, seed=member.seed, validation=chosen.network_score, wiring=member.wiring
        ),
        selection=SelectionMetrics(
            error=min(chosen.error, WORST_OBJECTIVE),
            exact=chosen.exact,
            training_error=chosen.on_training.error if chosen.on_training and not chosen.on_training.exact else None,
            within_rounding=split.within_rounding(chosen) and not chosen.exact,
            a_network_is_exact=any(candidate.network_score.exact for candidate in candidates),
            problem=extracted.problem,
        ),
        tests=tests.get(PROGRAM, []),
        table=table,
        seeds=population_metrics(seeds),
        front=front,
        reading=data.reading,
    )
    if described:
        proof = prove_equal_to_network(program, member.network, data).proof
        questions = _open_questions(emitted, described, member, population, data) if record.fits_every_row else None
        record = record.model_copy(update={"proof": proof, "open_questions": questions})
    return record, tests


def _open_questions(
    program: LoadedProgram, described: StepProgramMetrics, member: Trained, population: Sequence[Trained], data: Dataset
) -> list[OpenQuestion]:
    """Return what all the rows together leave open. A flow's tolerance is too wide to judge its constants singly."""
    network, parts = member.network, data.whole or (data.train, *data.validation, *data.test)
    questions = list(rival_equations(member, population, parts, data))
    for head in network.machines:
        questions += Walks(head, parts).open_transitions(data.words)
    if not data.flow:
        inputs = CoveredInputs.of(data, network)
        questions += guessed_cases(program.source, parts, inputs)
        questions += untested_constants(program, described.calling, parts, inputs, Comparison.of(network, data))
    return questions


def describe_program(
    extracted: ExtractedProgram, source: str, network: HardNetwork, data: Dataset
) -> StepProgramMetrics:
    """Return the metrics of a program that can be read from its source and its network, without running either."""
    rates = []
    if data.flow:
        from w2c.discrete.extract.equations import equations  # SymPy is slow to import.

        with suppress(SyntaxError, ValueError):  # `verify` reports a stored formula that is not the program's.
            rates = equations(extracted.formula)
    called = {"start": has_argument(source, "start"), "words": data.words, "flow": data.flow, "held": network.held}
    return StepProgramMetrics(
        **extracted.model_dump(include={"formula", "size", "method", "variables"}),
        calling=extracted.calling.model_copy(update=called),
        file=PROGRAM,
        lines=count_lines(source),
        reads_input=reads_input(source),
        equations=rates,
        machine=_machine_metrics(network, data),
    )


def _machine_metrics(network: HardNetwork, data: Dataset) -> MachineMetrics | None:
    """Describe the network's state head by its states and its guessed transitions, or return None if it has none."""
    if not (heads := network.machines):
        return None
    names, visits = symbol_names(heads[0], data.words), Walks(heads[0], data.whole or [data.train]).visits
    return MachineMetrics(
        states=len(visits),
        untaken=[f"state {state} on {names[symbol]}" for state, symbol in np.argwhere(~heads[0].taken)],
        fewest_visits=visits.sum(axis=1).min(),
        fewest_uses=visits.min(),
    )


def _seed_metrics(seed: Candidate, split: ValidationSplit, extracted: Extracted, sandbox: Sandbox) -> SeedMetrics:
    """Return what one seed reached on the validation split: an exact program, an exact network only, or neither."""
    if kept := extracted.seed_programs.get(seed.member.seed):
        seed = split.with_source_scores(seed, kept.source, kept.calling, sandbox)
    # The formulas of machines are alike whatever their tables hold, so a digest tells them apart.
    tables = [(head.following.tolist(), head.answers.tolist()) for head in seed.member.network.machines]
    return SeedMetrics(
        seed=seed.member.seed,
        network_error=seed.network_score.error,
        outcome="exact" if seed.exact else "did not extract" if seed.network_score.exact else "did not train",
        formula=extracted.seed_formulas.get(seed.member.seed) if kept else None,
        wiring=seed.member.wiring,
        table=hashlib.sha256(repr(tables).encode()).hexdigest()[:6] if tables else None,
    )


def population_metrics(each: Sequence[SeedMetrics]) -> PopulationMetrics:
    """Count the seeds that succeeded, and the distinct programs that they found."""
    texts = [seed.formula and seed.formula + (f"  # table {seed.table}" if seed.table else "") for seed in each]
    exact = {text: seed.outcome == "exact" for text, seed in zip(texts, each, strict=True)}
    counts = Counter(filter(None, texts))
    return PopulationMetrics(
        succeeded=sum(seed.outcome == "exact" for seed in each),
        total=len(each),
        each=list(each),
        programs=[SeedFormula(formula=text, seeds=count, exact=exact[text]) for text, count in counts.most_common()],
    )
