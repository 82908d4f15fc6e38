"""`verify` for a `train-discrete` run: measures it again, and tries its program on inputs that the run never saw."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from w2c.check.compare import compare
from w2c.check.proof import Proof
from w2c.check.result import Check, Verification, proof_check
from w2c.discrete.checks.edits import compare_edit, compare_from_states
from w2c.discrete.checks.fresh_inputs import FreshSequences, FreshTest
from w2c.discrete.checks.interventions import interventions
from w2c.discrete.checks.stored_metrics import measured_again
from w2c.discrete.checks.two_runs import equivalence
from w2c.discrete.evaluate.held_out import LONGEST_EXAMPLE
from w2c.discrete.evaluate.scores import Comparison
from w2c.discrete.loading import for_training
from w2c.discrete.measure import LIMITS
from w2c.discrete.network.trained import from_safetensors
from w2c.discrete.proof.inputs import CoveredInputs
from w2c.discrete.record import MODEL, PROGRAM, DiscreteRecord
from w2c.discrete.stored import read_data
from w2c.runs.emitted import before_edits
from w2c.runs.errors import UserError
from w2c.runs.migrate import never_stored
from w2c.runs.seeds import stream
from w2c.runs.settings import build
from w2c.runs.store import Run, damaged
from w2c.sandbox import Sandbox
from w2c.tasks.numeric.data import Dataset, Sequences
from w2c.tasks.table.task import TableTask


def verify(run: Run, *, data: Path | None, seed: int, device: str) -> Verification:
    """Measure the run's metrics again, and try its program on fresh inputs, or on the table `data`."""
    record, member, stored = DiscreteRecord.of(run), from_safetensors(run.path / MODEL)[0], read_data(run.path)
    if record.program is not None and not (run.path / PROGRAM).is_file():
        raise damaged(run.path / PROGRAM, "it is not a file.")
    if data is not None and stored.generated:
        raise UserError(f"{run.path} was trained on a rule, not on a table, so it takes no data file.")
    rng = stream(seed, "verify a discrete run")
    source = FreshSequences(run.config, stored.train) if stored.generated else None
    own_data = for_training(source.task.load(run.config["seed"])) if source and source.task else stored
    with Sandbox(limits=LIMITS) as sandbox:
        checks, completed, proof = measured_again(run, record, member, own_data, sandbox)
        checks += _proof_checks(run, record, proof)
        if record.program is None or not record.tests:
            return Verification(tuple(checks), completed=completed)
        program = sandbox.load(run.path / PROGRAM)
        trial = FreshTest(
            program, record.program.calling, member.network, source, Comparison.of(member.network, stored)
        )
        for part in own_data.test:
            trial.compare(part)
        if source:
            checks += trial.on_rule(source, record.tests, rng)
            checks += trial.searched(CoveredInputs.of(stored, member.network), record.tests[-1].length, rng)
        if data is not None:
            every_row = record.table is not None and not record.table.wrong
            checks += trial.fresh(data.name, _table(run, stored, data), record.tests[0], every_row=every_row)
        example = trial.example(stored.input_names)
        if emitted := before_edits(run.path).get(PROGRAM):
            by_state = stored.flow or not stored.input_names
            compared = partial(compare_from_states, calling=record.program.calling) if by_state else compare_edit
            check, difference = compared(program, emitted, stored, member.network.whole, rng)
            checks.append(check)
            # Only a rule can label a shrunk input. Without one, the measured program is the best reference.
            example = (example or difference) if trial.has_rule else (difference or example)
        if proof and proof.counterexample and proof.counterexample["step"] < LONGEST_EXAMPLE:
            example = example if example and "network" not in example else proof.counterexample
        checks += interventions(program, member.network, record.program, stored.train, rng)
        return Verification(tuple(checks), example, completed)


def _proof_checks(run: Run, record: DiscreteRecord, proof: Proof | None) -> Iterator[Check]:
    """Compare the stored proof with the one that was just made for the file as it stands."""
    if proof is None:
        return
    yield proof_check(record.proof, proof)
    if record.proof is None and "proof" not in never_stored(run):
        yield Check("the run's proof", False, "it has a program, but no proof")
    elif record.proof and record.proof.status == proof.status and not before_edits(run.path):
        stored, found = (side.model_dump(include={"method", "counterexample"}) for side in (record.proof, proof))
        if not (check := compare("the proof's evidence", stored, found, tolerance=1e-6)).passed:
            yield check


def compare_programs(run: Run, other: Run, *, seed: int) -> Proof:
    """Prove two runs' programs equivalent as they stand, or find an input on which they differ."""
    with Sandbox(limits=LIMITS) as sandbox:
        return equivalence(run, other, sandbox, seed)


def _table(run: Run, stored: Dataset, path: Path) -> Sequences:
    """Read a new file as the run read its own. If the run's task was the user's code, only the names are known."""
    reading = {}
    if run.config["task"].get("_target_") == f"{TableTask.__module__}.{TableTask.__name__}":
        first = build(run.config["task"], "task", stored=True)
        reading = {
            key: getattr(first, key) for key in ("sequence", "decimal", "time_order", "encoding", "exact_labels")
        }
    time, inputs = (stored.input_names[0], stored.input_names[1:]) if stored.flow else (None, stored.input_names)
    return TableTask(path=path, target=stored.output_names, inputs=inputs, time=time, **reading).read_whole(
        stored.words
    )
