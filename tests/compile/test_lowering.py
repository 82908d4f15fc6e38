"""Compiled weights give the interpreter's logits in stock GPT-2, and what has no such form is refused by name."""

import math

import numpy as np
import pytest
import torch
from transformers import GPT2Config, GPT2LMHeadModel

from w2c import drasp
from w2c.compile.lowering.factors import factorise
from w2c.compile.lowering.gpt2 import compile_weights
from w2c.compile.lowering.precision import PRECISIONS
from w2c.compile.lowering.wiring import NotCompilableError
from w2c.drasp import Program, aggregate, distance, element_wise_op, pos, project, select, token
from w2c.drasp.learnt import LearntRotary, LearntScale

BOS, POSITIONS = 4, 12
histogram = aggregate(v=token)
previous = aggregate(select(q=pos, k=pos, op=lambda q, k: 40 * (k == q - 1)), token)
count = element_wise_op(
    aggregate(select(q=token, k=token, op=lambda q, k: 40 * (k == q) * (k < BOS) + 40 * (k == BOS)), token),
    op=drasp.count_from(BOS, POSITIONS),
)


def branches(h, t):
    if h[0] > h[1] and not t[2]:
        return [h[2], 1]
    return [min(h[0], h[3]), -h[1]]


def of(op, *inputs):
    return element_wise_op(inputs or histogram, op=op)


