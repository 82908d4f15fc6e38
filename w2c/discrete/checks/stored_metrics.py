"""Measures a stored run again on its own data, and checks what `measure` takes from extraction against the files."""

from collections.abc import Iterator
from functools import partial

from w2c.check.compare import compare
from w2c.check.proof import Proof
from w2c.check.result import Check, not_measured
from w2c.discrete.evaluate.selection import ValidationSplit
from w2c.discrete.extract.reading import has_formula, lags
from w2c.discrete.measure import Extracted, describe_program, measure, population_metrics
from w2c.discrete.network.trained import Trained
from w2c.discrete.proof.prover import prove_equal_to_network
from w2c.discrete.record import PROGRAM, SEED_PROGRAMS, DiscreteRecord, SeedProgram, SeedPrograms
from w2c.runs.emitted import before_edits
from w2c.runs.migrate import never_stored
from w2c.runs.store import Run, damaged
from w2c.sandbox import Sandbox
from w2c.tasks.numeric.data import Dataset

_same = partial(compare, tolerance=1e-6, absolute=1e-9)  # The arithmetic of another machine may change this much.
_CHECKED_TOGETHER = {
    "the columns, and how the table was read": {"inputs", "outputs", "generated", "whole_numbers", "reading"},
    "the program's description": {"program"},
    "errors and baselines on the test split": {"tests"},
    "every row of the table": {"table"},
    "test errors on the Pareto front": {"front"},
    "what the data leaves open": {"open_questions"},
    "the choice on the validation split": {"network", "selection"},
    "each seed's network and program": {"seeds"},
}


def measured_again(
    run: Run, record: DiscreteRecord, member: Trained, data: Dataset, sandbox: Sandbox
) -> tuple[list[Check], DiscreteRecord | None, Proof | None]:
    """Return the checks of every stored metric, the record with what its format never stored if they hold, and a proof.

    `member` is the chosen network. `data` has no test split if it came from a user's rule, which is never imported.
    """
    lacking, unedited = never_stored(run), before_edits(run.path).get(PROGRAM)
    seeds = {} if SEED_PROGRAMS in lacking else SeedPrograms.read(run.path / SEED_PROGRAMS).by_seed
    source = unedited or (sandbox.load(run.path / PROGRAM).source if record.program else "")
    checks = [*_file_checks(run, record, data), *_formula_checks(run, record, source, seeds, sandbox)]
    checks += _lag_checks(record, source, member, "the program's own warm-up" not in lacking)
    from_extraction = "each program's size, method, variables and validation error, and why extraction fell short"
    checks.append(not_measured(from_extraction, "that takes extraction"))
    if not data.test:
        described = record.program and describe_program(record.program, source, member.network, data)
        found = {"inputs": data.input_names, "outputs": data.output_names, "generated": data.generated}
        found |= {"whole_numbers": all(member.network.whole), "reading": vars(data.reading)}
        found["program"] = described and described.model_dump()
        checks.append(
            _same("the columns and the program", record.model_dump(include={*found}), found, ignoring=lacking)
        )
        checks.append(not_measured("metrics against the task", "the run's rule is not part of w2c"))
        program = sandbox.load(run.path / PROGRAM) if record.program else None
        return checks, None, prove_equal_to_network(program, member.network, data).proof if program else None

    formulas = {seed.seed: seed.formula for seed in record.seeds.each}
    extracted = Extracted(record.task, record.program, record.selection.problem, record.front, seeds, formulas)
    split = ValidationSplit(data, allow_chaos="calling.chaotic" not in lacking)
    measured, _ = measure(run.path, split, extracted, sandbox, unedited)
    trusted, notes = _taken_on_trust(run, record, measured)
    checks += notes
    for name, keys in _CHECKED_TOGETHER.items():
        stored, found = (side.model_dump(include=keys - set(trusted)) for side in (record, measured))
        if any(found.values()) or any(stored.values()):
            checks.append(_same(name, stored, found, ignoring=lacking))
    holds = all(check.passed is not False for check in checks)
    return checks, measured.model_copy(update=trusted) if lacking and holds else None, measured.proof


