"""Rewrites a program without one of its caps, floors or conditions, for when no row tests the constant in it."""

from collections.abc import Iterator
from dataclasses import replace

from w2c.discrete.extract.program import Computed, StepProgram
from w2c.expr.algebra import ZERO, simplify
from w2c.expr.tree import Call, Const, Expr, Var, call, substitute, variables


def uncapped(program: StepProgram) -> Iterator[StepProgram]:
    """Yield the programs in which one `min`, `max` or condition has lost a side. Most of them are wrong."""
    for place, result in enumerate(program.results):
        for changed in _with_a_side_less(result):
            results = (*program.results[:place], simplify(changed), *program.results[place + 1 :])
            yield replace(program, results=results).pruned()
    for place, variable in enumerate(program.variables):
        if isinstance(variable.definition, Computed):
            for changed in _with_a_side_less(variable.definition.formula):
                own = replace(variable, definition=Computed(simplify(changed)))
                before, after = program.variables[:place], program.variables[place + 1 :]
                yield replace(program, variables=(*before, own, *after)).pruned()


def _with_a_side_less(expr: Expr) -> Iterator[Expr]:
    """Yield each expression that has one `min`, `max` or condition replaced by one of its sides."""
    if not isinstance(expr, Call):
        return
    if expr.op == "where":
        yield from expr.args[1:]
    for place, arg in enumerate(expr.args):
        before, after = expr.args[:place], expr.args[place + 1 :]
        if expr.op in ("min", "max"):
            yield (rest := Call(expr.op, before + after) if len(expr.args) > 2 else (before + after)[0])
            # A large factor makes a switch of a variable, as in `min(count, 12 * x)`.
            for name in sorted(variables(arg)):
                if isinstance(at_zero := simplify(substitute(arg, {name: ZERO})), Const):
                    yield call("where", call("eq", Var(name), ZERO), at_zero, rest)
        yield from (Call(expr.op, (*before, changed, *after)) for changed in _with_a_side_less(arg))
