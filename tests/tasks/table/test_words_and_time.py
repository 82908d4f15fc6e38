import numpy as np
import pytest

from w2c.runs.errors import UserError
from w2c.tasks.table.task import TableTask

OPS = ["None", "NA", "-", "add"]


def operations(**changes):
    rows = [[OPS[row % 4], row, "big" if row % 3 else ""] for row in range(60)]
    for row, word in changes.items():
        rows[int(row[1:])][0] = word
    return [["op", "x", "y"], *rows]


def test_only_an_empty_cell_is_a_gap_among_words(save):
    data = TableTask(path=save(operations()), target="y", inputs=["op", "x"]).load(0)
    assert (data.words.inputs, data.words.outputs) == ((("-", "NA", "None", "add"), ()), (("big",),))
    assert [data.words.words[code] for code in data.train.inputs[0, :4, 0]] == OPS
    assert np.isnan(data.train.outputs[0, :4, 0]).tolist() == [True, False, False, True]
    with pytest.raises(UserError, match="line 7, column 'op': the cell is empty"):
        TableTask(path=save(operations(r5="")), target="y", inputs=["op", "x"]).load(0)


def test_a_new_file_with_a_word_that_training_never_saw(save):
    words = TableTask(path=save(operations()), target="x", inputs="op").load(0).words
    with pytest.raises(UserError, match="line 7, column 'op': training never saw the word 'mul'"):
        TableTask(path=save(operations(r5="mul")), target="x", inputs="op").read_whole(words)


@pytest.mark.parametrize(("rows", "distinct"), [(60, 60), (4000, 1000)])
def test_free_text_and_too_many_words_are_refused(save, rows, distinct):
    table = [["remark", "y"], *([f"it was case {row % distinct} again", row] for row in range(rows))]
    with pytest.raises(UserError, match=f"'remark' holds {distinct:,} different texts"):
        TableTask(path=save(table), target="y", inputs="remark").load(0)


@pytest.mark.parametrize(("inputs", "header"), [([], ["x", "y"]), (None, ["year", "y"])])
def test_a_series_with_no_input(save, inputs, header):
    data = TableTask(path=save([header, *([row, row % 7] for row in range(60))]), target="y", inputs=inputs).load(0)
    assert (data.input_names, data.train.inputs.shape) == ((), (1, 36, 0))


def flow(save, times):
    return TableTask(path=save([["t", "x"], *([time, time % 7] for time in times)]), target="x", time="t").load(0)


def test_a_flow_is_held_out_in_stretches(save):
    data = flow(save, range(100))
    assert (data.flow, data.input_names) == (True, ("t",))
    spans = [part.inputs[:, [0, -1], 0].tolist() for part in (data.train, *data.test, *data.validation)]
    assert spans == [[[0, 29], [50, 79]], [[30, 39], [80, 89]], [[40, 49], [90, 99]]]


@pytest.mark.parametrize(("time", "cause"), [(49, "time repeats"), (3, "time runs backwards")])
def test_time_that_does_not_rise_is_refused(save, time, cause):
    with pytest.raises(UserError, match=rf"line 52, column 't': {cause} \({time} after 49\).*task.sequence"):
        flow(save, [*range(50), time, *range(51, 100)])


@pytest.mark.parametrize("alphabet", [("syn", "ack"), ("a", "#", "%", "//"), ("-", "None", "NA")])
def test_a_table_of_words_alone_keeps_every_row(tmp_path, alphabet):
    rows = [f"{alphabet[row % len(alphabet)]},{'ok' if row % 3 else 'no'}" for row in range(60)]
    (path := tmp_path / "t.csv").write_text("\n".join(["key,y", *rows[:9], "# a note", *rows[9:], "Logged on Monday"]))
    assert TableTask(path=path, target="y", inputs="key").read_whole().lengths.tolist() == [60]


def test_words_that_look_like_numbers_can_be_named(tmp_path):
    (path := tmp_path / "t.csv").write_text("x,code\n" + "1,200\n2,404\n3,200\n" * 15 + "4,timeout\n")
    with pytest.raises(UserError, match=r"name it in task\.words"):
        TableTask(path=path, target="code").load(0)
    assert TableTask(path=path, target="code", words="code").load(0).words.outputs == (("200", "404", "timeout"),)
