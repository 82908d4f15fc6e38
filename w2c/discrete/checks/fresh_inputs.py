"""Tests a stored program on fresh sequences or on a new table, and shrinks the first disagreement that it finds."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from w2c.check.domains import Case, Domain
from w2c.check.result import Check
from w2c.check.sampling import mean_check
from w2c.check.search import search
from w2c.check.shrinking import shrink, simpler_steps
from w2c.discrete.evaluate.every_row import wrong_rows
from w2c.discrete.evaluate.execute import run_as_judged
from w2c.discrete.evaluate.held_out import counterexample
from w2c.discrete.evaluate.scores import Comparison, labels, network_outputs, score, wrong_steps
from w2c.discrete.metrics import CallingConvention, Score, ScoresAtLength, WrongStep
from w2c.discrete.network.graph import HardNetwork
from w2c.discrete.proof.inputs import CoveredInputs
from w2c.discrete.proof.replay import SEARCHED_STEPS
from w2c.runs.settings import build
from w2c.sandbox import LoadedProgram
from w2c.tasks.numeric.data import Sequences
from w2c.tasks.numeric.generated import OWN_RULES, RuleTask

FRESH_STEPS = 40_000  # This many steps are drawn at each length, so that an error in one of 10,000 is likely to show.
MOST_EXHAUSTIVE = 20_000  # All sequences of a length are tried if there are no more than this.
BLOCK = 20  # At least this many steps of a long series count as one observation.
MOST_GROWTH = 9  # A squared error that has grown by more than this factor fails, whatever the t-test says.


class FreshSequences:
    """Draws sequences from a run's rule. A user's rule is never imported, so its inputs are resampled unlabelled."""

    def __init__(self, config: dict[str, Any], train: Sequences) -> None:
        task = config["task"]
        own = str(task.get("rule")).startswith(OWN_RULES) and (task.get("sampler") or OWN_RULES).startswith(OWN_RULES)
        self.task: RuleTask | None = build(task, "task", stored=True) if own else None
        self.steps = train.inputs[np.arange(train.inputs.shape[1]) < train.lengths[:, None]]
        self.outputs = train.outputs.shape[-1]

    def labelled(self, inputs: np.ndarray) -> Sequences:
        """Return `inputs` [sequence, step, input] with the rule's outputs, or with zeros if there is no rule."""
        unknown = np.zeros((*inputs.shape[:2], self.outputs))
        return Sequences.whole(inputs, self.task.apply_rule(inputs) if self.task else unknown)

    def draw(self, rng: np.random.Generator, length: int) -> Sequences:
        count = max(FRESH_STEPS // length, 2)
        drawn = self.task.draw_inputs(rng, count, length) if self.task else rng.choice(self.steps, (count, length))
        return self.labelled(drawn)

    def every_sequence(self, longest: int) -> Sequences | None:
        """Return all sequences of the greatest length at which there are few enough, if the inputs are integers."""
        if np.any(self.steps % 1):
            return None
        ranges = [range(int(column.min()), int(column.max()) + 1) for column in self.steps.T]
        levels = float(np.prod([float(len(values)) for values in ranges]))
        length = min(int(np.log(MOST_EXHAUSTIVE) / np.log(max(levels, 2))), longest)
        return self.labelled(np.array(list(product(product(*ranges), repeat=length)), float)) if length >= 2 else None


class FreshTest:
    """Compares a stored program with its network and its task, and remembers the first disagreement with each."""

    def __init__(
        self,
        program: LoadedProgram,
        calling: CallingConvention,
        network: HardNetwork,
        source: FreshSequences | None,
        by: Comparison,
    ) -> None:
        self.program, self.calling, self.network, self.source = program, calling, network, source
        self.by = by
        self._found: dict[str, WrongStep] = {}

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
        self, name: str, data: Sequences, claim: ScoresAtLength | None, *, drawn: bool = True, every_row: bool = False
    ) -> Iterator[Check]:
        """Check the run's claim on new data. Exactness allows no miss, and other metrics hold within sampling error.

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
        """Check that the agreement or the error on new inputs is the `stated` one, but for sampling error."""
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
        self, source: FreshSequences, claims: Sequence[ScoresAtLength], rng: np.random.Generator
    ) -> Iterator[Check]:
        """Test fresh sequences at the run's lengths and at twice the longer, and all short ones where there are few."""
        for claim in claims:
            yield from self.fresh(f"fresh, length {claim.length}", source.draw(rng, claim.length), claim)
        if len(claims) > 1:
            longer = 2 * claims[-1].length
            yield from self.fresh(f"fresh, length {longer}", source.draw(rng, longer), None)
        if every := source.every_sequence(claims[0].length):
            name = f"all {len(every):,} sequences of length {every.inputs.shape[1]}"
            yield from self.fresh(name, every, claims[0], drawn=False)

    def searched(self, inputs: CoveredInputs, longest: int, rng: np.random.Generator) -> Iterator[Check]:
        """Search for an input on which the program leaves its rule. The run claims nothing about such odd inputs."""
        if (source := self.source) is None or source.task is None or source.task.sampler or "task" in self._found:
            return

        def margins(cases: Sequence[Case]) -> list[float]:
            lengths = np.array([len(case.steps) for case in cases])
            padded = [case.steps + case.steps[-1:] * (lengths.max() - len(case.steps)) for case in cases]
            data = replace(source.labelled(np.array(padded, dtype=float)), lengths=lengths)
            wrong = wrong_steps(run_as_judged(self.program, self.calling, data), labels(data), self.by)
            return [-1.0 if own.any() else 1.0 for own in wrong]

        if all(self.network.whole):
            found = search(
                Domain(inputs.symbols(rng), range(1, longest + 1)), margins, rng, budget=SEARCHED_STEPS, keep=1
            )
            for case in found.failures:
                self.compare(source.labelled(np.array([case.steps], dtype=float)))
            outcome = "one is wrong" if found.failures else "none is wrong"
            yield Check("against the task, searched", None, f"of {found.tried:,} short or skewed inputs, {outcome}")

    def example(self, names: tuple[str, ...]) -> dict[str, object] | None:
        """Return the first disagreement that was seen, shrunk as far as it goes, with its parts by label."""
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

    def _smallest(self, source: FreshSequences, steps: list[tuple[float, ...]], against: str) -> WrongStep | None:
        def differ(trial: list[tuple[float, ...]]) -> WrongStep | None:
            data = source.labelled(np.array([trial], dtype=float))
            given, references = self.compare(data)
            return counterexample(data, given, references[against], self.by, self.calling.words)

        return differ(shrink(steps, lambda trial: differ(trial) is not None, simpler_steps(source.steps)))
