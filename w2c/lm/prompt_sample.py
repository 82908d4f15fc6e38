"""Prompts as the documents of the head commands."""

from collections.abc import Collection
from dataclasses import dataclass

from w2c.lm.model import LanguageModel
from w2c.lm.pairs import PromptPair
from w2c.lm.prompts import encode_prompts, text_of
from w2c.runs.seeds import stream
from w2c.tasks.prompts.base import PromptTask
from w2c.tasks.text import fingerprint


@dataclass(frozen=True)
class PromptSample:
    """The usable prompts of a task, by the fingerprint of their text, in a random order; and notes for the user."""

    pairs: dict[str, PromptPair]
    notes: list[str]

    def unseen(self, used: Collection[str]) -> list[PromptPair]:
        """The prompts whose fingerprints are not in `used`."""
        seen = set(used)
        return [pair for key, pair in self.pairs.items() if key not in seen]


def sample_prompts(task: PromptTask, model: LanguageModel, seed: int) -> PromptSample:
    """Read and shuffle the prompts of `task`."""
    encoded = encode_prompts(task, model, seed)
    shuffled = [encoded.pairs[index] for index in stream(seed, "prompt order").permutation(len(encoded.pairs))]
    return PromptSample({fingerprint(text_of(model, pair.ids)): pair for pair in shuffled}, encoded.notes)
