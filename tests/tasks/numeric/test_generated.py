import dataclasses

import numpy as np
import pytest

from w2c.runs.catalog import resolve
from w2c.runs.errors import UserError
from w2c.runs.seeds import stream
from w2c.tasks.numeric.data import NumericTask, Sequences
from w2c.tasks.numeric.generated import RuleTask

USER_RULES = """
def doubled(x): return [2 * value for value in x]
def short(x): return x[1:]
def words(x): return ["no"] * len(x)
def broken(x): return 1 / 0
def infinite(x): return [float("inf")] * len(x)
def flat(rng, count, length): return rng.integers(0, 2, (count, length))
def fractions(rng, count, length): return rng.random((count, length, 1))
constant = 3
"""


@pytest.fixture
def user_task(tmp_path, monkeypatch):
    (tmp_path / "my_rules.py").write_text(USER_RULES)
    monkeypatch.syspath_prepend(tmp_path)
    return RuleTask(name="mine", rule="my_rules.doubled", inputs={"x": (0, 3)})


def test_splits_have_the_sizes_that_judge_a_task():
    task = resolve("task", "newton_magnetic", RuleTask)
    data = task.load(0)
    assert isinstance(task, NumericTask)
    assert (data.input_names, data.output_names, data.generated) == (("a", "b"), ("p", "q"), True)
    shapes = [part.outputs.shape for part in (data.train, *data.validation, *data.test)]
    assert shapes == [(4096, 10, 2), (512, 10, 2), (128, 50, 2), (10_000, 10, 2), (1000, 50, 2)]
    assert data.test[1].scored.all()
    assert (data.train.inputs.min(), data.train.inputs.max()) == (-10, 10)


def test_splits_are_independent_and_repeatable():
    task = resolve("task", "ema", RuleTask)
    data = task.load(3)
    values = np.concatenate([part.inputs.ravel() for part in (data.train, *data.validation, *data.test)])
    assert len(np.unique(values)) == len(values)
    np.testing.assert_array_equal(task.load(3).test[1].inputs, data.test[1].inputs)
    assert not np.array_equal(task.load(4).train.inputs, data.train.inputs)


def test_a_task_without_a_long_length_has_one_part():
    data = resolve("task", "bit_palindrome", RuleTask).load(0)
    assert (len(data.validation), len(data.test)) == (1, 1)


def test_context_padding_and_gaps_are_not_scored():
    outputs = np.array([[1, 2, np.nan, 4, 5]], dtype=float)[:, :, None]
    part = Sequences(np.zeros((1, 5, 1)), outputs, lengths=np.array([4]), scored_from=np.array([1]))
    assert part.scored[0, :, 0].tolist() == [False, True, False, True, False]


def test_a_users_rule_is_found_by_its_path(user_task):
    inputs = user_task.draw_inputs(stream(0, "test"), 50, 4)
    assert set(inputs.ravel()) == {0, 1, 2, 3}
    np.testing.assert_array_equal(user_task.apply_rule(inputs), 2 * inputs)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rule": "doubled"}, "module.function"),
        ({"rule": "no_such_module.f"}, "cannot be imported"),
        ({"rule": "my_rules.constant"}, "not a function"),
        ({"rule": "my_rules.short"}, "must return 10 numbers"),
        ({"rule": "my_rules.words"}, "must return 10 numbers"),
        ({"rule": "my_rules.broken"}, "ZeroDivisionError"),
        ({"rule": "my_rules.infinite"}, "infinity"),
        ({"params": {"k": 1}}, "unexpected keyword"),
        ({"sampler": "my_rules.flat"}, "of shape"),
        ({"sampler": "my_rules.fractions"}, "decimal point"),
        ({"inputs": {"x": (3, 0)}}, "lowest, highest"),
        ({"inputs": {"y": (0, 1)}}, "different names"),
        ({"length": 50}, "long_length"),
    ],
)
def test_mistakes_in_a_users_task_are_named(user_task, change, message):
    with pytest.raises(UserError, match=message):
        dataclasses.replace(user_task, **change).load(0)
