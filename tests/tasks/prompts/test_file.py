import json
import re

import pandas as pd
import pytest

from w2c.runs.errors import UserError
from w2c.tasks.prompts.file import PromptFile

ROWS = [
    {"prompt": 'Zoé, "Al"; and Al saw', "counterfactual": 'Zoé, "Al"; and Zoé saw', "answer": " Zoé", "wrong": " Al"},
    {"prompt": "None\nNA said to", "counterfactual": "None\nNB said to", "answer": "007", "wrong": "NA"},
]


def read(path):
    return [(one.text, one.counterfactual, one.answers, one.rivals) for one in PromptFile(path=path).read(0, list)]


def written(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "prompts.txt").write_bytes(text.encode(encoding))
    return path


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("\r\n\r\n".join(map(json.dumps, ROWS)), "utf-8-sig"),
        (json.dumps(ROWS, indent=2), "utf-16"),
        (json.dumps({"word_idxs": {}, "prompts": ROWS}, indent=2), "utf-8"),
        (pd.DataFrame(ROWS).to_csv(), "utf-8"),
        ("My prompts;;;\n\n" + pd.DataFrame(ROWS).to_csv(sep=";", index=False) + ";;;\n", "cp1252"),
        (pd.DataFrame(ROWS).to_csv(sep="\t", header=["Clean", "Corrupted", " Answers", "Wrong answers"]), "utf-16"),
    ],
)
def test_every_layout_gives_the_same_prompts(tmp_path, text, encoding):
    expected = [(row["prompt"], row["counterfactual"], (row["answer"],), (row["wrong"],)) for row in ROWS]
    assert read(written(tmp_path, text, encoding)) == expected


def test_ids_lists_and_numbers(tmp_path):
    table = pd.DataFrame({"clean": ["a"], "correct_idx": [17.0], "wrong_answers": [[" he", " it"]]}).to_csv()
    assert read(written(tmp_path, table)) == [("a", None, (17,), (" he", " it"))]
    assert read(written(tmp_path, '{"prompt": "a", "answers": [52, "["]}')) == [("a", None, ("52", "["), ())]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("clean,corrupted,label\na,b,52\n", "line 2 has no answer or answers or correct_idx. Its fields are: clean"),
        ("prompt,answer\na, b\nWell, then, c\n", "line 3 has more cells than the header"),
        ('prompt,answer\n"a, b\nc, d\n', "line 2: a quotation mark"),
        ("prompt,answer,answer\na,b,c\n", "two columns are named answer"),
        ("prompt,correct_idx\na,Mary\n", "line 2: correct_idx must be a token id"),
        ("The cat sat\nThe dog ran\n", "no header row"),
        ("prompt, answer\na, b\n", "line 1: a space follows each ','"),
        ("prompt,answer\n", "has no prompts"),
        ('{"prompt": "a", "answer": "b"}\n{"prompt": ["a"], "answer": "b"}', "line 2: prompt must be text"),
        ('{"prompts": [{"prompt": "a", "answer": {"b": 1}}]}', "prompt 1: answer must be a token"),
    ],
)
def test_a_fault_is_named(tmp_path, text, message):
    with pytest.raises(UserError, match=re.escape(message)):
        read(written(tmp_path, text))


@pytest.mark.parametrize("name", ["ioi_auto_circuit.json", "ioi_eap_ig.csv"])
def test_the_files_of_circuit_finders_load(shared, name):
    prompts = read(shared / "data" / "prompts" / name)
    assert len(prompts) == 1000
    assert all(other and len(answers) == len(rivals) == 1 for _, other, answers, rivals in prompts)
