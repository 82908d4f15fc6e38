"""The inputs of a random program. Its last token id is BOS, which starts each input, and the others are letters."""

import numpy as np
from numpy.random import Generator

POSITIONS = 32
TASK_LENGTHS = range(4, 25)
# A position is scored where the program's best logit leads by this much. Its readouts have weights of 10 or more, so
# this leaves out only ties, which the noise of a rotated model decides.
CLEAR_LEAD = 0.1


def task_input(rng: Generator, letters: int) -> list[int]:
    """Return an input of the task: uniform letters, on the first three quarters of the positions."""
    return [letters, *rng.integers(letters, size=int(rng.choice(TASK_LENGTHS)) - 1).tolist()]


def unusual_input(rng: Generator, letters: int) -> list[int]:
    """Return an input from outside the task's distribution: a longer one, or one of skewed, sorted or held letters."""
    kind = rng.choice(["longer", "skewed", "sorted", "held"])
    size = int(rng.integers(TASK_LENGTHS.stop if kind == "longer" else TASK_LENGTHS.start, POSITIONS + 1)) - 1
    word = rng.choice(letters, size, p=rng.dirichlet(np.full(letters, 0.3)) if kind == "skewed" else None)
    if kind == "sorted":
        word = np.sort(word)[:: rng.choice([1, -1])]
    if kind == "held":
        word = np.repeat(word, rng.integers(1, 6, size))[:size]
    return [letters, *word.tolist()]


def scored(logits: np.ndarray) -> np.ndarray:
    """Return whether each position counts: it follows BOS, and has a clear prediction."""
    second, best = np.sort(logits, -1)[:, -2:].T
    return (best - second >= CLEAR_LEAD) & (np.arange(len(logits)) > 0)


def predicts_alike(wanted: np.ndarray, given: np.ndarray) -> bool:
    """Return whether the logits `given` make the predictions of `wanted` at each of its scored positions."""
    return bool((wanted.argmax(-1) == given.argmax(-1))[scored(wanted)].all())
