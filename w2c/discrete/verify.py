"""`verify` for a `train-discrete` run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from w2c.check.result import Check, Verification
from w2c.check.sampling import mean_check
from w2c.check.shrinking import shrink, simpler_steps
from w2c.discrete.evaluate.every_row import wrong_rows
from w2c.discrete.evaluate.execute import run_as_judged
from w2c.discrete.evaluate.measure import LIMITS, counterexample
from w2c.discrete.evaluate.scores import Comparison, labels, network_outputs, score, wrong_steps
from w2c.discrete.figures import CallingConvention, Counterexample, HeldOutFigures, Score
from w2c.discrete.loading import for_training
from w2c.discrete.network.graph import Network
from w2c.discrete.network.trained import from_safetensors
from w2c.discrete.record import MODEL, PROGRAM, DiscreteRecord
from w2c.discrete.stored import read_data
from w2c.discrete.verify_edits import compare_edit, compare_from_states
from w2c.discrete.verify_interventions import interventions
from w2c.discrete.verify_metrics import Remeasuring
from w2c.runs.emitted import before_edits
from w2c.runs.errors import UserError
from w2c.runs.seeds import stream
from w2c.runs.settings import build
from w2c.runs.store import Run, damaged
from w2c.sandbox import Program, Sandbox
from w2c.tasks.numeric.data import Dataset, Sequences
from w2c.tasks.numeric.generated import OWN_RULES, RuleTask
from w2c.tasks.table.task import TableTask

FRESH_STEPS = 40_000  # At each length.
MOST_EXHAUSTIVE = 20_000  # Sequences.
BLOCK = 20  # Steps of a long series that count as one observation.
MOST_GROWTH = 9  # Of a squared error.


def verify(run: Run, *, data: Path | None, seed: int, device: str) -> Verification:
    """Measure the run's figures again, and try its program on fresh inputs, or on the table `data`."""
    record, member, stored = DiscreteRecord.of(run), from_safetensors(run.path / MODEL)[0], read_data(run.path)
    if record.program is not None and not (run.path / PROGRAM).is_file():
        raise damaged(run.path / PROGRAM, "it is not a file.")
    if data is not None and stored.generated:
        raise UserError(f"{run.path} was trained on a rule, not on a table, so it takes no data file.")
    rng = stream(seed, "verify a discrete run")
    source = _FreshSequences(run.config, stored.train) if stored.generated else None
    own_data = for_training(source.task.load(run.config["seed"])) if source and source.task else stored
    with Sandbox(limits=LIMITS) as sandbox:
        program = sandbox.load(run.path / PROGRAM) if (run.path / PROGRAM).is_file() else None
        checks = list(Remeasuring(run, record, member, own_data, sandbox).checks(program))
        if program is None or record.program is None:
            return Verification(tuple(checks))
        if not record.tests:
            return Verification((*checks, Check("tests", False, "the run has a program, but no figures for it")))
        trial = _Trial(program, record.program.calling, member.network, source, Comparison.of(member.network, stored))
        for part in own_data.test:
            trial.compare(part)
        if source:
            checks += trial.on_rule(source, record.tests, rng)
        if data is not None:
            every_row = record.table is not None and not record.table.wrong
            checks += trial.fresh(data.name, _table(run, stored, data), record.tests[0], every_row=every_row)
        example = trial.example(stored.input_names)
        if emitted := before_edits(run.path).get(PROGRAM):
            by_state = stored.flow or not stored.input_names
            compare = partial(compare_from_states, calling=record.program.calling) if by_state else compare_edit
            check, difference = compare(program, emitted, stored, member.network.whole, rng)
            checks.append(check)
            # Only a rule can label a shrunk input. Without one, the measured program is the best reference.
            example = (example or difference) if trial.has_rule else (difference or example)
        checks += interventions(program, member.network, record.program, stored.train, rng)
        return Verification(tuple(checks), example)


def _table(run: Run, stored: Dataset, path: Path) -> Sequences:
    """A new file, read as the run read its own. After a task of the user's, it needs only the columns' names."""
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


