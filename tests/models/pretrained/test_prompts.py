import re
from functools import cache

import numpy as np
import pytest

from tests import tiny_models
from tests.explain import planted
from w2c.models.pretrained.attribution import attribute
from w2c.models.pretrained.loading import load_model, start_with_bos
from w2c.models.pretrained.prompt_sample import sample_prompts
from w2c.models.pretrained.prompts import candidate_logits, encode_prompts
from w2c.runs.errors import UserError


@cache
def model():
    start_with_bos(loaded := load_model(planted.model(), "cpu"), planted.model())
    return loaded


def encode(tmp_path, rows):
    return encode_prompts(planted.task(tmp_path, rows), model(), 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prompt": "ant bee cat", "counterfactual": "ant bee"}, r"line 3: .* has 3 tokens, its counterfactual 2\."),
        ({"counterfactual": "ant " * 200}, "unequal lengths.*its counterfactual 10 or more"),
        ({"prompt": "ant \ud83d"}, r"a broken character.*line 3: '\\ud83d' is only half"),
        ({"wrong": "\ud83d"}, "a broken character.*line 3"),
        ({"answer": " ant bee"}, r"several tokens.*line 3: ' ant bee' is \[' ant', ' bee'\]"),
        ({"answer": "ant"}, "line 3: 'ant' .* while ' ant' is one token"),
        ({"answer": ""}, "a blank cell.*line 3: it has no answer"),
        ({"answer": " ant", "wrong": " ant"}, "line 3: ' ant' is both"),
        ({"prompt": "ant " * 200}, "line 3: a prompt must have from 2 to 10 tokens"),
        ({"prompt": "ant bee", "counterfactual": "ant bee"}, "line 3: the two have the same tokens"),
        (planted.rows(1)[0], "line 3: the same as .*line 1"),
    ],
)
def test_a_bad_row_is_counted_and_named(tmp_path, capsys, change, message):
    rows = planted.rows(21)
    rows[2] |= change
    encoded = encode(tmp_path, rows)
    assert (len(encoded.pairs), encoded.left_out) == (20, 1)
    assert re.search(f"1 of 21 left out for .*{message}", capsys.readouterr().err)
    assert re.fullmatch(r"1 of 21 left out for [a-z ]+\. The first is .*line 3\.", encoded.notes[0])
    with pytest.raises(
        UserError, match=r"19 usable .* needed\. 1 of 20 left out for [a-z ]+\. The first is \S+ line 3\.$"
    ):
        encode(tmp_path, rows[:20])
    assert re.search(message, capsys.readouterr().err)


@pytest.mark.parametrize(
    ("fields", "lacking"), [(["prompt"], "counterfactual"), (["prompt", "counterfactual"], "rival")]
)
def test_one_answer_for_all_prompts_is_refused_for_what_the_rows_lack(tmp_path, fields, lacking):
    rows = [
        {key: row[key] for key in fields} | {"answer": " ant"} for row in planted.rows(60) if "ant" not in row["prompt"]
    ]
    with pytest.raises(UserError, match=f"has 0 usable prompts.* left out for no {lacking}"):
        encode(tmp_path, rows)


def test_counterfactuals_and_rivals_are_made_where_the_answer_stands_in_the_prompt(tmp_path):
    encoded = encode(tmp_path, [{key: row[key] for key in ("prompt", "answer")} for row in planted.rows(30)])
    assert "Counterfactuals were made for 30 prompts, such as" in encoded.notes[0]
    for pair in encoded.pairs:
        (changed,) = [(own, other) for own, other in zip(pair.ids, pair.counterfactual, strict=True) if own != other]
        assert changed == pair.candidates


def test_elsewhere_the_counterfactual_is_the_nearest_prompt_with_another_answer(tmp_path):
    answers = dict(zip(planted.WORDS[:8], [" yak", " cod"] * 4, strict=True))
    rows = [
        {"prompt": f"{frame} {word} {frame}", "answer": answers[word]}
        for frame in ("hen", "jay", "owl")
        for word in answers
    ]
    for pair in encode(tmp_path, rows).pairs:
        assert pair.slots == (2,)
        assert model().tokenizer.strings(pair.rivals) == [
            answers[model().tokenizer.strings(pair.counterfactual)[2][1:]]
        ]


