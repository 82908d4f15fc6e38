"""Multiple-choice scores, by the log-likelihood of each choice. The choices of a question share its tokens."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from w2c.heads.programs import HeadPrograms
from w2c.heads.replace.replacements import program_replacements, replacing
from w2c.models.pretrained.batches import packed
from w2c.models.pretrained.model import LanguageModel
from w2c.models.sites import Head
from w2c.runs.errors import UserError
from w2c.tasks.questions import Question

_TOKENS_PER_ROW = 256  # Attention over a packed row is quadratic, so longer rows would lose what batching gains.


class Choice(NamedTuple):
    """The model reads `ids`, and its last `len(targets)` outputs are scored."""

    ids: tuple[int, ...]
    targets: tuple[int, ...]


def encode_choices(model: LanguageModel, question: Question) -> list[Choice]:
    """Encode each choice together with the context, and cut them apart. Too long a context loses its start."""
    context = model.tokenizer.encode(question.context.rstrip())
    choices = []
    for choice in question.choices:
        targets = model.tokenizer.encode(f"{question.context} {choice}")[len(context) :]
        if not 0 < len(targets) <= model.max_positions:
            raise UserError(f"The choice {choice!r:.60} has {len(targets)} tokens, which {model.name} cannot score.")
        choices.append(Choice(tuple((context + targets)[-model.max_positions - 1 : -1]), tuple(targets)))
    return choices


def encode_questions(
    model: LanguageModel, sets: Mapping[str, Sequence[Question]], heads: int
) -> dict[str, list[list[Choice]]]:
    """Encode each question of each set. One that is too long with this many heads replaced is refused."""
    encoded = {name: [encode_choices(model, question) for question in asked] for name, asked in sets.items()}
    for name, questions in encoded.items():
        check_lengths(model, name, questions, heads)
    return encoded


def rows_of(questions: Sequence[Sequence[Choice]]) -> Iterator[list[Choice]]:
    """Yield the choices in order, packed into rows. A question is split only if its choices share too little."""
    row: list[Choice] = []
    for question in questions:
        apart = _width(question) > max(len(choice.ids) for choice in question) + _TOKENS_PER_ROW
        for choices in [[choice] for choice in question] if apart else [question]:
            if row and _width([*row, *choices]) > _TOKENS_PER_ROW:
                yield row
                row = []
            row += choices
    yield row


def check_lengths(model: LanguageModel, name: str, questions: Sequence[Sequence[Choice]], heads: int) -> None:
    """Refuse a question for which the matrices of this many heads would not fit in memory."""
    for number, choices in enumerate(questions, 1):
        if (tokens := max(len(choice.ids) for choice in choices)) > (most := model.longest_text(max(heads, 1))):
            raise UserError(f"Question {number} of {name} has {tokens} tokens. With {heads} heads the limit is {most}.")


def _width(choices: Sequence[Choice]) -> int:
    return packed([choice.ids for choice in choices]).shape[1]


def log_likelihoods(
    model: LanguageModel, programs: HeadPrograms[Head], row: Sequence[Choice], replaced: Sequence[Sequence[Head]]
) -> list[list[float]]:
    """Return the log-likelihood of each choice with each set of heads in `replaced` replaced: (sets, choices)."""
    batch = model.sharing_prefixes([choice.ids for choice in row])
    replacements = program_replacements(model, programs, batch, sorted({head for heads in replaced for head in heads}))
    places = [span.row * batch.shape[1] + span.columns for span in batch.spans]  # In the batch, flattened.
    scored = [place[-len(choice.targets) :] for place, choice in zip(places, row, strict=True)]
    columns, slots = np.unique(np.concatenate(scored), return_inverse=True)
    targets = [target for choice in row for target in choice.targets]
    starts = np.cumsum([0, *map(len, scored)])[:-1]
    results = []
    for heads in replaced:
        hidden = model.run(batch, replacing({head: replacements[head] for head in heads})).output
        by_token = model.log_probabilities(hidden.flatten(0, 1)[torch.from_numpy(columns)])[slots.tolist(), targets]
        results.append(np.add.reduceat(by_token.cpu().numpy().astype(np.float64), starts).tolist())
    return results


def accuracy(questions: Sequence[Question], likelihoods: Sequence[float]) -> dict[str, float | None]:
    """Return the accuracy and its standard error. `acc` takes the likeliest choice, and `acc_norm` per character."""
    ends = np.cumsum([len(question.choices) for question in questions])[:-1]
    characters = np.array([max(len(choice), 1) for question in questions for choice in question.choices])
    metrics: dict[str, float | None] = {"n": len(questions)}
    for name, scores in {"acc": np.array(likelihoods), "acc_norm": np.array(likelihoods) / characters}.items():
        chosen = np.array([choices.argmax() for choices in np.split(scores, ends)])
        hits = chosen == [question.answer for question in questions]
        error = float(hits.std(ddof=1) / np.sqrt(len(hits))) if len(hits) > 1 else None
        metrics |= {name: float(hits.mean()), f"{name}_stderr": error}
    return metrics
