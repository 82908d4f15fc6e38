"""`w2c verify` for a `decompile` run: measure it again, and then try the program on further inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from w2c.check.compare import compare
from w2c.check.domains import RowsDomain
from w2c.check.proof import Proof
from w2c.check.result import Check, Verification, not_measured, proof_check
from w2c.check.sampling import rate_check
from w2c.decompile.counterexamples import Opponents, domain_of
from w2c.decompile.equivalence import ProgramPair
from w2c.decompile.history import NAMING, translation_matches
from w2c.decompile.inputs import one_output
from w2c.decompile.measure import Measurement, first_differences, judgements, measure
from w2c.decompile.metrics import Agreement, pooled_agreement
from w2c.decompile.output.outcomes import Outcome, predict, sandbox
from w2c.decompile.program_text import emitted_source, statements
from w2c.decompile.record import CHECKSUMS, PROGRAM, TEST, DecompileRecord
from w2c.models.small.importers.loading import load_network
from w2c.models.small.network import Network
from w2c.models.small.options import MODEL_CONFIG, WEIGHTS
from w2c.runs.devices import pick_device
from w2c.runs.emitted import before_edits
from w2c.runs.errors import UserError
from w2c.runs.migrate import never_stored
from w2c.runs.record import Stored
from w2c.runs.seeds import stream
from w2c.runs.settings import build
from w2c.runs.store import Run, damaged, read_arrays
from w2c.sandbox import LoadedProgram
from w2c.tasks.tokens.base import Example
from w2c.tasks.tokens.generated import BuiltinTask
from w2c.tasks.tokens.sequences import read_sequences

FRESH, LONGER = 600, 100  # The sequences of each kind, which take a few seconds in all.

_Sought = tuple[list[Check], dict[str, object] | None]  # Checks, and the smallest disagreement.
_same = partial(compare, tolerance=1e-9)  # Every metric is a count or a ratio of counts.


def verify(run: Run, *, data: Path | None, seed: int, device: str) -> Verification:
    """Measure the run's metrics again on its test sequences, and then on `data` or on fresh sequences."""
    record = DecompileRecord.of(run)
    for name in (MODEL_CONFIG, WEIGHTS, TEST, *([PROGRAM] if record.program else [])):
        if not (run.path / name).is_file():
            raise damaged(run.path / name, "")
    test = read_sequences(run.path / TEST, record.alphabet)
    new = None if data is None else one_output(read_sequences(data, record.alphabet), record.output_position)
    model, heads = load_network(run.path, pick_device(device)), record.program.heads if record.program else None
    with sandbox() as box:
        measured = measure(run.path, box, model, test, record.decision, record.alphabet, heads, _longest(run, record))
        checks = [*_test_checks(run, record, measured), *_program_checks(run, record, measured)]
        trials = _Trials(record, model, measured.program, _builtin_task(run), seed)
        checks += [*_search_checks(run, record), *trials.on_new_inputs(new), *trials.on_longer_inputs()]
        if all(check.passed is not False for check in checks):
            checks += _edit_checks(run, record, measured, seed)
        sought, smallest = trials.on_sought_inputs(measured.outcomes, new)
        lacking = {key: value for key, value in measured.metrics if getattr(record, key) is None}
        return Verification((*checks, *sought), smallest, record.model_copy(update=lacking))


def compare_programs(run: Run, other: Run, *, seed: int) -> Proof:
    """Compare two runs' programs as they now stand, on the inputs of both runs' tasks."""
    first, second = records = [DecompileRecord.of(side) for side in (run, other)]
    for one, record in zip((run, other), records, strict=True):
        if record.program is None:
            raise UserError(f"The run in {one.path} has no program.")
    shapes = [
        f"{len(one.alphabet.tokens)} tokens, {len(one.alphabet.output_names)} outputs, {one.alphabet.positions} "
        f"positions and the rule {one.decision}"
        for one in records
    ]
    if shapes[0] != shapes[1]:
        raise UserError(f"The programs cannot be compared: one has {shapes[0]}, and the other {shapes[1]}.")
    tasks = [_builtin_task(side) for side in (run, other)]
    tests = [read_sequences(side.path / TEST, first.alphabet) for side in (run, other)]
    domains = [domain_of(tasks[0], first.alphabet, tests[0])]
    if tasks[0] != tasks[1] or (tasks[0] is None and tests[0] != tests[1]):
        domains.append(domain_of(tasks[1], second.alphabet, tests[1]))
    with sandbox() as box, sandbox() as other_box:
        programs = box.load(run.path / PROGRAM), other_box.load(other.path / PROGRAM)
        pair = ProgramPair(programs, ("this program", "the other"), first.decision, first.alphabet)
        return pair.compare(domains, [*tests[0], *tests[1]], stream(seed, "compare programs"))


