import itertools
import json

import pytest

from w2c.decompile.inputs import ModelOrigin, draw_inputs, find_model
from w2c.decompile.source import InMemory
from w2c.runs.catalog import configure
from w2c.runs.errors import UserError
from w2c.tasks.tokens.base import SplitSizes

SIZES = SplitSizes(100, 100, 100)


def rotary_splits(name, max_length):
    task = configure("task", name, max_length=max_length)
    return draw_inputs(task, find_model("small_llama", task, None, "cpu"), SIZES, 0).splits


def assert_all_differ(*splits):
    strings = [example.input_ids for split in splits for example in split]
    assert len(strings) == len(set(strings))


def test_a_rotary_model_is_not_tested_on_its_fitted_tokens_at_another_offset(tmp_path):
    words = itertools.product(itertools.product((0, 1), repeat=5), range(9))
    (tmp_path / "data.json").write_text(json.dumps([{"input_ids": ids, "position_offset": at} for ids, at in words]))
    config = configure("model", "small_llama").config(configure("task", "tomita1"))
    task = configure("task", "sequences", path=tmp_path / "data.json")
    splits = draw_inputs(task, ModelOrigin(InMemory(name="model"), None, config, None), SIZES, 0).splits
    assert_all_differ(splits.fit, splits.validation, splits.test)
    assert (len(splits.fit), len(splits.validation), len(splits.test)) == (12, 10, 10)


def test_a_rotary_models_test_counts_each_string_once():
    splits = rotary_splits("aastar", 150)
    assert_all_differ(splits.fit, splits.test)
    with pytest.raises(UserError, match="different sequences, and needs at least 12"):
        rotary_splits("aaaastar", 50)
