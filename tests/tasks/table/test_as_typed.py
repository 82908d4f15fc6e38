"""No word of an input or a target is merged, dropped, or read as a number or a gap."""

import gzip
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.io

from w2c.runs.errors import UserError
from w2c.tasks.table.task import TableTask

ROWS = 72
ALPHABETS = [
    ("q", "Q", "shift"),
    ("cote", "côte", "co\u0302te", "cote."),
    ("go", " go", "go ", "go  on", "go on"),
    (" a", "a ", " b", "b "),
    (" ", "\u00a0", "x"),
    ("NA", "null", "nan", "-", "?", "ok"),
    ("true", "True", "false"),
    ("true", "1", "0"),
    ("yes", "no", "Yes"),
    ("total", "sum", "mean", "Subtotal", "Grand Total", "max"),
    ("#", "%", "//", "#a", "a", "# b"),
    ("7", "8", "9", "*", "#"),
    ("key", "reply", "trace", "x"),
    ("1", "1.0", "+1", "one", "two", "three", "four"),
    ("1", "01", "001"),
    ("00", "01", "10", "11"),
    ("5€", "2€", "20¢"),
]
KEYS = {"target": "reply", "inputs": "key", "sequence": "trace"}


def frame_of(keys, replies):
    """Each word occurs in the first rows and in the last, where units and remarks would stand."""
    columns = {"key": [keys[-1 - row % len(keys)] for row in range(ROWS)]}
    columns["reply"] = [replies[-1 - row // 2 % len(replies)] for row in range(ROWS)]
    return pd.DataFrame(columns | {"trace": [f"t{row // 12}" for row in range(ROWS)]})


def written(frame, path, form="csv", **options):
    getattr(frame, f"to_{form}")(path, index=False, **options)
    return path


def words_read(path, **keys):
    data = TableTask(path=path, **KEYS | keys).load(0)
    (whole,) = data.whole
    return [[data.words.words.get(code) for code in side.ravel()] for side in (whole.inputs, whole.outputs)]


@pytest.mark.parametrize("form", ["csv", "excel", "parquet"])
@pytest.mark.parametrize("alphabet", ALPHABETS, ids=ascii)
def test_words_come_back_as_typed(tmp_path, alphabet, form):
    frame = frame_of(alphabet, alphabet[::-1])
    assert words_read(written(frame, tmp_path / "t.xlsx", form)) == [frame.key.tolist(), frame.reply.tolist()]


@pytest.mark.parametrize("sign", ["None", "null", "-", "?"])
def test_a_reply_among_codes_is_a_word(tmp_path, sign):
    frame = frame_of(("a", "b"), ("250", "550", "250", "250", sign))
    assert words_read(written(frame, tmp_path / "t.csv"))[1] == frame.reply.tolist()


def test_a_comment_mark_between_spaces_is_a_word_if_its_row_is_complete(tmp_path):
    frame = frame_of(("#", "%", "a"), ("on", "off"))
    assert words_read(written(frame, tmp_path / "t.txt", sep=" "))[0] == frame.key.tolist()


def test_a_row_of_spaces_is_data_if_all_its_cells_are_words(save):
    path = save([["key", "reply"], *[[" ", " "], ["a", "b"]] * 30])
    assert words_read(path, sequence=None) == [[" ", "a"] * 30, [" ", "b"] * 30]


def test_a_lone_comment_mark_in_a_column_that_is_not_read_drops_no_row(save):
    path = save([["button", "key", "reply"], *[["#", "a", "on"], ["1", "b", "off"]] * 30])
    assert words_read(path, sequence=None)[0] == ["a", "b"] * 30


def test_a_key_that_shows_the_sum_so_far_is_no_total(save):
    rows = [["scan", 2, 2], ["scan", 3, 3], ["total", 5, 5]] * 20
    data = TableTask(path=save([["key", "x", "y"], *rows]), target="y", inputs=["key", "x"]).load(0)
    assert (data.whole[0].lengths.tolist(), data.reading.skipped) == ([60], 0)


def test_totals_of_groups_of_words_are_skipped_if_they_add_up(save):
    rows = [row for shop in ("east", "west") for row in (*[[shop, 3]] * 20, [f"{shop} total", 60])]
    data = TableTask(path=save([["shop", "y"], *rows]), target="y", inputs="shop").load(0)
    assert (data.words.inputs, data.reading.skipped) == ((("east", "west"),), 2)


def test_a_table_without_a_header_keeps_its_first_rows_of_words(tmp_path):
    frame = frame_of(("7", "8", "9", "*"), ("on", "off"))
    path = written(frame, tmp_path / "t.csv", header=False)
    assert words_read(path, inputs=1, target=2, sequence=3)[0] == frame.key.tolist()


def test_spaces_that_only_align_the_columns_are_no_part_of_a_word(save):
    frame = frame_of(("a", "long"), ("on", "off"))
    path = save([frame.columns, *frame.to_numpy()], ", ", lambda cell: cell.ljust(4))
    assert words_read(path) == [frame.key.tolist(), frame.reply.tolist()]


def test_lines_that_cannot_be_data_are_skipped_and_counted(tmp_path):
    frame = frame_of(("#", "b"), ("on", "off"))
    first, second = (part.to_csv(index=False) for part in (frame[:36], frame[36:]))
    (path := tmp_path / "t.csv").write_text(f"My log\n{first}\n# a pause\n\ufeff{second}The end\n", encoding="utf-8")
    assert words_read(path) == [frame.key.tolist(), frame.reply.tolist()]
    assert TableTask(path=path, **KEYS).load(0).reading.skipped == 4
    path.write_text(first + frame[["reply", "key", "trace"]].to_csv(index=False))
    with pytest.raises(UserError, match="line 38: the header is repeated with its columns in another order"):
        words_read(path)


def test_a_bare_quotation_mark_does_not_swallow_rows(save):
    path = save([["trace", "key", "reply"], *[["t", '"', "on"], ["t", "a", "off"]] * 30])
    with pytest.raises(UserError, match="line 2: a quotation mark is not closed"):
        words_read(path)


def test_series_whose_labels_are_one_number_stay_apart(save):
    rows = [[label, step, step] for label in ("1", "01", "1.0", "+1", "a", "A") for step in range(10)]
    task = TableTask(path=save([["id", "x", "y"], *rows]), target="y", inputs="x", sequence="id")
    assert task.read_whole().lengths.tolist() == [10] * 6


@pytest.mark.parametrize(
    ("replies", "message", "numbers"),
    [
        (("0", "NA", "1"), "'NA' may be a word, or stand for no value", {0, 1}),
        (("1.1", "1.10", "2"), "may be two words, or one number", {1.1, 2}),
        (("1,5", "1,50", "2"), "may be two words, or one number", {1.5, 2}),
        (("1", "+1", "2"), "may be two words, or one number", {1, 2}),
        ((*map(str, range(25)), "None"), "'None' may be a word", set(range(25))),
    ],
)
def test_a_column_that_may_hold_words_or_numbers_must_be_named(tmp_path, replies, message, numbers):
    frame = frame_of(("a", "b"), replies)
    path = written(frame, tmp_path / "t.csv")
    with pytest.raises(UserError, match=rf"{message}.*task\.words.*task\.numbers"):
        words_read(path)
    assert words_read(path, words="reply")[1] == frame.reply.tolist()
    outputs = TableTask(path=path, **KEYS, numbers="reply").read_whole().outputs
    assert set(outputs[~np.isnan(outputs)]) == numbers


@pytest.mark.parametrize("sign", ["NaN", "None"])
@pytest.mark.parametrize("steps", [range(2), [11], range(11)], ids=["warm-up", "shifted", "final labels"])
def test_gaps_at_the_same_steps_of_every_series_are_gaps_and_are_counted(tmp_path, sign, steps):
    frame = frame_of(("a", "b"), ("0", "1", "1", "0", "2"))
    frame.loc[np.isin(frame.index % 12, steps), "reply"] = sign
    frame = pd.concat([frame.assign(trace=frame.trace + copy) for copy in "abcde"])
    data = TableTask(path=written(frame, tmp_path / "t.csv"), **KEYS).load(0)
    assert data.words.outputs == ((),)
    assert data.reading.remarks == (f"In 'reply', {sign!r} was read as no value in {30 * len(steps)} of the rows.",)


def test_a_count_that_is_padded_to_one_width_is_a_number(save):
    path = save([["x", "y"], *([f"{3 * row:02}", row] for row in range(60))])
    assert TableTask(path=path, target="y").read_whole().inputs.ravel().tolist() == list(range(0, 180, 3))


WRITERS = {
    "NumPy array.*numpy.load": lambda file: np.save(file, np.eye(3)),
    "npz archive": lambda file: np.savez(file, x=np.eye(3)),
    "MATLAB file.*loadmat": lambda file: scipy.io.savemat(file, {"x": np.eye(3)}),
    "pickle": lambda file: pickle.dump([1], file),
    "Feather": lambda file: pd.DataFrame({"y": [1]}).to_feather(file),
    "compressed": lambda file: file.write(gzip.compress(b"x,y")),
    "JSON.*read_json": lambda file: file.write(json.dumps([{"x": 1, "y": 2}], indent=1).encode()),
    "Abbadingo.*task.sequence": lambda file: file.write(b"4 2\n1 2 a b\n0 0\n0 3 b b a\n1 1 a\n"),
}


@pytest.mark.parametrize("named", WRITERS)
def test_other_formats_are_named_with_a_conversion(tmp_path, named):
    with (tmp_path / "t").open("wb") as file:
        WRITERS[named](file)
    with pytest.raises(UserError, match=named):
        TableTask(path=tmp_path / "t", target="y").load(0)


def test_two_spellings_that_recur_among_many_numbers_are_not_merged(save):
    path = save([["version", "y"], *([f"2.{row % 30}", row % 7] for row in range(120))])
    with pytest.raises(UserError, match=r"'2\.10' and '2\.1' may be two words"):
        TableTask(path=path, target="y").load(0)


@pytest.mark.parametrize("name", ["PAR1", "FEA1", "MATLAB 5"])
def test_a_column_named_like_a_binary_format_is_text(save, name):
    path = save([[name, "y"], *([row, row % 7] for row in range(40))])
    assert TableTask(path=path, target="y").load(0).input_names == (name,)
