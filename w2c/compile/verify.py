"""`w2c verify` for a `compile` run: measure the model against the program again, and search anew for a difference."""

from collections.abc import Sequence
from pathlib import Path

from w2c.check.compare import compare
from w2c.check.result import Check, Verification, not_measured
from w2c.compile.edit.record import is_edit
from w2c.compile.inputs import builtin_task, domain_of
from w2c.compile.measure import LogitOutcome, ModelAndProgram, smallest_differences, summarise
from w2c.compile.model import StockModel, weights_hash
from w2c.compile.record import BUILT_FILES, LEARNT, NEAR_TIE, PROGRAM, TEST, CompileRecord, LogitAgreement
from w2c.compile.source import open_program
from w2c.runs.emitted import before_edits
from w2c.runs.seeds import stream
from w2c.runs.store import Run, damaged
from w2c.tasks.tokens.base import Example
from w2c.tasks.tokens.sequences import read_sequences

EFFORT = 3  # The search is this many times as long as the run's own.


def verify(run: Run, *, data: Path | None, seed: int, device: str) -> Verification:
    """Measure the run's metrics again on its test inputs, and then try `data` and a new search."""
    if is_edit(run):
        from w2c.compile.edit.verify import verify as verify_edit

        return verify_edit(run, data, device)
    record = CompileRecord.of(run)
    for name in BUILT_FILES:
        if name != LEARNT and not (run.path / name).is_file():
            raise damaged(run.path / name, "")
    test = read_sequences(run.path / TEST, record.alphabet)
    new = None if data is None else read_sequences(data, record.alphabet)
    same_weights = weights_hash(run.path) == record.model.sha256
    checks = [Check("the model's weights", same_weights, "as in the run" if same_weights else "their file has changed")]
    with open_program(run.path / PROGRAM) as program:
        unnamed = ("statements", "bos", "eos")
        checks.append(compare("the program's sizes", record.program, program.shape, tolerance=0, ignoring=unnamed))
        if not checks[-1].passed:
            return Verification(tuple(checks))
        model = StockModel(run.path, record.program, device)
        comparison = ModelAndProgram(program, model, record.decision, record.alphabet)
        seen = comparison.outcomes(test)
        checks.append(_test_check(record, seen))
        domain = domain_of(
            builtin_task(run.config["task"]) or run.config["task"], record.program, record.alphabet, test
        )
        known = (domain.case(Example(tuple(one.input_ids), one.position_offset, (), 0)) for one in record.differences)
        starts, rng = list(filter(domain.holds, known)), stream(seed, "verify compile")
        trials = {
            "a new search for counterexamples": comparison.search(domain, starts, record.model.parameters, rng, EFFORT)
        }
        trials |= {} if new is None else {"the new file": comparison.outcomes(new)}
    # An unedited program may have no result on inputs that only this longer search reaches.
    needs_results = PROGRAM in before_edits(run.path) and not record.undefined + record.search.undefined
    for name, outcomes in trials.items():
        found, seen = summarise(outcomes), seen + outcomes
        detail = f"wrong on {found.wrong:,} of {found.sequences:,} inputs, and {found.near_ties:,} near ties differ"
        lost = found.undefined * needs_results
        detail += f"; the edited program has no result on {lost:,} more" if lost else ""
        checks.append(Check(name, None if record.wrong + record.search.wrong else not found.wrong + lost, detail))
    checks.append(not_measured("the counts of the run's own search, and the model's layout", "they are not redone"))
    smallest = next(iter(smallest_differences(seen)), None)
    return Verification(tuple(checks), smallest.model_dump() if smallest else None)


def _test_check(record: CompileRecord, outcomes: Sequence[LogitOutcome | None]) -> Check:
    """Compare the metrics, but for the near ties that another machine's rounding may decide otherwise."""
    due = summarise(outcomes)
    close = sum(outcome.lead < NEAR_TIE for outcome in outcomes if outcome)
    stored = {key: getattr(record, key) for key in LogitAgreement.model_fields}
    unsure = ("near_ties", "agreement") if 0 < abs(record.near_ties - due.near_ties) <= close else ()
    return compare("agreement on the test inputs", stored, due, tolerance=0, absolute=NEAR_TIE, ignoring=unsure)
