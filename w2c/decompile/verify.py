"""A decompiled program against the model in its run directory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from w2c.check.result import Check, Verification
from w2c.check.sampling import rate_check
from w2c.decompile.output.measurement import Outcome, compare, sandbox
from w2c.decompile.output.patching_agreement import measure_swaps
from w2c.decompile.output.summary import first_difference, judgements
from w2c.decompile.record import CHECKSUMS, PROGRAM, TEST, DecompileRecord, emitted_source
from w2c.decompile.verify_metrics import outcome_checks, program_check, search_checks, swap_checks
from w2c.models.small.importers.loading import load_network
from w2c.models.small.network import Network
from w2c.models.small.options import MODEL_CONFIG, WEIGHTS
from w2c.runs.devices import pick_device
from w2c.runs.errors import UserError
from w2c.runs.seeds import stream
from w2c.runs.settings import build
from w2c.runs.store import Run, damaged, read_arrays
from w2c.sandbox import Program, ProgramError
from w2c.tasks.tokens.base import Example
from w2c.tasks.tokens.generated import BuiltinTask
from w2c.tasks.tokens.sequences import read_sequences

FRESH, LONGER, EXHAUSTIVE = 600, 100, 600  # Sequences of each kind: a few seconds' worth.
SHORT = 300  # Further draws, in search of a shorter disagreement.


def verify(run: Run, *, data: Path | None, seed: int, device: str) -> Verification:
    """Measure the run's figures again on its test sequences, and then on `data` or on fresh ones."""
    record = DecompileRecord.of(run)
    for name in (MODEL_CONFIG, WEIGHTS, TEST, *([PROGRAM] if record.program else [])):
        if not (run.path / name).is_file():
            raise damaged(run.path / name, "")
    sizes = [] if record.program is None else [program_check(run, record.program)]
    test = read_sequences(run.path / TEST, record.alphabet)
    new = None if data is None else read_sequences(data, record.alphabet)
    model = load_network(run.path, pick_device(device))
    with sandbox() as box:
        program = box.load(run.path / PROGRAM) if record.program else None
        verifier = _Verifier(run, record, model, program, _builtin_task(run), seed, [])
        checks = [*verifier.replay(test), *sizes, *search_checks(run, record), *verifier.new_inputs(new)]
        if program is None:
            return Verification((*checks, Check("program", None, "The run found none, so only the model was checked.")))
        checks += [*verifier.further_inputs(), *verifier.interventions(test)]
        return Verification(tuple(checks), verifier.counterexample())


def _builtin_task(run: Run) -> BuiltinTask | None:
    """A stored config may be a stranger's, so only w2c's own tasks are rebuilt from it."""
    config = run.config["task"]
    is_builtin = config.get("_target_") == f"{BuiltinTask.__module__}.{BuiltinTask.__name__}"
    return build(config, "task", stored=True) if is_builtin else None


@dataclass(frozen=True)
class _Verifier:
    run: Run
    record: DecompileRecord
    model: Network
    program: Program | None
    task: BuiltinTask | None
    seed: int
    differing: list[Outcome]

    def _compare(self, examples: Sequence[Example]) -> list[Outcome]:
        outcomes = list(compare(self.program, self.model, examples, self.record.decision))
        self.differing.extend(outcome for outcome in outcomes if self.program and not outcome.matches)
        return outcomes

    def _rates(self, outcomes: Sequence[Outcome], where: str) -> Iterator[Check]:
        """The run's shares against those on other inputs, from which they may differ by sampling error."""
        for figure, flags in judgements(outcomes, self.record.decision).items():
            if (stored := getattr(self.record, figure)) is not None and flags:
                name = f"{figure.replace('_', ' ')} on {where}"
                yield rate_check(name, stored, max(self.record.sequences, 1), sum(flags), len(flags))

    def replay(self, test: Sequence[Example]) -> Iterator[Check]:
        outcomes = self._compare(test)
        yield from outcome_checks(self.run, self.record, outcomes)
        if self.program is not None:
            checksums = read_arrays(self.run.path / CHECKSUMS).get("test", ())
            if len(checksums) != len(outcomes):
                raise damaged(self.run.path / TEST, f"it has {len(outcomes)} sequences, and had {len(checksums)}.")
            changed = sum(int(old) != outcome.checksum for old, outcome in zip(checksums, outcomes, strict=True))
            detail = f"they changed on {changed:,} of {len(outcomes):,} held-out sequences"
            yield Check("the program's predictions are those that were measured", not changed, detail)

    def new_inputs(self, given: Sequence[Example] | None) -> Iterator[Check]:
        if given is not None:
            yield from self._rates(self._compare(given), "the new file")
        elif self.task is not None:
            fresh = self.task.draw(self.record.alphabet, stream(self.seed, "verify"), FRESH)
            yield from self._rates(self._compare(fresh), "fresh sequences")

    def further_inputs(self) -> Iterator[Check]:
        """Inputs about which the run made no claim: longer ones, and all the short ones."""
        if self.task is None:
            return
        if lengths := [length for length in self.task.lengths if length > self.task.max_length]:
            try:
                longer = self.task.sample(self.record.alphabet, stream(self.seed, "verify longer"), LONGER, lengths)
            except UserError:
                yield Check("match on longer sequences", None, "The model has no positions for them.")
            else:
                yield self._finding(f"match on longer sequences, up to length {lengths[-1]}", longer)
        if every := self.task.shortest_examples(EXHAUSTIVE):
            yield self._finding(f"match on every input up to length {every[-1].length}, at offset 0", every)

    def _finding(self, name: str, examples: Sequence[Example]) -> Check:
        matches = sum(outcome.matches for outcome in self._compare(examples))
        return Check(name, None, f"{matches:,} of {len(examples):,}")

    def interventions(self, test: Sequence[Example]) -> Iterator[Check]:
        """The program runs as it was emitted, since the run names its aggregates as they were called then."""
        assert self.program is not None and self.record.program is not None
        box, heads, rule = self.program.sandbox, self.record.program.heads, self.record.decision
        try:
            measured = measure_swaps(box, emitted_source(self.run), self.program.path, heads, self.model, test, rule)
        except ProgramError as error:
            yield Check("swap agreement", None if self.record.swaps is None else False, f"The program {error.reason}")
        else:
            yield from swap_checks(self.record, measured)

    def counterexample(self) -> dict[str, object] | None:
        """The shortest disagreement among valid inputs, cut off where it first shows."""
        if self.task is not None and self.differing:
            shortest = min(outcome.example.length for outcome in self.differing)
            if lengths := [length for length in self.task.lengths if length < min(shortest, self.task.max_length)]:
                self._compare(
                    self.task.sample(self.record.alphabet, stream(self.seed, "verify shorter"), SHORT, lengths)
                )
            smallest = min(self.differing, key=lambda outcome: outcome.example.length)
            self.differing[:0] = [
                one for one in self._compare([replace(smallest.example, position_offset=0)]) if not one.matches
            ]
        differences = [first_difference(outcome, self.record.alphabet) for outcome in self.differing]
        best = min(differences, key=lambda difference: len(difference.input_ids), default=None)
        return None if best is None else best.model_dump(exclude_none=True)
