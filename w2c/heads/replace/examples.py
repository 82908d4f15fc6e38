"""The documents of a `replace-eval` run as the model reads them, from a text or from prompts, and as they are kept."""

from dataclasses import dataclass

from w2c.heads.record import TextEntry
from w2c.heads.replace.documents import DocumentCounts, encode_documents
from w2c.heads.replace.library import Library
from w2c.heads.replace.losses import Example, PromptExample, make_example, prompt_example
from w2c.heads.replace.record import ReplaceDocuments, ScoredText
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.prompt_sample import sample_prompts
from w2c.tasks.prompts.base import PromptTask
from w2c.tasks.questions import Question
from w2c.tasks.text import TextTask


@dataclass(frozen=True)
class Examples:
    """The test and the calibration documents, where they came from, and what the user should know of them."""

    test: list[Example]
    calibration: list[Example]
    text: TextEntry
    notes: list[str]

    def as_stored(self, library: Library, questions: dict[str, list[Question]]) -> ReplaceDocuments:
        """Return the content of documents.json."""
        return ReplaceDocuments(
            used=library.made_from.used,
            used_tokens=library.made_from.used_tokens,
            scored=[example.ids for example in self.calibration],
            test=[ScoredText(**vars(example)) for example in self.test],
            calibration=[ScoredText(**vars(example)) for example in self.calibration],
            questions=questions,
        )


def draw_examples(
    model: LanguageModel, task: TextTask | PromptTask, counts: DocumentCounts, library: Library, seed: int
) -> Examples:
    """Draw the test and calibration documents. No test document is one that the programs were made from."""
    made_from = library.made_from
    if isinstance(task, TextTask):
        model.check_heads(list(library.sources), task.max_tokens)
        parts = encode_documents(model.tokenizer, task, counts.draw(task, seed, made_from.used), made_from)
        test, calibration = ([make_example(model, ids, seed) for ids in part] for part in parts)
        return Examples(test, calibration, TextEntry(name=task.name, max_tokens=task.max_tokens), [])
    sample = sample_prompts(task, model, seed)
    pairs = counts.divide(sample.pairs, made_from.used, task.name)
    test, calibration = (list[Example](map(prompt_example, part)) for part in pairs)
    text = TextEntry(name=task.name, max_tokens=max(len(example.ids) for example in (*test, *calibration)))
    model.check_heads(list(library.sources), text.max_tokens)
    return Examples(test, calibration, text, sample.notes)


def from_stored(text: ScoredText) -> Example:
    """Return the example that an entry of documents.json stands for."""
    return PromptExample(**dict(text)) if text.rivals else Example(text.ids, text.positions, text.targets)
