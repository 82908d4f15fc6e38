"""Turns logits into predictions, in the same way for a model and for a program."""

from itertools import compress

import numpy as np

from w2c.decompile.circuit.evidence import ObservedBatch
from w2c.sandbox import ProgramError
from w2c.tasks.tokens.base import Decision, Example, RealOutput

Prediction = tuple[int | RealOutput, ...]  # One id, any number of them under the multi-label rule, or the real outputs.


def decide(logits: np.ndarray, rule: Decision) -> list[Prediction]:
    """Return the predictions for `logits` (positions, outputs). Ties go to the lowest id, and a logit of 0 is a no."""
    if rule == "argmax":
        return [(index,) for index in logits.argmax(-1).tolist()]
    if rule == "real":
        return [tuple(map(RealOutput, row)) for row in logits.tolist()]
    indices = range(logits.shape[1])
    return [tuple(compress(indices, row)) for row in (logits > 0).tolist()]


def supervised_logits(result: object, example: Example, vocabulary: int) -> np.ndarray:
    """Return the supervised rows of a program's result, whose shape is checked since users may edit programs."""
    wanted = (len(example.input_ids), vocabulary)
    try:
        logits = np.asarray(result, dtype=float)
    except (TypeError, ValueError):
        raise ProgramError("returns something that is not an array of numbers") from None
    if logits.shape != wanted:
        raise ProgramError(f"returns logits of the shape {logits.shape}, where {wanted} is needed")
    return logits[np.array(example.supervised)]


def model_predictions(batch: ObservedBatch) -> list[list[Prediction]]:
    """Return the model's predictions at the supervised positions of each sequence in the batch."""
    return [decide(logits.numpy(), batch.rule) for logits in batch.logits.cpu().split(batch.scored.sum(1).tolist())]
