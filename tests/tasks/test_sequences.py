import json

import pytest

from w2c.runs.errors import UserError
from w2c.tasks.tokens.base import Alphabet, SplitSizes
from w2c.tasks.tokens.sequences import SequencesTask, read_sequences

ALPHABET = Alphabet(tuple("abcde"), (), 8)
RECORDS = [{"input_ids": [4, first, second]} for first in range(4) for second in range(4)]


def write(tmp_path, records):
    path = tmp_path / "my data (1).jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def test_only_input_ids_are_required(tmp_path):
    (example,) = read_sequences(write(tmp_path, [{"input_ids": [1, 2.0]}]), ALPHABET)
    assert (example.key, example.supervised, example.target) == (((1, 2), 0), (True, True), None)


def test_a_tokenizers_padding_and_positions_are_understood(tmp_path):
    clean = {"input_ids": [1, 2], "position_offset": 6, "target": [2, 3]}
    padded = {"input_ids": [1, 2, 9], "attention_mask": [1, 1, 0], "position_ids": [6, 7, 0], "target": [2, 3, 9]}
    first, second = read_sequences(write(tmp_path, [clean, padded | {"id": 7, "text": "bc", "label": 1}]), ALPHABET)
    assert first == second


def test_targets_say_what_is_supervised_and_which_rule_applies(tmp_path):
    path = write(tmp_path, [{"input_ids": [1, 2, 3], "target": [-100, [0, 1], None]}])
    assert read_sequences(path, ALPHABET)[0].supervised == (False, True, False)
    assert SequencesTask(path=path).rule == "multilabel"
    assert SequencesTask(path=path, decision="argmax").rule == "argmax"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_people_save_them_read_alike(tmp_path, encoding):
    clean = read_sequences(write(tmp_path, RECORDS), ALPHABET)
    for text in ("\r\n\r\n".join(map(json.dumps, RECORDS)), json.dumps(RECORDS, indent=2)):
        (tmp_path / "saved").write_bytes(text.encode(encoding))
        assert read_sequences(tmp_path / "saved", ALPHABET) == clean


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"ids": [1]}, "input_ids is missing; there are ids"),
        ({"input_ids": []}, "not empty"),
        ({"input_ids": [1, 5]}, "the id 5"),
        ({"input_ids": [1, "a"]}, "not a whole number"),
        ({"input_ids": [1], "position_offset": None}, "position_offset has null"),
        ({"input_ids": [True]}, "not a whole number"),
        ({"input_ids": [1, 2], "position_offset": 7}, "do not fit the model's 8 positions"),
        ({"input_ids": [1, 2], "supervised": [1]}, "one entry for each"),
        ({"input_ids": [1, 2], "supervised": [0, 0]}, "no position is supervised"),
        ({"input_ids": [1, 2], "supervised": [1, 2]}, "only 0 and 1"),
        ({"input_ids": [1, 2], "supervised": [1, 1], "target": [2, None]}, "has no target"),
        ({"input_ids": [1, 2], "Targets": [2, None]}, "rename it to target"),
        ({"input_ids": [1, 2], "offset": 3}, "rename it to position_offset"),
        ({"input_ids": [1, 2], "labels": [-100, 2]}, "labels may be shifted"),
        ({"input_ids": [1, 2], "labels": [-100, 2], "supervised": [1, 0]}, "labels may be shifted"),
        ({"input_ids": [1, 2], "labels": 3}, r"'labels' would be ignored.*\[null\] \* .* \+ \[labels\]"),
        ({"input_ids": [1, 2], "y": 0, "target": None}, "'y' would be ignored"),
        ({"input_ids": [1, 2], "correctAnswer": "b"}, "'correctAnswer' would be ignored"),
        ({"input_ids": [1, 2], "output_ids": [2, 3]}, "'output_ids' would be ignored"),
        ({"input_ids": [1, 2], "assistant_masks": [0, 1]}, "'assistant_masks' would be ignored.* to supervised"),
        ({"input_ids": [1, 2], "target": 3}, "target is not a list. Write it as"),
        ({"input_ids": [0, 2], "attention_mask": [0, 1]}, "ones and then zeros"),
        ({"input_ids": [1, 2], "position_ids": [3, 5]}, "count up by one from 3"),
        ({"input_ids": [1, 2], "position_ids": [3, 4], "position_offset": 0}, "count up by one from 0"),
    ],
)
def test_a_bad_record_is_named_by_its_line(tmp_path, record, cause):
    with pytest.raises(UserError, match=f"line 2: .*{cause}"):
        read_sequences(write(tmp_path, [RECORDS[0], record]), ALPHABET)


def test_repeated_sequences_cannot_reach_both_sides_of_the_split(tmp_path):
    splits = SequencesTask(path=write(tmp_path, RECORDS * 3)).splits(ALPHABET, SplitSizes(99, 99, 99), seed=0)
    keys = [example.key for example in splits.fit + splits.validation + splits.test]
    assert len(keys) == len(set(keys)) == len(RECORDS)


def test_too_few_sequences_are_refused(tmp_path):
    with pytest.raises(UserError, match="has 3 different sequences"):
        SequencesTask(path=write(tmp_path, RECORDS[:3])).splits(ALPHABET, SplitSizes(9, 9, 9), seed=0)


def test_special_tokens_come_by_name_by_id_or_from_the_model(tmp_path):
    assert SequencesTask(path=tmp_path, vocab=("x", "y", "z"), special=("z", 0)).alphabet(3, 8).special == (0, 2)
    assert SequencesTask(path=tmp_path).alphabet(3, 8, markers=[2]).special == (2,)
    with pytest.raises(UserError, match="names 2 tokens, and the model has 3"):
        SequencesTask(path=tmp_path, vocab=("x", "y")).alphabet(3, 8)
    with pytest.raises(UserError, match="'w'"):
        SequencesTask(path=tmp_path, special=("w",)).alphabet(3, 8)


def test_a_token_that_every_sequence_has_once_becomes_a_marker(tmp_path):
    path = write(tmp_path, RECORDS)
    examples = read_sequences(path, ALPHABET)
    assert SequencesTask(path=path).with_markers(ALPHABET, examples).special == (4,)
    assert SequencesTask(path=path, special=()).with_markers(ALPHABET, examples).special == ()


@pytest.mark.parametrize("other", [[None, None, 2], [None, 1, 1], None])
def test_a_repeat_that_is_scored_differently_is_refused(tmp_path, other):
    records = [record | {"target": [None, None, 1]} for record in RECORDS]
    task = SequencesTask(path=write(tmp_path, [*records, records[3] | {"target": other}]))
    with pytest.raises(UserError, match="lines 4 and 17: the same sequence has different targets"):
        task.splits(ALPHABET, SplitSizes(99, 99, 99), seed=0)


def test_a_repeat_may_list_its_targets_in_another_order(tmp_path):
    records = [record | {"target": [None, None, both]} for record in RECORDS for both in ([0, 1], [1, 0])]
    assert len(SequencesTask(path=write(tmp_path, records)).splits(ALPHABET, SplitSizes(99, 0, 0), 0).fit) == 16
