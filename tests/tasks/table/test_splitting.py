from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from w2c.runs.catalog import configure
from w2c.runs.errors import UserError
from w2c.tasks.numeric.data import NumericTask
from w2c.tasks.table.splitting import Series, split
from w2c.tasks.table.task import TableTask


def test_one_series_is_held_out_by_time(rows, save):
    task = configure("task", "table", path=save(rows), target="CHANGE")
    data = task.load(0)
    assert isinstance(task, NumericTask)
    assert (data.input_names, data.output_names, data.generated) == (("close", "volume"), ("CHANGE",), False)
    parts = (data.train, *data.validation, *data.test)
    assert [(part.scored_from[0], part.lengths[0]) for part in parts] == [(0, 37), (37, 48), (48, 60)]
    assert [part.inputs.shape[1] for part in parts] == [37, 48, 60]
    assert any("'date', 'shop'" in note for note in data.notes)


def test_interleaved_sequences_are_told_apart_and_held_out_whole(save):
    body = [[f"2020-01-{day:02}", unit, 100 * unit + day, -day] for day in range(1, 9) for unit in range(10, 0, -1)]
    data = TableTask(path=save([["date", "unit", "x", "y"], *body[:-1]]), target="y", sequence="unit").load(0)
    assert data.input_names == ("x",)
    assert (len(data.train), len(data.validation[0])) == (6, 2)
    (test,) = data.test
    assert test.inputs[:, :, 0].tolist() == [list(range(201, 209)), [*range(101, 108), 0]]
    assert test.lengths.tolist() == [8, 7]
    assert np.isnan(test.outputs[1, 7, 0])


@given(st.lists(st.integers(1, 40), max_size=12), st.integers(0, 5))
def test_every_known_row_is_scored_in_exactly_one_part(lengths, warm_up):
    lengths = np.array([40, *lengths])
    numbers = np.arange(lengths.sum(), dtype=float)
    outputs = np.where(np.concatenate([np.arange(length) for length in lengths]) < warm_up, np.nan, numbers)
    parts = split(Series("table", numbers[:, None], outputs[:, None], lengths))
    scored = np.concatenate([part.outputs[part.scored] for part in parts])
    assert sorted(scored) == outputs[~np.isnan(outputs)].tolist()
    assert all(np.array_equal(part.inputs[part.scored], part.outputs[part.scored]) for part in parts)


def test_too_few_rows(rows, save):
    with pytest.raises(UserError, match="too few rows: 27"):
        TableTask(path=save(rows[:30]), target="change").load(0)


def test_padding_past_the_limit_is_refused():
    lengths = np.array([20_000] + [2] * 5_000)
    series = Series("table", np.zeros((lengths.sum(), 1)), np.zeros((lengths.sum(), 1)), lengths)
    with pytest.raises(UserError, match="which is the limit"):
        series.padded(lengths)


def test_real_series(shared: Path):
    data = TableTask(path=shared / "data/series/sp500_momentum20.csv", target="mom20", inputs="close").load(0)
    close, momentum = data.test[0].inputs[0, :, 0], data.test[0].outputs[0, :, 0]
    np.testing.assert_allclose(momentum[20:], close[20:] - close[:-20], atol=0.011)
