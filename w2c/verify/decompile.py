"""A decompiled program against the GPT-2 in its run directory."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from w2c.decompile.model.architecture import CONFIG
from w2c.decompile.model.network import WEIGHTS, load_network
from w2c.decompile.output.artifacts import CHECKSUMS, PROGRAM, TEST
from w2c.decompile.output.measurement import Outcome, compare, first_difference, sandbox
from w2c.decompile.output.swaps import SwapCounts, swap_head
from w2c.drasp.learnt import FILE_NAME as LEARNT
from w2c.runs.devices import pick_device
from w2c.runs.errors import UserError
from w2c.runs.seeds import stream
from w2c.runs.settings import build
from w2c.runs.store import Run, damaged, read_arrays
from w2c.sandbox import Program, ProgramError
from w2c.tasks.tokens.base import Alphabet, Decision, Example
from w2c.tasks.tokens.generated import BuiltinTask
from w2c.tasks.tokens.sequences import read_sequences
from w2c.verify.result import Check, Verification
from w2c.verify.sampling import count_check, rate_check

FRESH = 600
LONGER = 100
EXHAUSTIVE = 600
SHORT = 300  # Further draws, in search of a shorter disagreement.
SWAPS = 40


def verify(run: Run, *, data: Path | None, seed: int, device: str) -> Verification:
    metrics = run.metrics
    for name in (CONFIG, WEIGHTS, TEST, *([PROGRAM] if metrics["program"] else [])):
        if not (run.path / name).is_file():
            raise damaged(run.path / name, "")
    if metrics["program"] and metrics["program"]["opaque_parameters"]:
        read_arrays(run.path / LEARNT)  # So that damage to it is named, and not blamed on the program.
    stored = metrics["alphabet"]
    alphabet = Alphabet(tuple(stored["tokens"]), tuple(stored["special"]), stored["positions"])
    test = read_sequences(run.path / TEST, alphabet)
    new = None if data is None else read_sequences(data, alphabet)
    model = load_network(run.path, pick_device(device))
    with sandbox() as box:
        program = box.load(run.path / PROGRAM) if metrics["program"] else None
        verifier = _Verifier(run, model, program, alphabet, metrics["decision"], _builtin_task(run), seed, [])
        checks = [*verifier.replay(test), *verifier.new_inputs(new)]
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
    model: Any
    program: Program | None
    alphabet: Alphabet
    rule: Decision
    task: BuiltinTask | None
    seed: int
    differing: list[Outcome]

    def _compare(self, examples: Sequence[Example]) -> list[Outcome]:
        outcomes = list(compare(self.program, self.model, examples, self.rule))
        self.differing.extend(outcome for outcome in outcomes if self.program and not outcome.matches)
        return outcomes

    def _rates(self, outcomes: Sequence[Outcome], where: str, *, same_inputs: bool = False) -> Iterator[Check]:
        """A figure of 100% on a sample promises nothing about other inputs, so it is exact only on the same ones."""
        metrics = self.run.metrics
        results: dict[str, list[bool | None]] = {
            "match": [outcome.matches for outcome in outcomes],
            "program_accuracy": [outcome.is_right(outcome.program, self.rule) for outcome in outcomes],
            "model_accuracy": [outcome.is_right(outcome.model, self.rule) for outcome in outcomes],
        }
        for figure, flags in results.items():
            if metrics[figure] is not None and (known := [flag for flag in flags if flag is not None]):
                name = f"{figure.replace('_', ' ')} on {where}"
                if same_inputs:
                    yield count_check(name, metrics[figure], sum(known), len(known))
                else:
                    yield rate_check(name, metrics[figure], metrics["sequences"], sum(known), len(known))

    def replay(self, test: Sequence[Example]) -> Iterator[Check]:
        outcomes = self._compare(test)
        yield from self._rates(outcomes, "the held-out sequences", same_inputs=True)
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
            fresh = self.task.draw(self.alphabet, stream(self.seed, "verify"), FRESH)
            yield from self._rates(self._compare(fresh), "fresh sequences")

    def further_inputs(self) -> Iterator[Check]:
        """Inputs about which the run made no claim: longer ones, and all the short ones."""
        if self.task is None:
            return
        if lengths := [length for length in self.task.lengths if length > self.task.max_length]:
            try:
                longer = self.task.sample(self.alphabet, stream(self.seed, "verify longer"), LONGER, lengths)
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
        assert self.program is not None
        aggregates: dict[str, list[str]] = defaultdict(list)
        for name, heads in self.run.metrics["program"]["heads"].items():
            for head in heads:
                aggregates[head].append(name)
        rng = stream(self.seed, "verify swaps")
        pairs = []
        for index in rng.permutation(len(test))[:SWAPS]:
            base = test[index]
            if donors := [one for one in test if len(one.input_ids) >= len(base.input_ids) and one is not base]:
                pairs.append((base, min(donors, key=lambda one: (len(one.input_ids), one.key == base.key))))
        for head, names in aggregates.items() if pairs else ():
            name = f"swapping {' and '.join(names)}, and head {head}, between inputs"
            try:
                swaps = [swap_head(self.program, self.model, head, names, *pair, self.rule) for pair in pairs]
            except ProgramError as error:
                yield Check(name, None, f"Not possible after an edit: the program {error.reason}")
            else:
                yield Check(name, None, SwapCounts.summary(swaps))

    def counterexample(self) -> dict[str, object] | None:
        """The shortest disagreement among valid inputs, cut off where it first shows."""
        if self.task is not None and self.differing:
            shortest = min(outcome.example.length for outcome in self.differing)
            if lengths := [length for length in self.task.lengths if length < min(shortest, self.task.max_length)]:
                self._compare(self.task.sample(self.alphabet, stream(self.seed, "verify shorter"), SHORT, lengths))
            smallest = min(self.differing, key=lambda outcome: outcome.example.length)
            self.differing[:0] = [
                one for one in self._compare([replace(smallest.example, position_offset=0)]) if not one.matches
            ]
        differences = [first_difference(outcome, self.alphabet.tokens) for outcome in self.differing]
        best = min(differences, key=lambda difference: len(difference["input_ids"]), default=None)
        return best and {label: value for label, value in best.items() if value is not None}
