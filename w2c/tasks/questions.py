"""Six multiple-choice sets, from the Hub or from JSONL, worded as lm-evaluation-harness words them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from w2c.runs.errors import UserError, did_you_mean
from w2c.tasks.files import read_records
from w2c.tasks.hub import hub_rows

Row = Mapping[str, Any]


class Question(NamedTuple):
    """A multiple-choice question. Each choice is scored as the continuation of `context` and a space."""

    context: str
    choices: list[str]
    answer: int


def _text(row: Row, field: str) -> str:
    return _as_text(row[field], field)


def _as_text(value: Any, field: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f'"{field}" should be text, and is {value!r:.40}')
    return str(value).encode("utf-8", "replace").decode("utf-8")


def _texts(row: Row, field: str) -> list[str]:
    if not isinstance(row[field], list):
        raise ValueError(f'"{field}" should be a list')
    return [_as_text(value, field) for value in row[field]]


def _label(row: Row, field: str) -> int:
    if not re.fullmatch(r"\d+(\.0)?", label := str(row[field]).strip()):
        raise ValueError(f'"{field}" should be the number of the right choice, and is {row[field]!r:.40}')
    return int(float(label))


def _without_markup(text: str) -> str:
    """Remove the headings in brackets that HellaSwag's WikiHow rows have."""
    return re.sub(r"\[.*?\]", "", text.strip().replace(" [title]", ". ")).replace("  ", " ")


def _hellaswag(row: Row) -> Question:
    if "query" in row:
        return Question(_text(row, "query"), _texts(row, "choices"), _label(row, "gold"))
    context = f"{_text(row, 'activity_label')}: {_text(row, 'ctx_a')} {_text(row, 'ctx_b').capitalize()}"
    return Question(_without_markup(context), list(map(_without_markup, _texts(row, "endings"))), _label(row, "label"))


def _piqa(row: Row) -> Question:
    choices = [_text(row, "sol1"), _text(row, "sol2")]
    return Question(f"Question: {_text(row, 'goal')}\nAnswer:", choices, _label(row, "label"))


def _sciq(row: Row) -> Question:
    choices = [_text(row, field) for field in ("distractor1", "distractor2", "distractor3", "correct_answer")]
    return Question(f"{_text(row, 'support').lstrip()}\nQuestion: {_text(row, 'question')}\nAnswer:", choices, 3)


def _arc(row: Row) -> Question:
    if not isinstance(row["choices"], dict):
        raise ValueError('"choices" should hold the lists "text" and "label"')
    labels, key = _texts(row["choices"], "label"), _text(row, "answerKey")
    if key not in labels:
        raise ValueError(f"the answerKey {key!r} is not among the labels {labels}")
    return Question(f"Question: {_text(row, 'question')}\nAnswer:", _texts(row["choices"], "text"), labels.index(key))


def _social_iqa(row: Row) -> Question:
    choices = [_text(row, f"answer{letter}") for letter in "ABC"]
    return Question(f"Q: {_text(row, 'context')} {_text(row, 'question')}\nA:", choices, _label(row, "label") - 1)


def _copa(row: Row) -> Question:
    link = {"cause": "because", "effect": "therefore"}.get(_text(row, "question"))
    if link is None:
        raise ValueError('"question" should be "cause" or "effect"')
    # The harness puts a second space before these choices, and its scores are the ones to compare with.
    choices = [f" {text[:1].lower()}{text[1:]}" for text in (_text(row, "choice1"), _text(row, "choice2"))]
    return Question(f"{_text(row, 'premise').strip()[:-1]} {link}", choices, _label(row, "label"))


@dataclass(frozen=True)
class QuestionSet:
    """Where a set of questions lies on the Hub, and how one of its rows becomes a question."""

    parse: Callable[[Row], Question]
    dataset: str  # It must be a Parquet repository, since `datasets` does not run loading scripts.
    subset: str | None = None


QUESTION_SETS = {
    "hellaswag": QuestionSet(_hellaswag, "Rowan/hellaswag"),
    "piqa": QuestionSet(_piqa, "baber/piqa"),
    "sciq": QuestionSet(_sciq, "allenai/sciq"),
    "arc_easy": QuestionSet(_arc, "allenai/ai2_arc", "ARC-Easy"),
    "social_i_qa": QuestionSet(_social_iqa, "lighteval/siqa"),
    "copa": QuestionSet(_copa, "aps/super_glue", "copa"),
}
_OTHER_NAMES = {"social_iqa": "social_i_qa", "siqa": "social_i_qa"}


def read_questions(name: str, folder: Path | None, count: int) -> list[Question]:
    """Return the first `count` questions of `folder`/NAME.jsonl or, with no folder, of the set's validation split."""
    known = _OTHER_NAMES.get(name, name)
    if known not in QUESTION_SETS:
        hint = did_you_mean(name, QUESTION_SETS)
        raise UserError(f"There is no question set named {name!r}.{hint} The sets are {', '.join(QUESTION_SETS)}.")
    source = QUESTION_SETS[known]
    if folder is None:
        rows = enumerate(hub_rows(source.dataset, source.subset, "validation", count), 1)
        return [_parse(source, row, f"{source.dataset}, row {number}") for number, row in rows]
    paths = [folder.expanduser() / f"{stem}{suffix}" for stem in (name, known) for suffix in (".jsonl", ".json")]
    path = next((path for path in paths if path.exists()), paths[0])
    return [_parse(source, row, f"{path}, line {number}") for number, row in read_records(path, key=None)[:count]]


def _parse(source: QuestionSet, row: Row, place: str) -> Question:
    try:
        question = source.parse(row)
    except KeyError as error:
        raise UserError(f'{place}: the field "{error.args[0]}" is missing. The fields are: {", ".join(row)}.') from None
    except ValueError as error:
        raise UserError(f"{place}: {error}.") from None
    if len(question.choices) < 2 or not question.context.strip():
        raise UserError(f"{place}: a question needs some text and at least two choices.")
    if not 0 <= question.answer < len(question.choices):
        raise UserError(f"{place}: the label names none of the {len(question.choices)} choices.")
    return question
