import json

import pytest

from w2c.runs.errors import UserError
from w2c.tasks.questions import QUESTION_SETS, Question, read_questions

PIQA = {"goal": "Dry a cup.", "sol1": "Use rain.", "sol2": "Use a towel.", "label": 1}
CASES = [
    ("piqa", PIQA, Question("Question: Dry a cup.\nAnswer:", ["Use rain.", "Use a towel."], 1)),
    (
        "hellaswag",
        {"query": "Tea: She", "choices": ["sips.", "flies."], "gold": 0},
        Question("Tea: She", ["sips.", "flies."], 0),
    ),
    (
        "hellaswag",
        {
            "activity_label": "Tea",
            "ctx_a": "[header] Boil [title] Pour.",
            "ctx_b": "she",
            "endings": ["a", "b [x]"],
            "label": "1",
        },
        Question("Tea: Boil. Pour. She", ["a", "b "], 1),
    ),
    (
        "sciq",
        {"support": " S.", "question": "Q?", "correct_answer": "d"} | {f"distractor{n}": n for n in (1, 2, 3)},
        Question("S.\nQuestion: Q?\nAnswer:", ["1", "2", "3", "d"], 3),
    ),
    (
        "arc_easy",
        {"question": "Q?", "choices": {"text": ["a", "b", "c"], "label": ["1", "2", "3"]}, "answerKey": "2"},
        Question("Question: Q?\nAnswer:", ["a", "b", "c"], 1),
    ),
    (
        "social_i_qa",
        {"context": "C.", "question": "Q?", "answerA": "a", "answerB": "b", "answerC": "c", "label": "3"},
        Question("Q: C. Q?\nA:", ["a", "b", "c"], 2),
    ),
    (
        "copa",
        {"premise": "It broke.", "question": "cause", "choice1": "It fell.", "choice2": "It sang.", "label": 0},
        Question("It broke because", [" it fell.", " it sang."], 0),
    ),
]


@pytest.mark.parametrize(("name", "row", "expected"), CASES)
def test_each_set_is_worded_as_the_harness_words_it(tmp_path, name, row, expected):
    (tmp_path / f"{name}.jsonl").write_text(f"\n{json.dumps(row)}\n" * 3, encoding="utf-8-sig", newline="\r\n")
    assert read_questions(name, tmp_path, 2) == [expected] * 2


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"goal": "g"}, 'the field "sol1" is missing'),
        (PIQA | {"label": 2}, "the label names none"),
        (PIQA | {"label": -1}, '"label" should be the number'),
        (PIQA | {"sol2": None}, '"sol2" should be text'),
    ],
)
def test_a_bad_row_is_named_by_its_line(tmp_path, row, message):
    (tmp_path / "piqa.jsonl").write_text(f"{json.dumps(PIQA)}\n{json.dumps(row)}")
    with pytest.raises(UserError, match=f"piqa.jsonl, line 2: {message}"):
        read_questions("piqa", tmp_path, 5)


@pytest.mark.parametrize("name", QUESTION_SETS)
def test_every_published_row_is_read(shared, name):
    path = shared / "data" / "qa" / f"{name}.jsonl"
    assert len(read_questions(name, path.parent, 5000)) == len(path.read_bytes().strip().split(b"\n"))
