"""The inputs on which a compiled model is compared with its program: a task's, a file's, or any tokens."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
from numpy.random import Generator

from w2c.check.domains import Case, RowsDomain, Steps, TaskDomain, TokenDomain
from w2c.compile.record import TEST, ProgramShape
from w2c.runs.seeds import stream
from w2c.runs.settings import build
from w2c.runs.store import is_finished, load_run
from w2c.tasks.tokens.base import Alphabet, Decision, Example, SplitSizes, TokenTask
from w2c.tasks.tokens.generated import BuiltinTask
from w2c.tasks.tokens.sequences import SequencesTask

VALIDATION = 48  # The search for counterexamples starts from so many typical inputs.
LONGEST = 256  # The most tokens in a random input of no task. Offsets reach the later positions.
LONGEST_RUNS = 8  # This many tokens are also tried by themselves, repeated over all positions.


@dataclass(frozen=True)
class CompileInputs:
    """The test inputs, others from which a search may start, and the domain in which it searches."""

    description: str  # It completes "on fresh ...".
    rule: Decision
    alphabet: Alphabet
    domain: TokenDomain
    test: list[Example]
    validation: list[Example]


class AnyTokens(TokenDomain):
    """Every sequence of a program's tokens. If its file names a BOS, that starts each, and stands nowhere else."""

    description = "sequences of any tokens"

    def __init__(self, shape: ProgramShape) -> None:
        has_bos = shape.bos is not None and min(shape.vocabulary, shape.positions) > 1
        self._start = (shape.bos or 0,) if has_bos else ()
        self._shape = shape
        symbols = [token for token in range(shape.vocabulary) if token not in self._start]
        super().__init__(symbols, range(1, min(shape.positions, LONGEST) - len(self._start) + 1))

    def laid_out(self, steps: Steps) -> Example | None:
        ids = (*self._start, *steps)
        supervised = tuple(token != self._shape.padding for token in ids)
        return Example(ids, 0, supervised, len(steps)) if any(supervised) else None

    def case(self, example: Example) -> Case:
        return Case(example.input_ids[len(self._start) :], example.position_offset)

    def offsets(self, steps: Steps) -> range:
        return range(self._shape.positions - len(self._start) - len(steps) + 1)

    def every(self, size: int) -> Iterator[Steps]:
        return filter(self.laid_out, product(self.symbols, repeat=size))

    def longest_runs(self) -> list[Example]:
        """Return inputs that repeat one token over all positions, where shares and counts are at their extremes."""
        length, step = self._shape.positions - len(self._start), math.ceil(len(self.symbols) / LONGEST_RUNS)
        runs = (self.laid_out((token,) * length) for token in self.symbols[::step])
        return list(filter(None, runs))

    def sample(self, rng: Generator, count: int) -> list[Example]:
        """Draw inputs of all lengths. Half have some tokens far more often than others, and half start at 0."""
        examples = []
        for _ in range(count):
            shares = rng.dirichlet(np.full(len(self.symbols), 0.5)) if rng.random() < 0.5 else None
            steps = tuple(rng.choice(np.array(self.symbols), rng.choice(self.lengths), p=shares).tolist())
            if self.laid_out(steps):
                examples.append(self.example(Case(steps, int(rng.choice(self.offsets(steps)) * rng.integers(2)))))
        return examples


def builtin_task(config: object) -> BuiltinTask | None:
    """Rebuild a stored task if it is one of w2c's own. No other is built, since a config may be a stranger's."""
    is_builtin = isinstance(config, dict) and config.get("_target_") == f"{BuiltinTask.__module__}.BuiltinTask"
    return build(config, "task", stored=True) if is_builtin else None


def task_of_run(folder: Path) -> TokenTask | None:
    """Return the task of the run in which a program lies, or its test sequences. None means that there is neither."""
    if not is_finished(folder) or not (folder / TEST).is_file() or not (run := load_run(folder)).config.get("task"):
        return None
    alphabet = run.metrics.get("alphabet", {})
    names = {
        "vocab": alphabet.get("tokens"),
        "special": alphabet.get("special"),
        "decision": run.metrics.get("decision"),
    }
    stored = {"_target_": f"{SequencesTask.__module__}.SequencesTask", "path": str(folder / TEST), **names}
    return builtin_task(run.config["task"]) or build(stored, "task")


def domain_of(task: object, shape: ProgramShape, alphabet: Alphabet, rows: Sequence[Example]) -> TokenDomain:
    """Return the inputs of a built-in task, those that look like `rows` for another task, or with no task all."""
    if task is None:
        return AnyTokens(shape)
    return TaskDomain(task, alphabet) if isinstance(task, BuiltinTask) else RowsDomain(rows, alphabet)


def draw_inputs(task: TokenTask | None, shape: ProgramShape, count: int, seed: int) -> CompileInputs:
    """Draw or read up to `count` test inputs, without labels. Refuses a task that does not fit the program."""
    markers = [index for index in (shape.bos, shape.eos, shape.padding) if index is not None]
    outputs = None if shape.outputs == shape.vocabulary else shape.outputs
    if task is None:
        domain = AnyTokens(shape)
        alphabet = Alphabet(tuple(map(str, range(shape.vocabulary))), tuple(markers), shape.positions, outputs)
        test, others = (
            domain.sample(stream(seed, "compile test"), count),
            domain.sample(stream(seed, "starts"), VALIDATION),
        )
        return CompileInputs(domain.description, "argmax", alphabet, domain, test, others)
    alphabet = replace(task.alphabet(shape.vocabulary, shape.positions, markers), outputs=outputs)
    # A seed of its own keeps these apart from the sequences on which a decompiled program was fitted.
    own_seed = int(stream(seed, "compile test").integers(2**62))
    splits = task.splits(
        alphabet, SplitSizes(count if isinstance(task, SequencesTask) else 1, VALIDATION, count), own_seed
    )
    test, others = (
        [example.unlabelled() for example in part] for part in ([*splits.test, *splits.fit][:count], splits.validation)
    )
    alphabet = task.with_markers(alphabet, test)
    return CompileInputs(
        f"inputs of the task {task.name}", task.rule, alphabet, domain_of(task, shape, alphabet, test), test, others
    )