VARIABLES = {
    "two layers": aggregate(select(q=token, k=previous, op=lambda q, k: 3 * (k == q) + 0.5 * k), token),
    "distance": aggregate(select(k=distance, op=lambda k: -0.7 * k), token),
    "distance by token": aggregate(select(q=token, k=distance, op=lambda q, k: 4 * (k == q)), token),
    "distance by position": aggregate(select(q=pos, k=distance, op=lambda q, k: 4 * (k == q // 2)), token),
    "minus infinity": aggregate(select(k=token, op=lambda k: np.where(k == 1, -np.inf, k)), pos),
    "window": aggregate(v=token, window=3),
    "both ways, then causal": aggregate(v=aggregate(select(k=pos, op=lambda k: 0.3 * k), token, both_ways=True)),
    "exists": of(drasp.exists()),
    "for_all": of(drasp.for_all(0.7)),
    "harden": of(drasp.harden),
    "harden, wider than pairs": of(drasp.harden, of(drasp.combine, pos, histogram)),
    "sharpen": of(drasp.sharpen(2)),
    "sharpen more": of(drasp.sharpen(5)),
    "sharpen rare flags": of(drasp.sharpen(2), aggregate(v=of(lambda t, p: t * (p[2] + p[9]), token, pos))),
    "pair_sum of flags": of(drasp.pair_sum(4), token, of(drasp.exists())),
    "balance": of(drasp.balance(0, 1)),
    "equal": of(drasp.equal, previous, histogram),
    "difference": of(drasp.difference(3), pos, aggregate(v=pos)),
    "pair_sum": of(drasp.pair_sum(4), token, histogram),
    "count": count,
    "position minus count": of(drasp.subtract(POSITIONS, lowest=-1), pos, count),
    "sum of means": of(drasp.add(7), histogram, previous),
    "selector on a count": aggregate(select(q=count, k=pos, op=lambda q, k: 9 * (k == q)), token),
    "quotient": of(lambda h: (h[0] - h[1]) / h[BOS]),
    "rounded quotient": of(lambda h: np.eye(3)[round(h[0] / h[BOS]) % 3]),
    "table": of(lambda t, p: [math.gcd(int(t.argmax()), int(p.argmax())), 1], token, pos),
    "branches": of(branches, histogram, token),
    "argmax": of(lambda p, t: np.arange(4) == (p.argmax() + t.argmax()) % 4, previous, token),
    "numpy": of(lambda h: np.concatenate([np.where(h > 0.31, h, -1), np.array([h.max(), np.exp(h[:2].sum())])])),
}
CURVES = [name for name in VARIABLES if name.startswith(("sharpen", "pair_sum", "numpy"))]  # They are piecewise linear.


def width(variable):
    probe = Program([project(variable, op=lambda v, out: 0)], BOS + 1, POSITIONS, {"it": variable})
    return probe.trace([BOS])["it"].shape[1]


def readout(variable, **options):
    weights = np.random.default_rng(0).normal(size=(width(variable), options.get("outputs", BOS + 1)))
    return Program([project(variable, op=weights)], BOS + 1, POSITIONS, {"culprit": variable}, **options)


def stock_logits(program, dtype, ids, offset):
    compiled = compile_weights(program, PRECISIONS[dtype])
    model = GPT2LMHeadModel(GPT2Config(**compiled["config"])).to(getattr(torch, dtype)).eval()
    model.load_state_dict({name: torch.from_numpy(weight) for name, weight in compiled["weights"].items()})
    with torch.no_grad():
        return model(torch.tensor(ids), position_ids=offset + torch.arange(ids.shape[1])[None]).logits.numpy()


def inputs(length, rows=24):
    return np.c_[np.full(rows, BOS), np.random.default_rng(length).integers(BOS, size=(rows, length - 1))]


@pytest.mark.parametrize(
    ("name", "dtype", "offset"),
    [(name, "float64", 2) for name in VARIABLES] + [(name, "float32", 0) for name in VARIABLES if name not in CURVES],
)
def test_the_model_gives_the_programs_logits(name, dtype, offset):
    program, ids = readout(VARIABLES[name]), inputs(POSITIONS - offset)
    wanted = np.stack([program.run(row, offset) for row in ids])
    assert np.ptp(wanted, axis=(0, 1)).max() > 0.1
    tolerance = 1e-3 if dtype == "float32" or name in CURVES else 1e-8
    np.testing.assert_allclose(stock_logits(program, dtype, ids, offset), wanted, atol=tolerance)


@pytest.mark.parametrize(("compare", "at_tie"), [(np.greater, 0), (np.greater_equal, 1)])
def test_a_small_threshold_lies_where_it_is_written(compare, at_tie):
    shares = 0.001 * np.array([0.999, 1, 1.001, 0, 1000])
    share = of(lambda t: [t @ shares], token)
    program = Program([project(of(lambda x: compare(x, 0.001), aggregate(v=share)), op=np.eye(1, 5))], 5, POSITIONS)
    logits = stock_logits(program, "float32", np.arange(5)[:, None], 0)
    assert logits[:, 0, 0] == pytest.approx([0, at_tie, 1, 0, 1], abs=1e-3)


def test_a_balance_sets_one_flag_just_beyond_its_tolerance():
    shares = np.array([[0.501001, 0.5], [0.501003, 0.5], [0.5, 0.501003], [1, 0], [0, 1]])
    pair = aggregate(v=of(lambda t: t @ shares, token))
    program = Program([project(of(drasp.balance(0, 1), pair), op=np.eye(3, 5))], 5, POSITIONS)
    logits = stock_logits(program, "float32", np.arange(5)[:, None], 0)
    assert logits[:, 0].sum(-1) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("dtype", PRECISIONS)
def test_ties_go_to_the_first_output_and_zero_is_not_above_zero(dtype):
    program, ids = (
        Program([project(histogram, op=lambda v, out: 1 * (out == v))], BOS + 1, POSITIONS),
        inputs(POSITIONS),
    )
    counts, logits = np.eye(BOS + 1)[ids].cumsum(1), stock_logits(program, dtype, ids, 0)
    assert (logits.argmax(-1) == counts.argmax(-1)).all()
    assert ((logits > 0) == (counts > 0)).all()


@pytest.mark.parametrize("outputs", [2, 9])
def test_padding_and_another_number_of_outputs(outputs):
    program, ids = readout(histogram, outputs=outputs, padding=1), inputs(POSITIONS)
    logits = stock_logits(program, "float32", ids, 0)
    np.testing.assert_allclose(logits[..., :outputs], [program.run(row) for row in ids], atol=1e-3)
    assert logits.argmax(-1).max() < outputs


@pytest.mark.parametrize(
    ("culprit", "cause"),
    [
        (of(lambda h: math.gamma(1 + h[0])), "real value"),
        (of(lambda h: np.sort(h)), "sort"),
        (of(lambda h: h[0] / (h[1] - h[2])), "either side of 0"),
        (of(lambda h: np.log(h[0])), "not finite"),
        (of(lambda h: h[99]), "IndexError"),
        (of(LearntScale({})), "learnt part"),
        (select(k=token, op=LearntRotary({})), "rotary"),
        (select(k=token, op=np.zeros(2)), "shape"),
    ],
)
def test_a_refusal_names_the_statement(culprit, cause):
    variable = aggregate(culprit, token) if isinstance(culprit, drasp.nodes.Selector) else culprit
    program = Program([project(variable, op=lambda v, out: 1)], BOS + 1, POSITIONS, {"culprit": culprit})
    with pytest.raises(NotCompilableError, match=f"statement culprit .*{cause}"):
        compile_weights(program, PRECISIONS["float32"])


@pytest.mark.parametrize(
    ("formula", "inner"),
    [(lambda q, k: 0 * q * k, 0), (lambda q, k: 5 * ((q - k) % 3 == 0), 3), (lambda q, k: np.cos(q - k), 2)],
)
def test_a_matrix_passes_through_few_dimensions(formula, inner):
    left, right = factorise(matrix := 1.0 * formula(*np.indices((40, 30))))
    assert len(right) == inner
    np.testing.assert_allclose(left @ right, matrix, atol=1e-12)
