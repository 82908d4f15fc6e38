"""The model's logits, the margin and the budget for a search for inputs where a program differs. It reads no label."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from w2c.check.search import agreement_margin, leads
from w2c.models.small.batching import encode, padded
from w2c.models.small.network import Network
from w2c.tasks.tokens.base import Decision, Example

NEAR_TIE = 1e-3  # This gap between logits is well above what single precision loses in a small model.
BATCH_TOKENS = 2048  # A batch for the model holds about this many tokens.

# Costs are in multiplications. Handling a token, or an input, takes as long as this many, whatever the model.
TOKEN_WORK, INPUT_WORK = 80_000, 1_500_000
SEARCH_WORK, PROOF_WORK = 1.2e11, 8e10  # Each takes a few seconds.
TESTS_WORTH = 5  # A search costs at most this many times what the sequences that it starts from do.
BOTH_SHARE = 0.3  # Running the program too is slower, and its differences from the model are easier to find.


class Effort(NamedTuple):
    """The arguments of `w2c.check.search.search` that suit the size of a model, in tokens."""

    budget: int
    overhead: int
    exhaust: int

    @classmethod
    def of(cls, model: Network, examples: Sequence[Example]) -> Self:
        work = TOKEN_WORK + sum(weight.numel() for weight in model.weights.values())
        overhead = 1 + INPUT_WORK // work
        given = sum(len(example.input_ids) + overhead for example in examples)
        return cls(int(min(SEARCH_WORK / work, TESTS_WORTH * given)), overhead, int(PROOF_WORK / work))

    @property
    def for_model(self) -> dict[str, int]:
        """The arguments for a search that runs only the model."""
        return {"budget": self.budget, "overhead": self.overhead}

    @property
    def for_both(self) -> dict[str, int]:
        """The arguments for a search that runs the program too, which gets a smaller budget."""
        return {"budget": int(BOTH_SHARE * self.budget), "overhead": self.overhead}


def model_logits(model: Network, examples: Sequence[Example]) -> Iterator[tuple[list[int], list[np.ndarray]]]:
    """Yield batches of the examples' indices, with the model's logits at the supervised positions of each."""
    order = sorted(range(len(examples)), key=lambda index: -len(examples[index].input_ids))
    while order:
        count = max(1, BATCH_TOKENS // len(examples[order[0]].input_ids))
        indices, order = order[:count], order[count:]
        places = [[at for at, flag in enumerate(examples[index].supervised) if flag] for index in indices]
        tokens = encode([examples[index] for index in indices], model.device)
        logits = model.logits(tokens, padded(places, model.device)[0]).cpu().numpy()
        yield indices, [rows[: len(read)] for rows, read in zip(logits, places, strict=True)]


def sure_margin(model: np.ndarray, program: np.ndarray, rule: Decision) -> float | None:
    """Return the margin of agreement of two sets of logits, or None if they differ only where the model's tie."""
    if (margin := agreement_margin(model, program, rule)) >= 0:
        return margin
    sure = leads(model, rule) >= NEAR_TIE
    return margin if agreement_margin(model[sure], program[sure], rule) < 0 else None
