"""Every built-in task, through its config, against values worked out without its code."""

from pathlib import Path

import numpy as np
import pytest

from w2c.runs.catalog import resolve
from w2c.runs.seeds import stream
from w2c.tasks.numeric.generated import RuleTask

X = [3, 1, 4, 1, 5, 9, 2, 6]
SIGNED = [-3, 5, -7, -7, 2]
BITS = [1, 0, 1, 1, 0, 1, 0, 0]
PAIR = ([0, 0, 1, 1, 1], [0, 1, 0, 1, 1])
FORCE = [2, 0, -1, 3]

# task: (inputs, outputs); a tuple holds several columns
WORKED = {
    "identity": (X, X),
    "prev1": (X, [0, 3, 1, 4, 1, 5, 9, 2]),
    "prev2": (X, [0, 0, 3, 1, 4, 1, 5, 9]),
    "prev3": (X, [0, 0, 0, 3, 1, 4, 1, 5]),
    "prev4": (X, [0, 0, 0, 0, 3, 1, 4, 1]),
    "prev5": (X, [0, 0, 0, 0, 0, 3, 1, 4]),
    "sum_last2": (X, [3, 4, 5, 5, 6, 14, 11, 8]),
    "sum_last3": (X, [3, 4, 8, 6, 10, 15, 16, 17]),
    "sum_last4": (X, [3, 4, 8, 9, 11, 19, 17, 22]),
    "sum_last5": (X, [3, 4, 8, 9, 14, 20, 21, 23]),
    "sum_last6": (X, [3, 4, 8, 9, 14, 23, 22, 27]),
    "sum_last7": (X, [3, 4, 8, 9, 14, 23, 25, 28]),
    "sum_all": (X, [3, 4, 8, 9, 14, 23, 25, 31]),
    "diff_last2": (SIGNED, [-3, 8, -12, 0, 9]),
    "abs_current": (SIGNED, [3, 5, 7, 7, 2]),
    "abs_diff": (SIGNED, [3, 8, 12, 0, 9]),
    "diff_abs": (SIGNED, [3, 2, 2, 0, -5]),
    "max_seen": (X, [3, 3, 4, 4, 5, 9, 9, 9]),
    "min_seen": ([7, 8, 4, 5, 0, 3], [7, 7, 4, 4, 0, 0]),
    "bit_not": (BITS, [0, 1, 0, 0, 1, 0, 1, 1]),
    "bit_and": (PAIR, [0, 0, 0, 1, 1]),
    "bit_or": (PAIR, [0, 1, 1, 1, 1]),
    "bit_xor": (PAIR, [0, 1, 1, 0, 0]),
    "bit_shift_right": (BITS, [0, 1, 0, 1, 1, 0, 1, 0]),
    "xor": (BITS, [1, 1, 1, 0, 1, 1, 1, 0]),
    "parity_last2": (BITS, [1, 1, 1, 0, 1, 1, 1, 0]),
    "parity_last3": (BITS, [1, 1, 0, 0, 0, 0, 1, 1]),
    "parity_last4": (BITS, [1, 1, 0, 1, 0, 1, 0, 1]),
    "parity_all": (BITS, [1, 1, 0, 1, 1, 0, 0, 0]),
    "parity_zeros": (BITS, [0, 1, 1, 1, 0, 0, 1, 0]),
    "parity_index": (BITS, [0, 1, 0, 1, 0, 1, 0, 1]),
    "bit_dot_mod2": (PAIR, [0, 0, 0, 1, 0]),
    "alternating_last3": (BITS, [0, 1, 1, 0, 0, 1, 1, 0]),
    "alternating_last4": (BITS, [0, 0, 1, 0, 0, 0, 1, 0]),
    "add_mod3": ([2, 2, 1, 0, 2], [2, 1, 2, 2, 1]),
    "add_mod4": ([3, 3, 1, 2, 3], [3, 2, 3, 1, 0]),
    "add_mod5": ([4, 3, 4, 0, 4], [4, 2, 1, 1, 0]),
    "add_mod6": ([5, 4, 3, 1, 5], [5, 3, 0, 1, 0]),
    "add_mod7": ([6, 5, 4, 3, 2], [6, 4, 1, 4, 6]),
    "add_mod8": ([7, 6, 5, 4, 3], [7, 5, 2, 6, 1]),
    "base2_addition": (([1, 1, 0, 0], [1, 0, 1, 0]), [0, 0, 0, 1]),  # 3 + 5 = 8
    "base3_addition": (([2, 2, 0], [2, 1, 1]), [1, 1, 2]),  # 8 + 14 = 22
    "base4_addition": (([3, 1, 0], [2, 2, 1]), [1, 0, 2]),  # 7 + 26 = 33
    "base5_addition": (([4, 4, 1], [4, 0, 2]), [3, 0, 4]),  # 49 + 54 = 103
    "base6_addition": (([5, 2, 0], [3, 2, 4]), [2, 5, 4]),  # 17 + 159 = 176
    "base7_addition": (([6, 6, 0], [6, 6, 0]), [5, 6, 1]),  # 48 + 48 = 96
    "div3": (BITS, [0, 0, 1, 1, 1, 1, 0, 0]),  # 180 // 3 = 60
    "div5": (BITS, [0, 0, 1, 0, 0, 1, 0, 0]),  # 180 // 5 = 36
    "div7": (BITS, [0, 0, 0, 1, 1, 0, 0, 1]),  # 180 // 7 = 25
    "dithering": ([7, 8, 14, 0, 15, 1], [0, 1, 0, 0, 1, 1]),
    "evens_detector": ([0, 1, 4, 9, 6], [1, 0, 1, 0, 1]),
    "evens_counter": ([0, 1, 4, 9, 6], [1, 1, 2, 2, 3]),
    "square_detector": ([0, 1, 2, 4, 8, 9, 15, 16, 19], [1, 1, 0, 1, 0, 1, 0, 1, 0]),
    "equals_previous": ([0, 3, 3, 7, 3], [1, 0, 1, 0, 0]),
    "majority2": (BITS, [1, 0, 1, 1, 1, 1, 1, 0]),
    "majority3": ([2, 1, 2, 0, 1, 0], [2, 1, 2, 2, 1, 0]),
    "majority4": ([3, 2, 3, 1, 1, 1], [3, 2, 3, 3, 1, 1]),
    "balanced_parens": ([0, 1, 0, 0, 1, 1, 1, 0], [0, 1, 0, 0, 0, 1, 0, 0]),
    "bit_palindrome": (BITS, [1, 0, 1, 0, 0, 1, 0, 0]),
    "newton_freebody": (FORCE, [2, 4, 5, 9]),
    "newton_gravity": (FORCE, [1, 1, -1, -1]),
    "newton_spring": (FORCE, [2, 2, -1, 0]),  # velocities 2, 0, -3, 1
    "newton_magnetic": (([1, 0, 2], [0, 1, -1]), ([1, 2, 3], [0, 2, 4])),
    "max_last2": (X, [3, 3, 4, 4, 5, 9, 9, 6]),
    "min_last2": (X, [0, 1, 1, 1, 1, 5, 2, 2]),
    "ema": ([1.0, 0.5, -1.0], [0.2, 0.26, 0.008]),
    "free_fall": ([0.81, -0.19], [-0.09, -0.28]),
    "damped_spring": ([1.0, 0.0], [0.01, 0.0193]),
    "product_last2": ([0.5, -0.4, 0.25], [0.0, -0.2, -0.1]),
}


