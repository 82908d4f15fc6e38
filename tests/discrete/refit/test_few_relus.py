"""Piecewise-linear recurrences: a sub-MLP is fitted to the end, and then read from its weights."""

from dataclasses import replace

import numpy as np
import pytest

from w2c.discrete.extract.emit import to_source
from w2c.discrete.extract.extractor import ProgramExtractor
from w2c.discrete.network.modules import SubMLP
from w2c.discrete.refit.few_relus import with_few_relus
from w2c.discrete.refit.seeds import as_trained
from w2c.discrete.refit.weights import solve_head
from w2c.discrete.sizes import OneSize
from w2c.discrete.train.space import search_space
from w2c.tasks.numeric.data import Sequences


class NoRegression:
    def fit(self, columns, target, tolerance):
        return []


def prices(seed):
    rng = np.random.default_rng(seed)
    close = 100 + rng.normal(size=300).cumsum()
    return close + rng.uniform(0, 1, 300), close - rng.uniform(0, 1, 300), close


def smoothed(values, gain):
    total = 0.0
    return np.array([total := gain * total + (1 - gain) * value for value in values])


def true_range(high, low, close):
    before = np.append(0, close[:-1])
    return smoothed(np.max([high - low, abs(high - before), abs(low - before)], axis=0), 6 / 7)


def uneven(high, low, close):
    return smoothed(np.maximum(0.7 * (high - close) - 0.45 * (close - low), 0.1), 0.5)


def refitted(outputs, **model):
    """Start from random ReLUs on the present inputs, so that a lag has to be found."""
    size, rng = OneSize(offset_heads=3, sub_mlps=1, arity=3, feedback=True, **model), np.random.default_rng(0)
    data = Sequences.whole(np.column_stack(prices(0))[None], outputs[None, :, None])
    space = search_space(data, size.sizes[0], size, from_zeros=False)
    start = solve_head([SubMLP(space.sources[:3], rng.normal(size=(4, 10)), rng.normal(size=9))], space)
    return with_few_relus(start, space, rng), space, data


@pytest.mark.parametrize("rule", [true_range, uneven])
def test_the_program_is_read_from_the_weights_and_holds_on_fresh_inputs(rule):
    fit, space, data = refitted(rule(*prices(0)))
    extractor = ProgramExtractor(NoRegression(), data.inputs, data.lengths, (("high", "low", "close"), ("y",)))
    member = as_trained(fit.network, space, 0, 0)

    def run(member):
        extraction, names = extractor.extract(member), {}
        assert (extraction.method, extraction.program.size < 30) == ("weights", True)
        exec(to_source(extraction.program, False), names)
        return np.array(names["run"](*(column.tolist() for column in prices(1))))

    np.testing.assert_allclose(run(member), rule(*prices(1)), atol=1e-9)
    changed = replace(fit.network, head=0.5 * fit.network.head)  # The formula follows the network, and not the labels.
    assert not np.allclose(run(replace(member, network=changed)), rule(*prices(1)), atol=1e-2)


def test_a_rounded_corner_is_not_taken_for_a_kink():
    high, _, close = prices(0)
    assert not refitted(smoothed(np.hypot(high - np.roll(close, 1), 0.05), 0.5))[0].settled


def test_no_relu_learns_a_wrong_row_by_heart():
    high, low, _ = prices(0)
    outputs = high - low
    outputs[40 + np.argmax(outputs[40:])] += 1
    assert not refitted(outputs)[0].settled


def test_masks_hold():
    fit = refitted(true_range(*prices(0)), forbid=("offset->mlp", "feedback->output"))[0]
    assert "feedback" not in [column.kind for column in fit.network.columns]
    assert all(source.kind != "offset" for mlp in fit.network.sub_mlps for source in mlp.sources)
