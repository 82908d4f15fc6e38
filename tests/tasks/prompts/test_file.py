import json
import re

import pandas as pd
import pytest

import w2c
from w2c.runs.errors import UserError
from w2c.tasks.prompts.file import PromptFile

ROWS = [
    {"prompt": 'Zoé, "Al"; and Al saw', "counterfactual": 'Zoé, "Al"; and Zoé saw', "answer": " Zoé", "wrong": " Al"},
    {"prompt": "None\nNA said to", "counterfactual": "None\nNB said to", "answer": "007", "wrong": "NA"},
]
EXPECTED = [(row["prompt"], row["counterfactual"], (row["answer"],), (row["wrong"],)) for row in ROWS]


def read(path, **options):
    prompts = w2c.configure("task", "prompts", path=path, **options).read(0, list)
    return [(one.text, one.counterfactual, one.answers, one.rivals) for one in prompts]


def written(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "prompts.txt").write_bytes(text.encode(encoding))
    return path


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("\r\n\r\n".join(map(json.dumps, ROWS)), "utf-8-sig"),
        (json.dumps(ROWS, indent=2), "utf-16"),
        (json.dumps({"word_idxs": {}, "prompts": ROWS}, indent=2), "utf-8"),
        (json.dumps({"count": 2, "labels": ["S", "IO"], "pairs": ROWS}), "utf-8"),
        (json.dumps(pd.DataFrame(ROWS).to_dict("list")), "utf-8"),
        (pd.DataFrame(ROWS).to_json(), "utf-8"),
        (pd.DataFrame(ROWS).to_json(orient="index"), "utf-8"),
        (pd.DataFrame(ROWS).to_csv(), "utf-8"),
        ("My prompts;;;\n\n" + pd.DataFrame(ROWS).to_csv(sep=";", index=False) + ";;;\n", "cp1252"),
        (pd.DataFrame(ROWS).to_csv(sep="\t", header=["Clean", "Corrupted", " Answers", "Wrong answers"]), "utf-16"),
    ],
)
def test_every_layout_gives_the_same_prompts(tmp_path, text, encoding):
    assert read(written(tmp_path, text, encoding)) == EXPECTED


def test_workbooks_and_parquet_keep_their_cells_as_typed(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"about": ["my prompts"]}).to_excel(book, sheet_name="notes")
        pd.DataFrame(ROWS).to_excel(book, sheet_name="data", startrow=2)
    pd.DataFrame(ROWS, index=[7, 3]).to_parquet(tmp_path / "a.parquet")
    assert read(tmp_path / "a.xlsx") == read(tmp_path / "a.parquet") == EXPECTED
    with pytest.raises(UserError, match="is damaged"):
        read(written(tmp_path, "PAR1\x15 and no more"))


@pytest.mark.parametrize("row", [('"Run," cried Al, and', " he"), ('"It is late', '"')])
def test_quotes_in_a_tsv_without_quoting_are_text(tmp_path, row):
    assert read(written(tmp_path, "prompt\tanswer\n" + "\t".join(row))) == [(row[0], None, (row[1],), ())]


def test_fields_name_the_columns_with_dots_for_nested_ones(tmp_path):
    rows = [
        {"Text (v1.2)": text, "patch": [{"text": other}], "choices": [*wrong, *answer], "meta": {"kind": 3}}
        for text, other, answer, wrong in EXPECTED
    ]
    fields = {"prompt": "Text (v1.2)", "counterfactual": "patch.0.text", "answer": "choices.1", "wrong": "choices.0"}
    for text in (json.dumps(rows), pd.DataFrame(rows).to_csv()):
        path = written(tmp_path, text)
        assert read(path, fields=fields) == EXPECTED
        task = PromptFile(path=path, fields=fields | {"group": "meta.kind"})
        assert [one.group for one in task.read(0, list)] == ["3", "3"]
    with pytest.raises(UserError, match=r"task.fields.wrong is 'foil', but .* has only: .*choices"):
        read(path, fields=fields | {"wrong": "foil"})


def test_a_named_column_takes_the_place_of_the_usual_ones(tmp_path):
    path = written(tmp_path, "prompt,answer,wrong,gold\na,b,c,5\n")
    assert read(path, fields={"answer_id": "gold"}, ignore_unread=True) == [("a", None, (5,), ("c",))]


