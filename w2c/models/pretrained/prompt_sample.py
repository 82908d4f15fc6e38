"""Turns prompts into the documents that `synth-heads` and `replace-eval` read."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.pairs import PromptPair
from w2c.models.pretrained.prompts import encode_prompts, text_of
from w2c.runs.errors import UserError
from w2c.runs.seeds import stream
from w2c.tasks.prompts.base import PromptTask
from w2c.tasks.text import fingerprint


@dataclass(frozen=True)
class PromptSample:
    """A task's usable prompts in a random order, keyed by their text's fingerprint, with notes for the user."""

    pairs: dict[str, PromptPair]
    notes: list[str]

    def unseen(self, used: Collection[str]) -> list[PromptPair]:
        """Return the prompts whose fingerprints are not in `used`."""
        seen = set(used)
        return [pair for key, pair in self.pairs.items() if key not in seen]


def sample_prompts(task: PromptTask, model: LanguageModel, seed: int) -> PromptSample:
    """Read and shuffle the prompts of `task`. Pairs that share a text are one document, which no split can divide."""
    encoded = encode_prompts(task, model, seed)
    by_text = defaultdict(list)
    for pair in encoded.pairs:
        by_text[pair.ids].append(pair)
    documents, notes = list(map(_as_one, by_text.values())), list(encoded.notes)
    if len(documents) < len(encoded.pairs):
        notes.append(
            f"The {len(encoded.pairs)} pairs have {len(documents)} different prompts. Each is one document, with the "
            "answers and wrong answers of all its pairs."
        )
    shuffled = [documents[index] for index in stream(seed, "prompt order").permutation(len(documents))]
    return PromptSample({fingerprint(text_of(model, pair.ids)): pair for pair in shuffled}, notes)


def _as_one(pairs: Sequence[PromptPair]) -> PromptPair:
    """Return the first of the pairs of one text, with the answers and rivals of them all."""
    answers = dict.fromkeys(token for pair in pairs for token in pair.answers)
    rivals = dict.fromkeys(token for pair in pairs for token in pair.rivals if token not in answers)
    if not rivals:
        raise UserError(
            f"{pairs[0].place}: each wrong answer to this prompt is the right one in another row. Keep one of those "
            "rows, or add task.first_pair_only=true."
        )
    return replace(pairs[0], answers=tuple(answers), rivals=tuple(rivals))