def _edit_checks(run: Run, record: DecompileRecord, measured: Measurement, seed: int) -> Iterator[Check]:
    """If the program has been edited, seek an input on which that matters, since the test sequences may have none."""
    if measured.program is None or (emitted := before_edits(run.path).get(PROGRAM)) is None:
        return
    with sandbox() as box:
        box.load(run.path / PROGRAM)  # The learnt arrays lie beside it.
        programs = measured.program, box.load_source(emitted, measured.program.path)
        domain = domain_of(_builtin_task(run), record.alphabet, [outcome.example for outcome in measured.outcomes])
        pair = ProgramPair(programs, ("edited", "emitted"), record.decision, record.alphabet)
        proof = pair.compare([domain], (), stream(seed, "verify an edit"))
    where = ""
    if found := proof.counterexample:
        where = f" It is {found['input']}, at offset {found['position_offset']}."
    yield Check("the edited program against the emitted one", proof.status != "refuted", proof.covers + where)


def _longest(run: Run, record: DecompileRecord) -> int | None:
    """Return where the bands of length end. A task of the user's own need not have stored that in the config."""
    ends = [int(end) for band in record.bands if (end := band.rpartition("-")[2]).isdecimal()]
    return run.config["task"].get("max_length") or max(ends, default=None)


def _builtin_task(run: Run) -> BuiltinTask | None:
    """Rebuild the run's task if it is one of w2c's own, with all its outputs. A stranger's config builds no other."""
    config = run.config["task"]
    is_builtin = config.get("_target_") == f"{BuiltinTask.__module__}.{BuiltinTask.__name__}"
    return build(config, "task", stored=True) if is_builtin and run.config.get("output_position") is None else None


def _test_checks(run: Run, record: DecompileRecord, measured: Measurement) -> Iterator[Check]:
    """Compare the metrics, but for the sequences on which another machine's rounding could tip a prediction."""
    due, ties = measured.metrics, sum(outcome.near_tie for outcome in measured.outcomes)
    stored, found = ({key: getattr(side, key) for key in Agreement.model_fields} for side in (record, due))
    yield _same("match and accuracy on the held-out sequences", stored, found, absolute=ties / due.sequences)
    for lengths in due.bands | record.bands:
        band = due.bands.get(lengths)
        slack = ties / band.sequences if band else 0
        yield _same(f"match and accuracy at lengths {lengths}", record.bands.get(lengths), band, absolute=slack)

    listed, differences = record.differences, due.differences
    if "differences.*.position" in never_stored(run):  # Such a run cut every input off where it first differed.
        differences = first_differences(measured.outcomes, record.alphabet, cut=True)
        differences = [difference.model_copy(update={"position": None}) for difference in differences]
    unmatched = max(sum(one not in differences for one in listed), abs(len(listed) - len(differences)))
    yield _same("listed differences", listed, listed if unmatched <= ties else differences)

    if record.constant is not None and due.constant is not None:
        unsure = ("wins", "losses", *(("prediction", "model_varies") if ties else ()))
        yield _same(
            "the constant baseline", record.constant, due.constant, absolute=ties / due.sequences, ignoring=unsure
        )
        yield _same("the lead over that baseline", _counts(record.constant), _counts(due.constant), absolute=ties)
        yield _same("whether the model is at chance", record.at_chance, due.at_chance)


def _counts(metrics: Stored) -> dict[str, float]:
    """Return the whole numbers among the metrics as real ones, which `compare` allows some slack."""
    return {key: float(value) for key, value in metrics if type(value) is int}


def _program_checks(run: Run, record: DecompileRecord, measured: Measurement) -> Iterator[Check]:
    """Compare the program's predictions, its size, and its reaction to activation patching."""
    if record.program is None or measured.size is None:
        yield Check("program", None, "The run found none, so only the model was checked.")
        return
    outcomes, checksums = measured.outcomes, read_arrays(run.path / CHECKSUMS).get("test", ())
    if len(checksums) != len(outcomes):
        raise damaged(run.path / TEST, f"it has {len(outcomes)} sequences, and had {len(checksums)}.")
    changed = sum(int(old) != outcome.checksum for old, outcome in zip(checksums, outcomes, strict=True))
    detail = f"they changed on {changed:,} of {len(outcomes):,} held-out sequences"
    yield Check("the program's predictions are those that were measured", not changed, detail)

    stored = dict(record.program) | {"heads": sorted(name for name, heads in record.program.heads.items() if heads)}
    counted = dict(measured.size) | {"heads": sorted(statements(emitted_source(run.path), ("aggregate",)))}
    ignoring = ("validation_match", "given", *(["heads"] if record.program.given else []), *never_stored(run))
    yield _same("the program's size", {"program": stored}, {"program": counted}, ignoring=ignoring)

    due = measured.metrics
    swaps = due.swaps or []
    if record.swaps is None:
        agreement = pooled_agreement(swaps)
        yield Check("swap agreement", None, "undefined" if agreement is None else f"{agreement:.3f}")
    else:
        old, new = ([dict(one) | _counts(one) for one in side] for side in (record.swaps, swaps))
        yield _same("swap agreement", old, new, absolute=measured.patched_ties)
    if record.blends is not None:
        old, new = ([dict(one) | _counts(one) for one in side or ()] for side in (record.blends, due.blends))
        yield _same("agreement on blended activations", old, new, absolute=measured.patched_ties)
    if record.attention is not None:
        old_likeness, likeness = ({"attention": side.attention, "logit_r2": side.logit_r2} for side in (record, due))
        yield compare("attention overlap and logit R²", old_likeness, likeness, tolerance=1e-3)
    for one in swaps:
        name = f"patching {' and '.join(one.heads)}, and {' and '.join(one.aggregates) or 'nothing'} in the program"
        yield Check(name, None, f"predictions changed at {one.changed:,} positions, in the same way at {one.agreed:,}")