def built_in(name):
    return resolve("task", name, RuleTask)


def as_batch(columns):
    return np.array(columns if isinstance(columns, tuple) else [columns], dtype=float).T[None]


@pytest.mark.parametrize("name", WORKED)
def test_rule_gives_the_worked_values(name):
    inputs, outputs = WORKED[name]
    task = built_in(name)
    assert task.name == name
    np.testing.assert_allclose(task.apply_rule(as_batch(inputs)), as_batch(outputs), atol=1e-12)


def test_every_config_has_worked_values():
    configs = (Path(__file__).parents[3] / "conf" / "task").glob("*.yaml")
    assert {path.stem for path in configs if ".RuleTask" in path.read_text()} == set(WORKED)
    assert len(WORKED) == 62 + 6 + 1


@pytest.mark.parametrize("base", range(2, 8))
def test_addition_agrees_with_integer_arithmetic(base):
    task = built_in(f"base{base}_addition")
    inputs = task.draw_inputs(stream(base, "test"), 200, 10)
    places = base ** np.arange(10)
    np.testing.assert_array_equal(task.apply_rule(inputs)[:, :, 0] @ places, inputs.sum(axis=2) @ places % base**10)


@pytest.mark.parametrize("divisor", [3, 5, 7])
def test_division_agrees_with_integer_arithmetic(divisor):
    task = built_in(f"div{divisor}")
    inputs = task.draw_inputs(stream(divisor, "test"), 200, 30)
    places = 2 ** np.arange(30)[::-1]
    np.testing.assert_array_equal(task.apply_rule(inputs)[:, :, 0] @ places, inputs[:, :, 0] @ places // divisor)


def test_palindrome_inputs_start_with_a_palindrome_of_every_size():
    task = built_in("bit_palindrome")
    hits = task.apply_rule(task.draw_inputs(stream(0, "test"), 2000, 10))[:, 1:, 0]
    assert hits.any(axis=1).all()
    assert (hits.mean(axis=0) > 0.1).all()
