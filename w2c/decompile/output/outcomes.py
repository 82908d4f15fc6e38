"""Runs the emitted file, in another process, and the untouched model on the same sequences."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from w2c.decompile.circuit.evidence import observe
from w2c.decompile.circuit.predictions import Prediction, decide, model_predictions, supervised_logits
from w2c.decompile.output.disagreement import NEAR_TIE
from w2c.models.small.batching import groups
from w2c.models.small.network import Network
from w2c.sandbox import Limits, LoadedProgram, Sandbox
from w2c.tasks.tokens.base import Decision, Example


def sandbox() -> Sandbox:
    """Return a process that may import what a decompiled program needs, and no more."""
    return Sandbox(imports=("numpy", "w2c.drasp"), limits=Limits(seconds=120, memory_mb=4096))


@dataclass(frozen=True)
class Outcome:
    """What the model and the program predict at each supervised position of an example."""

    example: Example
    model: list[Prediction]
    program: list[Prediction] | None
    near_tie: bool  # Whether another machine's rounding could change one of the model's predictions.

    @property
    def matches(self) -> bool:
        return self.program == self.model

    @property
    def differs(self) -> bool:
        """Whether there is a program, and it predicts otherwise than the model somewhere."""
        return self.program is not None and not self.matches

    @property
    def positions(self) -> list[int]:
        return [position for position, flag in enumerate(self.example.supervised) if flag]

    def first_difference(self) -> tuple[int, Prediction, Prediction]:
        """Return the first position at which the two differ, with the model's and the program's prediction there."""
        return next(row for row in zip(self.positions, self.model, self.program or (), strict=True) if row[1] != row[2])

    def first_mistake(self, rule: Decision) -> int:
        """Return the first position at which the model's prediction is not the task's."""
        rows = zip(self.positions, self.model, self.targets, strict=True)
        return next(position for position, prediction, allowed in rows if not is_allowed(prediction, allowed, rule))

    def up_to_first_difference(self) -> Example:
        """Return the example without its tokens after the first difference, which a causal model does not see."""
        whole, end = self.example, self.first_difference()[0] + 1
        target = whole.target and whole.target[:end]
        return replace(whole, input_ids=whole.input_ids[:end], supervised=whole.supervised[:end], target=target)

    @property
    def targets(self) -> list[frozenset[float]]:
        """The ids that the task allows at each supervised position, or its real value; none if it has no targets."""
        given = zip(self.example.target or (), self.example.supervised, strict=False)
        return [frozenset(one if isinstance(one, tuple) else (one,)) for one, flag in given if flag and one is not None]

    def is_right(self, predictions: list[Prediction] | None, rule: Decision) -> bool | None:
        """Return whether the predictions are the task's; None if there are no predictions or no targets."""
        if self.example.target is None or predictions is None:
            return None
        return all(is_allowed(*pair, rule) for pair in zip(predictions, self.targets, strict=True))

    @property
    def checksum(self) -> int:
        """A 16-bit checksum of the program's predictions, which `verify` uses to detect edits."""
        return zlib.crc32(repr(self.program).encode()) % 2**16


def is_allowed(prediction: Prediction, allowed: frozenset[float], rule: Decision) -> bool:
    """Return whether a prediction is one of the allowed ids, all of them if multi-label, or near a real target."""
    if rule == "real":
        return prediction == tuple(allowed)
    return allowed.issuperset(prediction) if rule == "argmax" else allowed == set(prediction)


def predict(
    program: LoadedProgram | None, model: Network, examples: Sequence[Example], rule: Decision
) -> Iterator[Outcome]:
    """Yield an outcome for each example, shortest first."""
    for group in groups(examples):
        (batch,) = observe(model, group, rule)
        results = program.map("run", [example.key for example in group]) if program else [None] * len(group)
        ties = [bool(flags.any()) for flags in near_ties(batch.logits, rule).split(batch.scored.sum(1).tolist())]
        rows = zip(group, model_predictions(batch), results, ties, strict=True)
        for example, wanted, result, near_tie in rows:
            predicted = decide(supervised_logits(result, example, batch.logits.shape[1]), rule) if program else None
            yield Outcome(example, wanted, predicted, near_tie)


def near_ties(logits: Tensor, rule: Decision) -> Tensor:
    """Return, for each position, whether another machine's rounding could change the prediction."""
    if rule == "argmax":
        return (logits > logits.amax(-1, keepdim=True) - NEAR_TIE).sum(-1) > 1
    return (logits.abs() < NEAR_TIE).any(-1) & (rule == "multilabel")