def _search_checks(run: Run, record: DecompileRecord) -> Iterator[Check]:
    """Hold what the run says of its search against its config and against itself, since the circuits are not kept."""
    program, history = record.program, record.history
    pairs: dict[str, tuple[object, object]] = {
        "min_match": (record.min_match, run.config["min_match"]),
        "min_swap_agreement": (record.min_swap_agreement, run.config.get("min_swap_agreement")),
        "output_position": (record.output_position, run.config.get("output_position")),
        "having a program": (program is not None, (run.path / CHECKSUMS).exists()),
        "being given": (bool(program and program.given), run.config.get("program") is not None),
        "having a history": (bool(history), True),
        "linearity.match": (record.linearity.match, translation_matches(history)),
    }
    if program and history:
        last = history[-1]
        pairs["history.last"] = (last.stage, last.lines, last.match), (NAMING, program.lines, program.validation_match)
    stored, due = ({key: pair[side] for key, pair in pairs.items()} for side in (0, 1))
    yield _same("the record of the search", stored, due)
    yield not_measured(
        "history, best circuit, linearity, validation match, running out of time, and the heads behind each aggregate",
        "the circuits and the validation sequences are not kept",
    )
    yield not_measured("how the model and its tokens were read, its training, and the pictures", "they are not redone")


@dataclass(frozen=True)
class _Trials:
    """Runs model and program on inputs that the run never saw."""

    record: DecompileRecord
    model: Network
    program: LoadedProgram | None
    task: BuiltinTask | None
    seed: int

    def _predict(self, examples: Sequence[Example]) -> list[Outcome]:
        return list(predict(self.program, self.model, examples, self.record.decision))

    def on_new_inputs(self, examples: Sequence[Example] | None) -> Iterator[Check]:
        """Compare the run's shares with those on the given or on fresh sequences, allowing for sampling error."""
        where = "fresh sequences" if examples is None else "the new file"
        if examples is None and self.task is not None:
            examples = self.task.draw(self.record.alphabet, stream(self.seed, "verify"), FRESH)
        for metric, flags in judgements(self._predict(examples or ()), self.record.decision).items():
            if (stored := getattr(self.record, metric)) is not None and flags:
                name = f"{metric.replace('_', ' ')} on {where}"
                yield rate_check(name, stored, max(self.record.sequences, 1), sum(flags), len(flags))

    def on_longer_inputs(self) -> Iterator[Check]:
        """Note the match on inputs that are longer than any about which the run made a claim."""
        if self.task is None or self.program is None:
            return
        if lengths := [length for length in self.task.lengths if length > self.task.max_length]:
            try:
                longer = self.task.sample(self.record.alphabet, stream(self.seed, "verify longer"), LONGER, lengths)
            except UserError:
                yield Check("match on longer sequences", None, "The model has no positions for them.")
            else:
                matches = sum(outcome.matches for outcome in self._predict(longer))
                name = f"match on longer sequences, up to length {lengths[-1]}"
                yield Check(name, None, f"{matches:,} of {len(longer):,}")

    def on_sought_inputs(self, known: Sequence[Outcome], new: Sequence[Example] | None) -> _Sought:
        """Replay the run's counterexamples, seek others, and prove again what the run proved."""
        if self.program is None:
            return [], None
        record, rng = self.record, stream(self.seed, "verify counterexamples")
        domain = domain_of(self.task, record.alphabet, [outcome.example for outcome in known])
        opponents = Opponents(self.program, self.model, domain, record.decision, record.alphabet)
        replayed = [opponents.replay_stored(counterexample) for counterexample in record.counterexamples or ()]
        found, proof = opponents.seek(known, rng, list(filter(None, replayed)))
        # A run that left the question open claimed nothing, so another seed may well refute it.
        checks = [proof_check(record.proof if record.proof and record.proof.status != "undecided" else None, proof)]
        if record.counterexamples:
            checks.append(_same("the counterexamples, replayed", record.counterexamples, replayed))
        if new:
            opponents = Opponents(
                self.program, self.model, RowsDomain(new, record.alphabet), record.decision, record.alphabet
            )
            found, _ = opponents.seek(self._predict(new), rng, found)
        return checks, next((one.model_dump(exclude_none=True) for one in found if one.differs), None)
