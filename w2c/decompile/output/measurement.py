"""The emitted file, run in another process, against the untouched model."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from w2c.decompile.circuit.evidence import ObservedBatch, observe
from w2c.decompile.circuit.predictions import Prediction, decide, model_predictions, supervised_logits
from w2c.decompile.model.batching import groups
from w2c.sandbox import Limits, Program, Sandbox
from w2c.tasks.tokens.base import Decision, Example

NEAR_TIE = 1e-3  # Between logits: well above what single precision loses in a small model.


def sandbox() -> Sandbox:
    """A process that may import what a decompiled program needs, and no more."""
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

    def is_right(self, predictions: list[Prediction] | None, rule: Decision) -> bool | None:
        """Whether the predictions are the task's; None if there are no predictions or no targets."""
        if self.example.target is None or predictions is None:
            return None
        targets = [target for target, flag in zip(self.example.target, self.example.supervised, strict=True) if flag]
        wanted = [set(target) if isinstance(target, tuple) else {target} for target in targets]
        pairs = zip(map(set, predictions), wanted, strict=True)
        return all(given <= allowed if rule == "argmax" else given == allowed for given, allowed in pairs)

    @property
    def checksum(self) -> int:
        """Of the program's predictions, so that `verify` can tell whether an edit changed any."""
        return zlib.crc32(repr(self.program).encode()) % 2**16


def compare(program: Program | None, model: Any, examples: Sequence[Example], rule: Decision) -> Iterator[Outcome]:
    """An outcome for each example, shortest first."""
    for group in groups(examples):
        (batch,) = observe(model, group, rule)
        results = program.map("run", [example.key for example in group]) if program else [None] * len(group)
        rows = zip(group, model_predictions(batch), results, _near_ties(batch), strict=True)
        for example, wanted, result, near_tie in rows:
            predicted = decide(supervised_logits(result, example, batch.logits.shape[1]), rule) if program else None
            yield Outcome(example, wanted, predicted, near_tie)


def _near_ties(batch: ObservedBatch) -> list[bool]:
    logits = batch.logits
    if batch.rule == "argmax":
        close = (logits > logits.amax(-1, keepdim=True) - NEAR_TIE).sum(-1) > 1
    else:
        close = (logits.abs() < NEAR_TIE).any(-1)
    return [bool(flags.any()) for flags in close.split(batch.scored.sum(1).tolist())]