def test_an_answer_without_its_space_gets_a_warning_if_the_model_minds(tmp_path, monkeypatch):
    tiny = tiny_models.tiny_model("gpt2")
    task = planted.task(
        tmp_path,
        [
            {"prompt": "a" + " a" * at, "counterfactual": "b" + " a" * at, "answer": "t", "wrong": "s"}
            for at in range(1, 21)
        ],
    )
    for gap, warned in ((1.0, False), (4.0, True)):
        monkeypatch.setattr(
            "w2c.models.pretrained.prompts.candidate_logits", lambda _, ids, __, gap=gap: [(0, gap)] * len(ids)
        )
        assert any("' t' rather than 't'" in note for note in encode_prompts(task, tiny, 0).notes) == warned


def test_attribution_finds_the_planted_head_at_its_position(tmp_path):
    pairs = encode(tmp_path, planted.rows(20)).pairs
    candidates = [pair.candidates for pair in pairs]
    own, other = (
        candidate_logits(model(), [getattr(pair, side) for pair in pairs], candidates)
        for side in ("ids", "counterfactual")
    )
    for pair, effects, *logits in zip(pairs, attribute(model(), pairs), own, other, strict=True):
        change = pair.logit_difference(logits[0]) - pair.logit_difference(logits[1])
        assert np.unravel_index(effects.argmax(), effects.shape) == (5, len(pair.ids) - 1)
        assert effects.max() == pytest.approx(change, rel=0.02)


def test_a_sign_that_an_editor_put_in_is_named(tmp_path):
    rows = planted.rows(21)
    rows[1] |= {key: rows[1][key] + "\u00a0" for key in ("prompt", "counterfactual")}
    assert re.search("used as written: no-break space in .*line 2", encode(tmp_path, rows).notes[-1])


def test_a_decoded_example_is_shown_and_the_group_is_kept_out_of_the_repr(tmp_path, capsys):
    rows = [row | {"group": "short"} for row in planted.rows(20)]
    pairs, row = encode(tmp_path, rows).pairs, rows[0]
    shown = "{prompt!r} (counterfactual {counterfactual!r}, answer {answer!r}, wrong answer {wrong!r})".format(**row)
    assert f"Read 20 prompts, such as {shown}" in capsys.readouterr().err
    assert {pair.group for pair in pairs} == {"short"}
    assert repr(pairs[0]).endswith(f"rivals={pairs[0].rivals})")


def test_the_ids_of_another_tokenizer_are_refused_with_a_decoded_answer(tmp_path):
    def rows(ids):
        return [{"prompt": row["prompt"], "correct_idx": ids(row)} for row in planted.rows(30)]

    def own(row):
        return 1 + planted.WORDS.index(row["answer"][1:])

    assert len(encode(tmp_path, rows(own)).pairs) == 30
    with pytest.raises(UserError, match=r"another tokenizer's.*has only 17 tokens.*the id \d+ reads ' \w+'"):
        encode(tmp_path, rows(lambda row: own(row) + 3))


def test_ids_within_the_vocabulary_are_refused_if_the_model_would_never_say_them(tmp_path, monkeypatch):
    made = [row for row in planted.rows(150) if "ant" not in row["prompt"] and "bee" not in row["prompt"]]
    rows = [{"prompt": row["prompt"], "correct_idx": 1, "incorrect_idx": 2} | row for row in made]
    rows = [row | {"answer": None, "wrong": None} for row in rows]
    monkeypatch.setattr("w2c.models.pretrained.prompts._IMPLAUSIBLE", 4)  # The planted model's logits span only 6.
    with pytest.raises(UserError, match=r"less likely than its own choice.*the id 1 reads ' ant'"):
        encode(tmp_path, rows)


def test_pairs_that_share_a_prompt_are_all_kept_and_make_one_document(tmp_path):
    task = planted.task(tmp_path, rows := planted.shared_rows(8))
    assert len(encode_prompts(task, model(), 0).pairs) == len(rows) == 24
    documents = sample_prompts(task, model(), 0).pairs.values()
    assert [(len(one.answers), len(one.rivals)) for one in documents] == [(1, 3)] * 8
    with pytest.raises(UserError, match="only 6 different prompt texts"):
        encode(tmp_path, [*rows[:18], *(row | {"wrong": [row["wrong"], "<s>"]} for row in rows[:18])])
