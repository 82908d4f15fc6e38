"""The prompts, which show the language model a head's strongest token pairs, and then its program's failures."""

import math
from collections.abc import Sequence
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from w2c.heads.llm.providers import CHARACTERS_PER_TOKEN

TOP_SHARE = 0.025  # A prompt shows this share of the attention weights, the largest ones.

_TASK = """\
Write a Python function that predicts the attention of one head of a transformer from the tokens alone.

def attend(tokens: list[str]) -> np.ndarray

- `tokens` holds n strings. A token that starts a word begins with a space.
- Return an n x n array in which entry [i, j] is how much token i attends to token j. Each row sums to 1.
- {direction}
- It must work for every n from 1 up. You may import {libraries} and nothing else.
"""
_CAUSAL = "Row i may depend on tokens 0 to i only, and puts no weight on j > i. Never parse the whole text at once."
_BIDIRECTIONAL = "A token may attend to earlier and to later tokens."
_ANSWER = "Find the general rule. Answer with the complete code, imports included, in one ```python block."


class AttendedText(NamedTuple):
    """One text, and the head's attention on it."""

    tokens: Sequence[str]
    actual: np.ndarray


def first_prompt(cases: Sequence[AttendedText], causal: bool, prompt_tokens: int) -> str:
    """Return the prompt for a candidate. It lists the largest 2.5% of the attention weights of as many texts as fit."""
    parts = [_task(causal), "The strongest attention, as query[i] -> key[j] weight:"]
    room = prompt_tokens * CHARACTERS_PER_TOKEN - len(parts[0]) - len(_ANSWER)
    for index, case in enumerate(cases):
        pairs = strongest_pairs(case.tokens, case.actual, causal)
        block = "\n".join([f"Text: {''.join(case.tokens)!r}", *pairs])
        if len(block) > room:
            if index == 0:
                parts.append(_clipped(block, room))
            break
        parts.append(block)
        room -= len(block)
    return "\n\n".join([*parts, _ANSWER])


def refinement_prompt(
    code: str,
    cases: Sequence[AttendedText],
    predicted: Sequence[np.ndarray],
    distances: Sequence[float],
    causal: bool,
    size: int,
) -> str:
    """Return a prompt of about `size` tokens that shows `code` with its best and worst text, and asks for better."""
    parts = [_task(causal), f"This version has a mean Jensen-Shannon distance of {np.mean(distances):.3f}; 0 is best."]
    parts.append(f"```python\n{code}```")
    room = (size * CHARACTERS_PER_TOKEN - sum(map(len, parts))) / 6
    for label, index in (("best", int(np.argmin(distances))), ("worst", int(np.argmax(distances)))):
        tokens, actual = cases[index]
        parts.append(f"Its {label} text (distance {distances[index]:.3f}): {''.join(tokens)!r}")
        for source, matrix in (("head", actual), ("function", predicted[index])):
            pairs = _clipped("\n".join(strongest_pairs(tokens, matrix, causal)), room)
            parts.append(f"The {source}'s strongest attention there:\n{pairs}")
    return "\n\n".join([*parts, f"Improve it. {_ANSWER}"])


def repair_prompt(first: str, problem: str) -> str:
    """Return the first prompt again, with the reason why the last answer was rejected."""
    return f"{first}\n\nAn earlier answer was rejected because it {problem}. Avoid that."


def strongest_pairs(tokens: Sequence[str], matrix: np.ndarray, causal: bool) -> list[str]:
    """Return a line for each of the largest weights of `matrix`, largest first."""
    queries, keys = np.nonzero(np.tri(len(tokens)) if causal else np.ones_like(matrix))
    weights = np.where(causal & (queries == 0), 0, matrix[queries, keys])  # A causal first row is always 1.
    top = np.argsort(-weights, kind="stable")[: math.ceil(TOP_SHARE * matrix.size)]
    pairs = zip(queries[top], keys[top], strict=True)
    return [f"{tokens[i]!r}[{i}] -> {tokens[j]!r}[{j}] {matrix[i, j]:.2f}" for i, j in pairs]


def _task(causal: bool) -> str:
    libraries = ["numpy", "math", "re", "collections", "itertools"]
    if find_spec("nltk"):
        libraries.append("nltk")
    if find_spec("spacy") and find_spec("en_core_web_sm"):
        libraries.append("spacy (with en_core_web_sm)")
    return _TASK.format(direction=_CAUSAL if causal else _BIDIRECTIONAL, libraries=", ".join(libraries))


def _clipped(lines: str, room: float) -> str:
    """Return as many whole lines as fit into `room` characters, but at least a few."""
    most = max(int(room), 200)
    return lines if len(lines) <= most else lines[:most].rsplit("\n", 1)[0]