class _FreshSequences:
    """Fresh sequences. A run directory cannot make w2c import a user's rule: then inputs are resampled, unlabelled."""

    def __init__(self, config: dict[str, Any], train: Sequences) -> None:
        task = config["task"]
        own = str(task.get("rule")).startswith(OWN_RULES) and (task.get("sampler") or OWN_RULES).startswith(OWN_RULES)
        self.task: RuleTask | None = build(task, "task", stored=True) if own else None
        self.steps = train.inputs[np.arange(train.inputs.shape[1]) < train.lengths[:, None]]
        self.outputs = train.outputs.shape[-1]

    def labelled(self, inputs: np.ndarray) -> Sequences:
        unknown = np.zeros((*inputs.shape[:2], self.outputs))
        return Sequences.whole(inputs, self.task.apply_rule(inputs) if self.task else unknown)

    def draw(self, rng: np.random.Generator, length: int) -> Sequences:
        count = max(FRESH_STEPS // length, 2)
        drawn = self.task.draw_inputs(rng, count, length) if self.task else rng.choice(self.steps, (count, length))
        return self.labelled(drawn)

    def every_sequence(self, longest: int) -> Sequences | None:
        """All sequences of the greatest length at which there are few enough."""
        if np.any(self.steps % 1):
            return None
        ranges = [range(int(column.min()), int(column.max()) + 1) for column in self.steps.T]
        levels = float(np.prod([float(len(values)) for values in ranges]))
        length = min(int(np.log(MOST_EXHAUSTIVE) / np.log(max(levels, 2))), longest)
        return self.labelled(np.array(list(product(product(*ranges), repeat=length)), float)) if length >= 2 else None


class _Trial:
    """The stored program and network, and the first disagreement that the checks come upon."""

    def __init__(
        self,
        program: Program,
        calling: CallingConvention,
        network: Network,
        source: _FreshSequences | None,
        by: Comparison,
    ) -> None:
        self.program, self.calling, self.network, self.source = program, calling, network, source
        self.by = by
        self._found: dict[str, Counterexample] = {}

    @property
    def has_rule(self) -> bool:
        return self.source is not None and self.source.task is not None

    def compare(self, data: Sequences) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        given = run_as_judged(self.program, self.calling, data)
        references = {"network": network_outputs(self.network, data, given, self.by.flow)}
        if self.source is None or self.has_rule:
            references["task"] = labels(data)
        for against, expected in references.items():
            if against not in self._found and (
                found := counterexample(data, given, expected, self.by, self.calling.words)
            ):
                self._found[against] = found
        return given, references

    def fresh(
        self, name: str, data: Sequences, claim: HeldOutFigures | None, *, drawn: bool = True, every_row: bool = False
    ) -> Iterator[Check]:
        """A claim of exactness against the task allows no miss. Other figures must hold within sampling error.

        `drawn` is false for data that is no random sample. With `every_row`, each real output must be within tolerance.
        """
        given, references = self.compare(data)
        for against, expected in references.items():
            result, label = score(given, expected, self.by), f"against the {against}, {name}"
            detail = f"{result.agreement:.4%} of {result.steps:,} steps agree; error {result.error:.3g}"
            stated = None if claim is None else claim.task if against == "task" else claim.network
            if stated and stated.exact and (against == "task" or not all(self.network.whole)):
                rows = (side.reshape(-1, side.shape[-1]) for side in (given, expected))
                missed = every_row and against == "task" and wrong_rows(next(rows), next(rows), self.by).any()
                yield Check(label, result.exact and not missed, detail)
            elif not stated or not drawn or not np.isfinite([stated.error, result.error]).all():
                yield Check(label, None, detail)
            else:
                check = self._within_sampling_error(label, given, expected, stated)
                # A user's table may have less noise than the run's. A rule's sequences are all alike.
                better = self.source is None and result.error < stated.error and result.agreement >= stated.agreement
                yield replace(check, passed=True) if better else check

    def _within_sampling_error(self, label: str, given: np.ndarray, expected: np.ndarray, stated: Score) -> Check:
        judged = ~np.isnan(given + expected).any(axis=-1)
        if all(self.network.whole):
            label, stored, slack = f"agreement {label}", stated.agreement, 1e-3
            values = 1.0 - wrong_steps(given, expected, self.by)[judged]
        else:
            label, stored = f"squared error {label}", stated.error**2
            scaled = (self.by.misses(given[judged], expected[judged]) / self.by.scale(expected[judged])) ** 2
            values, slack = scaled[:, np.argmax(scaled.mean(axis=0))], 0.2 * stored
        # Neighbouring steps err together, so the unit is a sequence, or a block of a long one.
        blocks = np.array_split(values, max(len(given), len(values) // (5 * BLOCK), min(len(values) // BLOCK, 10)))
        means = [block.mean() for block in blocks if len(block)]
        check = mean_check(label, stored, max(stated.steps * len(means) // len(values), 1), means, slack=slack)
        # A few large errors widen the test's own margin, which must not excuse them.
        return (
            check if all(self.network.whole) or values.mean() <= MOST_GROWTH * stored else replace(check, passed=False)
        )

    def on_rule(
        self, source: _FreshSequences, claims: Sequence[HeldOutFigures], rng: np.random.Generator
    ) -> Iterator[Check]:
        """Fresh sequences at the run's lengths and at twice the longer, and all short ones where there are few."""
        for claim in claims:
            yield from self.fresh(f"fresh, length {claim.length}", source.draw(rng, claim.length), claim)
        if len(claims) > 1:
            longer = 2 * claims[-1].length
            yield from self.fresh(f"fresh, length {longer}", source.draw(rng, longer), None)
        if every := source.every_sequence(claims[0].length):
            name = f"all {len(every):,} sequences of length {every.inputs.shape[1]}"
            yield from self.fresh(name, every, claims[0], drawn=False)

    def example(self, names: tuple[str, ...]) -> dict[str, object] | None:
        """The first disagreement that was seen, made as small as can be, by label."""
        against = next((against for against in ("task", "network") if against in self._found), None)
        if against is None:
            return None
        found, shown = self._found[against], slice(None)
        if self.source is not None and len(found.inputs[0]) > found.step:
            found = (
                self._smallest(
                    self.source, [tuple(map(float, step)) for step in zip(*found.inputs, strict=True)], against
                )
                or found
            )
        elif self.calling.input_lag is not None:  # A table cannot label other inputs: show the rows that count.
            shown = slice(-self.calling.input_lag - 1, None)
        inputs = {f"input {name}": column[shown] for name, column in zip(names, found.inputs, strict=True)}
        return {**inputs, "step": found.step, "program": found.program, against: found.expected}

    def _smallest(self, source: _FreshSequences, steps: list[tuple[float, ...]], against: str) -> Counterexample | None:
        def differ(trial: list[tuple[float, ...]]) -> Counterexample | None:
            data = source.labelled(np.array([trial], dtype=float))
            given, references = self.compare(data)
            return counterexample(data, given, references[against], self.by, self.calling.words)

        return differ(shrink(steps, lambda trial: differ(trial) is not None, simpler_steps(source.steps)))