@pytest.mark.parametrize(("field", "column"), [("wrong", "foil"), ("counterfactual", "source_text")])
@pytest.mark.parametrize("renamed", [1, 2])
def test_a_missing_field_beside_an_unread_column_stops_the_run(tmp_path, field, column, renamed):
    rows = [{column if key == field else key: value for key, value in row.items()} for row in ROWS[:renamed]]
    path = written(tmp_path, json.dumps([*rows, *ROWS[renamed:]]))
    with pytest.raises(UserError, match=f"no field {field}, .* not read: {column}.*fields.{field}=.*ignore_unread"):
        read(path)
    assert not getattr(PromptFile(path=path, ignore_unread=True).read(0, list)[0], field.replace("wrong", "rivals"))


def test_row_numbers_and_columns_beside_the_field_are_no_reason_to_stop(tmp_path):
    assert len(read(written(tmp_path, ",id,prompt,answer,notes\n8,1,a,b,\n3,2,c,d,\n"))) == 2
    rows = [ROWS[0] | {"source": "me"}, {"prompt": "a", "answer": "b", "source": "me"}]
    assert read(written(tmp_path, json.dumps(rows)))[1] == ("a", None, ("b",), ())


def test_a_blank_cell_does_not_refuse_the_file(tmp_path):
    assert read(written(tmp_path, "prompt,answer\na,\n,b\n")) == [("a", None, (), ()), ("", None, ("b",), ())]
    assert read(written(tmp_path, '{"prompt": "a", "answer": NaN}')) == [("a", None, (), ())]


def test_ids_lists_and_numbers(tmp_path):
    table = pd.DataFrame({"clean": ["a"], "correct_idx": [17.0], "wrong_answers": [[" he", " it"]]}).to_csv()
    assert read(written(tmp_path, table)) == [("a", None, (17,), (" he", " it"))]
    assert read(written(tmp_path, '{"prompt": "a", "answers": [52, "["]}')) == [("a", None, ("52", "["), ())]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "clean,corrupted,label\na,b,52\n",
            "no field answer and no field wrong, while these columns are not read: label",
        ),
        ("prompt,answer\na, b\nWell, then, c\n", "line 3 has more cells than the header"),
        ('prompt,answer\n"a, b\nc, d\n', "line 2: a quotation mark"),
        ("prompt,answer,answer\na,b,c\n", "two columns are named answer"),
        ("prompt,correct_idx\na,Mary\n", "line 2: correct_idx must be a token id"),
        ("The cat sat\nThe dog ran\n", "no header row"),
        ("prompt, answer\na, b\n", "line 1: a space follows each ','"),
        ("prompt,answers\na,['1' '2']\n", "answers is not a list"),
        ('{"prompt": ["a", "b"], "answer": ["c"]}', "prompt has 2, answer has 1"),
        ('{"train": [{"prompt": "a"}], "test": [{"prompt": "b"}]}', "several lists of rows: train, test"),
        ("text,gold\na,b\n", "task.fields.prompt=NAME"),
        ("prompt,answer\n", "has no prompts"),
        ('{"prompt": "a", "answer": "b"}\n{"prompt": ["a"], "answer": "b"}', "line 2: prompt must be text"),
        ('{"prompts": [{"prompt": "a", "answer": true}]}', "prompt 1: answer must be a token"),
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


@pytest.mark.parametrize(
    "text", ["prompt,answer,wrong,foil\na,b,,c\n", '{"prompt": "a", "answer": "b", "wrong": null, "foil": "c"}']
)
def test_an_empty_column_does_not_hide_an_unread_one(tmp_path, text):
    with pytest.raises(UserError, match=r"no field wrong, .* not read: foil"):
        read(written(tmp_path, text))


def test_brackets_in_a_title_or_a_token_are_text(tmp_path):
    assert read(written(tmp_path, "[draft] set 2\nprompt,answer\na,[SEP]\n")) == [("a", None, ("[SEP]",), ())]


def test_an_encoding_is_named_once(tmp_path, capsys):
    read(written(tmp_path, json.dumps(ROWS, ensure_ascii=False), "cp1252"))
    assert capsys.readouterr().err.count("read as windows-1252") == 1
