"""The emitted file, run in another process, against the untouched model."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from w2c.decompile.circuit.evidence import observe
from w2c.decompile.circuit.predictions import Prediction, decide, model_predictions, supervised_logits
from w2c.decompile.model.batching import groups
from w2c.sandbox import Limits, Program, Sandbox
from w2c.tasks.tokens.base import Decision, Example


def sandbox() -> Sandbox:
    """A process that may import what a decompiled program needs, and no more."""
    return Sandbox(imports=("numpy", "w2c.drasp"), limits=Limits(seconds=120, memory_mb=4096))


@dataclass(frozen=True)
class Outcome:
    """What the model and the program predict at each supervised position of an example."""

    example: Example
    model: list[Prediction]
    program: list[Prediction] | None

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
        for example, wanted, result in zip(group, model_predictions(batch), results, strict=True):
            predicted = decide(supervised_logits(result, example, batch.logits.shape[1]), rule) if program else None
            yield Outcome(example, wanted, predicted)


def shares(outcomes: Sequence[Outcome], rule: Decision) -> dict[str, Any]:
    """Match and both accuracies, each as a share of whole sequences."""

    def share(verdict: Callable[[Outcome], bool | None]) -> float | None:
        known = [result for outcome in outcomes if (result := verdict(outcome)) is not None]
        return sum(known) / len(known) if known else None

    return {
        "sequences": len(outcomes),
        "match": share(lambda outcome: None if outcome.program is None else outcome.matches),
        "program_accuracy": share(lambda outcome: outcome.is_right(outcome.program, rule)),
        "model_accuracy": share(lambda outcome: outcome.is_right(outcome.model, rule)),
    }


def first_difference(outcome: Outcome, tokens: Sequence[str]) -> dict[str, Any]:
    """The input up to the first position at which the two differ, and what each predicts there."""
    example, predicted = outcome.example, outcome.program or []
    index = next(index for index, (ours, its) in enumerate(zip(predicted, outcome.model, strict=True)) if ours != its)
    position = int(np.flatnonzero(example.supervised)[index])

    def text(ids: Sequence[int] | int) -> str:
        return " ".join(tokens[one] for one in ([ids] if isinstance(ids, int) else ids)) or "nothing"

    target = None if example.target is None else example.target[position]
    return {
        "input": text(example.input_ids[: position + 1]),
        "input_ids": list(example.input_ids[: position + 1]),
        "position_offset": example.position_offset,
        "model": text(outcome.model[index]),
        "program": text(predicted[index]),
        "task": None if target is None else text(target),
    }
