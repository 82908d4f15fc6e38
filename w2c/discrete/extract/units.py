"""Writes smooth units as formulas. Their constants are the network's own, so they are read off and not regressed."""

from collections.abc import Callable

from w2c.discrete.network.graph import HardNetwork
from w2c.discrete.network.modules import Module
from w2c.discrete.network.smooth import SmoothUnit
from w2c.expr.algebra import ONE, ZERO, simplify, terms_of, weighted_sum
from w2c.expr.tree import Call, Expr, Number, Var, call, const, size
from w2c.symreg.constants import simplest_between

LAST_BITS = 4e-16  # A float stands for any number within this share of it.


def read_off(network: HardNetwork, output: int, name: Callable[[Module], str], guarded: bool) -> Expr:
    """Return the formula of one output of a network of smooth units.

    Args:
        network: The network.
        output: The index of the output.
        name: Gives the variable that holds a module which is not a smooth unit.
        guarded: Whether dividing by a bare column gives 0 where that column is 0, as it is before a series starts.
    """
    weights = network.head[:, output].tolist()
    parts = [
        _term(_number(weight), column, name, guarded)
        for column, weight in zip(network.columns, weights, strict=False)
        if weight
    ]
    total = weighted_sum([*((1, part) for part in parts), (_number(weights[-1]), ONE)])
    return min(total, _factored(total), key=size)


def _number(value: float) -> Number:
    return simplest_between(value - LAST_BITS * abs(value), value + LAST_BITS * abs(value))


def _term(weight: Number, module: Module, name: Callable[[Module], str], guarded: bool) -> Expr:
    """Return the formula for `weight` times the module's column."""
    if not isinstance(module, SmoothUnit):
        return weighted_sum([(weight, Var(name(module)))])

    def argument(unit: SmoothUnit) -> Expr:
        parts = zip(unit.weights, unit.sources, strict=True)
        return weighted_sum([*((1, _term(_number(w), s, name, guarded)) for w, s in parts), (_number(unit.bias), ONE)])

    above: list[Expr] = []
    below: list[SmoothUnit] = []
    for factor in module.sources if module.function == "product" else (module,):
        if not isinstance(factor, SmoothUnit) or factor.function == "product":
            above.append(_term(const(1).value, factor, name, guarded))
        elif factor.function == "inverse":
            below.append(factor)
        else:
            inner = argument(factor)
            above.append(call("eq", inner, ZERO) if factor.function == "is_zero" else call(factor.function, inner))
    if not below:
        return simplify(call("mul", const(weight), *above))
    divide = "div" if guarded and not all(unit.bias for unit in below) else "over"
    top, bottom = (
        simplify(call("mul", const(max(weight, -weight)), *above)),
        simplify(call("mul", *map(argument, below))),
    )
    return weighted_sum([(1 if weight > 0 else -1, call(divide, top, bottom))])


def _factored(total: Expr) -> Expr:
    """Factor out a weight and a factor that all terms share, as in `3.7 * x * (1 - x)` for `3.7 * x - 3.7 * x * x`."""
    terms = terms_of(total)
    factors = [list(term.args) if isinstance(term, Call) and term.op == "mul" else [term] for term in terms]
    shared = [factor for factor in factors[0] if all(factor in other for other in factors)][:1]
    if len(terms) < 2 or len({abs(weight) for weight in terms.values()}) > 1 or max(terms.values()) < 0:
        return total
    for own in factors if shared else []:
        own.remove(shared[0])
    signs = (1 if weight > 0 else -1 for weight in terms.values())
    inner = weighted_sum((sign, simplify(call("mul", ONE, *own))) for sign, own in zip(signs, factors, strict=True))
    lead = max(terms.values())
    outside = ([const(lead)] if lead != 1 else []) + shared
    return call("mul", *outside, inner) if outside else total