def _taken_on_trust(
    run: Run, record: DiscreteRecord, measured: DiscreteRecord
) -> tuple[dict[str, object], list[Check]]:
    """Return the stored metrics for which the run holds too little to measure them, and notes that say so."""
    lacking, trusted, notes = never_stored(run), dict[str, object](), []
    if SEED_PROGRAMS in lacking:
        errors = ({seed.seed: seed.network_error for seed in side.seeds.each} for side in (record, measured))
        notes += [_same("each seed's network", *errors), not_measured("each seed's program", "the run keeps none")]
        trusted["seeds"] = record.seeds
    if "data.npz: probe" in lacking and run.config.get("checkpoint") and not measured.generated:
        notes.append(not_measured("objective", "the training rows that the run kept may be those of another table"))
        trusted["selection"] = record.selection
    elif "selection.exact" in lacking:  # Such a run told only the reason for its miss.
        told = {key: value for key, value in record.selection if value is True}
        notes.append(_same("the reason for a miss", told, measured.selection.model_dump(include={*told})))
    if record.table and record.table.free_steps is not None:
        notes.append(not_measured("the trajectories on the page", "they are drawn, and no metric comes from that file"))
    return trusted, notes


def _file_checks(run: Run, record: DiscreteRecord, data: Dataset) -> Iterator[Check]:
    """Check that the record agrees with itself, and with the files that the run has."""
    lacking = never_stored(run)
    stored = {"a program": record.program is not None, "its test scores": bool(record.tests), "seeds": record.seeds}
    found = dict.fromkeys(stored, (run.path / PROGRAM).is_file()) | {"seeds": population_metrics(record.seeds.each)}
    yield _same("the files and the counts of seeds", stored, found)
    if "data.npz: whole" in lacking and data.whole:
        yield Check("the run's format", False, "it claims an earlier one than that of its data")
    for entry in (entry for entry in record.front if entry.calling is None and entry.file != PROGRAM):
        name, reason = f"error of {entry.file}", "the run does not say how to call it"
        yield not_measured(name, reason) if "front.*.calling" in lacking else Check(name, False, reason)


def _formula_checks(
    run: Run, record: DiscreteRecord, source: str, seeds: dict[int, SeedProgram], sandbox: Sandbox
) -> Iterator[Check]:
    """Check that each stored formula is the one that its program computes."""
    claims = [(PROGRAM, source, record.program.formula)] if record.program else []
    for entry in record.front:
        path = (run.path / entry.file).resolve()
        if not path.is_file() or not path.is_relative_to(run.path.resolve()):
            raise damaged(run.path / entry.file, "it is not a file of this run.")
        claims.append((entry.file, source if entry.file == PROGRAM else sandbox.load(path).source, entry.formula))
    each = (seed for seed in record.seeds.each if seed.seed in seeds)
    claims += [(f"seed {seed.seed}", seeds[seed.seed].source, seed.formula or "") for seed in each]
    wrong = [f"{name} does not compute {said:.200}" for name, text, said in claims if not has_formula(text, said)]
    yield Check("the formulas", not wrong, "; ".join(wrong) or "each is what its program computes")


def _lag_checks(record: DiscreteRecord, source: str, member: Trained, own_warm_up: bool) -> Iterator[Check]:
    """Check that the program is spared no more steps, and shown no more true outputs, than its lags call for."""
    if record.program:
        calling, longest = record.program.calling, 1 if member.flow else max(lags(source).values(), default=0)
        most = min(member.warm_up or member.flow, longest) if own_warm_up else member.warm_up
        lag = max(calling.output_lag, calling.input_lag or 0)
        detail = f"{calling.warm_up} of at most {most:d}, and a stored lag of {lag} where the program's is {longest}"
        yield Check("steps left unscored at the start", calling.warm_up <= most and lag <= longest, detail)
