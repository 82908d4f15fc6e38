"""Builds and simplifies expressions. Sums are kept flat, with like terms collected."""

from collections.abc import Iterable
from fractions import Fraction

from w2c.expr.operators import OPERATORS, OPPOSITE
from w2c.expr.tree import Call, Const, Expr, Lookup, Number, call, const, evaluate, is_truth, size

ZERO, ONE = const(0), const(1)


def terms_of(expr: Expr) -> dict[Expr, Number]:
    """Return the weight of each term of `expr`, read as a sum. The constant is the weight of `ONE`."""
    if isinstance(expr, Const):
        return {ONE: expr.value}
    if isinstance(expr, Call) and expr.op == "add":
        return _collect((Fraction(1), arg) for arg in expr.args)
    if isinstance(expr, Call) and expr.op == "mul" and isinstance(expr.args[0], Const):
        rest = expr.args[1] if len(expr.args) == 2 else Call("mul", expr.args[1:])
        return _collect([(expr.args[0].value, rest)])
    return {expr: Fraction(1)}


def _collect(parts: Iterable[tuple[Number | int, Expr]]) -> dict[Expr, Number]:
    terms: dict[Expr, Number] = {}
    for weight, part in parts:
        for term, inner in terms_of(part).items():
            terms[term] = terms.get(term, Fraction(0)) + weight * inner
    return terms


def weighted_sum(parts: Iterable[tuple[Number | int, Expr]]) -> Expr:
    """Return the sum of (weight, term) pairs in their order, but with a positive term first and the constant last."""
    terms = [(term, weight) for term, weight in _collect(parts).items() if weight != 0]
    terms.sort(key=lambda item: item[0] == ONE)
    lead = next((index for index, (_, weight) in enumerate(terms) if weight > 0), 0)
    terms[: lead + 1] = terms[lead : lead + 1] + terms[:lead]
    summands = [_scaled(weight, term) for term, weight in terms]
    return ZERO if not summands else summands[0] if len(summands) == 1 else Call("add", tuple(summands))


def _scaled(weight: Number, term: Expr) -> Expr:
    if term == ONE:
        return const(weight)
    return term if weight == 1 else call("mul", const(weight), *flattened("mul", [term]))


def flattened(op: str, args: Iterable[Expr]) -> list[Expr]:
    """Return `args`, with each that is itself a call of `op` replaced by its own arguments."""
    return [part for arg in args for part in (arg.args if isinstance(arg, Call) and arg.op == op else [arg])]


def sides(expr: Expr) -> tuple[Expr, Expr]:
    """Return `left` and `right` with `expr == left - right`. Only a lone constant may have a minus sign."""
    terms = terms_of(expr)
    constant = terms.pop(ONE, Fraction(0))
    left = [(weight, term) for term, weight in terms.items() if weight > 0]
    right = [(-weight, term) for term, weight in terms.items() if weight < 0]
    if not left or (right and constant > 0):
        return weighted_sum([*left, (constant, ONE)]), weighted_sum(right)
    return weighted_sum(left), weighted_sum([*right, (-constant, ONE)])


def negate(test: Expr) -> Expr:
    """Return the logical negation of `test`."""
    if isinstance(test, Call) and test.op in OPPOSITE:
        return Call(OPPOSITE[test.op], test.args)
    if isinstance(test, Call) and test.op in ("and", "or"):
        return Call("or" if test.op == "and" else "and", tuple(negate(arg) for arg in test.args))
    return call("eq", test, ZERO)


def conditional(test: Expr, yes: Expr, no: Expr) -> Expr:
    """Return `yes if test else no`, written with `and` and `or` where the branches are truth values."""
    if yes == no:
        return yes
    if yes in (ZERO, ONE) and no in (ZERO, ONE):
        return test if yes == ONE else negate(test)
    for fixed, other, reached in ((no, yes, test), (yes, no, negate(test))):
        if is_truth(other) and fixed in (ZERO, ONE):
            return call("and", reached, other) if fixed == ZERO else call("or", negate(reached), other)
    return call("where", test, yes, no)


def simplify(expr: Expr) -> Expr:
    """Fold constants, flatten sums and products, and collect like terms."""
    if isinstance(expr, Lookup):
        table = Lookup(tuple(simplify(arg) for arg in expr.args), expr.entries, expr.default)
        return const(float(evaluate(table, {}))) if all(isinstance(arg, Const) for arg in table.args) else table
    if not isinstance(expr, Call):
        return expr
    args = [simplify(arg) for arg in expr.args]
    if expr.op == "add":
        return weighted_sum((1, arg) for arg in args)
    if expr.op == "mul":
        return _product(args)
    if expr.op == "div" and isinstance(args[1], Const):
        return weighted_sum([(1 / args[1].value if args[1].value else 0, args[0])])
    if all(isinstance(arg, Const) for arg in args):
        return const(float(evaluate(Call(expr.op, tuple(args)), {})))
    if expr.op == "where" and isinstance(args[0], Const):
        return args[1] if args[0].value else args[2]
    if expr.op in ("and", "or") and all(is_truth(arg) or arg in (ZERO, ONE) for arg in args):
        decided, neutral = (ZERO, ONE) if expr.op == "and" else (ONE, ZERO)
        if decided in args or len(args := [arg for arg in args if arg != neutral]) == 1:
            return decided if decided in args else args[0]
    if expr.op == "where" and is_truth(args[0]):
        return conditional(*args)
    if expr.op in ("max", "min", "and", "or"):
        args = list(dict.fromkeys(flattened(expr.op, args)))
        if len(args) == 1 and not OPERATORS[expr.op].truth:
            return args[0]
    return Call(expr.op, tuple(args))


def absorbed(total: Expr) -> Expr:
    """Move the rest of a sum inside a max or min if that is shorter: `b + max(a - b, 0)` becomes `max(a, b)`."""
    options = [total]
    for term, weight in terms_of(total).items():
        if isinstance(term, Call) and term.op in ("max", "min"):
            op = term.op if weight > 0 else {"max": "min", "min": "max"}[term.op]
            options.append(
                Call(op, tuple(weighted_sum([(1, total), (-weight, term), (weight, arg)]) for arg in term.args))
            )
    return min(options, key=size)


def _product(args: list[Expr]) -> Expr:
    weight: Number = Fraction(1)
    factors: list[Expr] = []
    for factor in flattened("mul", args):
        if isinstance(factor, Const):
            weight *= factor.value
        else:
            factors.append(factor)
    return weighted_sum([(weight, ONE if not factors else factors[0] if len(factors) == 1 else call("mul", *factors))])
