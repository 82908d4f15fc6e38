"""Finds constants that no row tests: with another value the file is right on every row, yet is another program.

A constant is moved by a tenth, or a whole number by at least 1. Lags, windows and the choice between columns that are
always equal are not questioned: the shortest program that fits is taken.
"""

import ast
from collections.abc import Iterator, Sequence

from w2c.discrete.evaluate.execute import run_as_judged
from w2c.discrete.evaluate.scores import Comparison, labels, wrong_steps
from w2c.discrete.evaluate.selection import shortened
from w2c.discrete.extract.reading import formulas_in
from w2c.discrete.metrics import CallingConvention, OpenQuestion
from w2c.discrete.proof.inputs import CoveredInputs
from w2c.discrete.proof.prover import decide, described
from w2c.discrete.proof.replay import Sides
from w2c.sandbox import LoadedProgram, ProgramError
from w2c.tasks.numeric.data import Sequences

# Rows never fix a threshold to the last digit. So a constant is moved by this share of itself, and one that is no
# factor by at least this share of the widest input's range. A whole number is moved by at least 1.
OWN_SHARE, RANGE_SHARE = 0.1, 0.03
FIRST_STEPS = 128  # This many rows expose nearly every changed constant, so they are tried first.


def untested_constants(
    program: LoadedProgram,
    calling: CallingConvention,
    parts: Sequence[Sequences],
    inputs: CoveredInputs,
    by: Comparison,
) -> Iterator[OpenQuestion]:
    """Yield a question for each constant that the rows of `parts` leave open."""
    parts = [shortened(parts[0], FIRST_STEPS), *parts]
    known = labels(parts[1]).reshape(-1, len(by.whole))
    tolerance = by.tolerance * by.scale(known)
    tree = ast.parse(program.source)
    for constant, parent in [pair for formula in formulas_in(tree) for pair in _constants(formula, formula)]:
        value, written = constant.value, f"{constant.value!r} in `{ast.unparse(parent):.80}`"
        for other in _moved(constant, parent, inputs):
            constant.value = other
            try:
                changed = program.sandbox.load_source(ast.unparse(tree))
                fits = not any(wrong_steps(run_as_judged(changed, calling, p), labels(p), by).any() for p in parts)
            except ProgramError:
                continue
            finally:
                constant.value = value
            if fits and (found := decide(Sides(program, changed, inputs, tolerance), quick=True).difference):
                where = described(found.steps, inputs)
                yield OpenQuestion(kind="constant", subject=written, rival=f"{other:.12g}", settled_by=where)
                break


def _constants(node: ast.expr, parent: ast.expr) -> Iterator[tuple[ast.Constant, ast.expr]]:
    """Yield each number with the expression around it, but for the entries of tables, which come from rows."""
    match node:
        case ast.Constant(int() | float()):
            yield node, parent
        case ast.IfExp(test, ast.BinOp(op=ast.Div(), right=divisor) as quotient) if ast.dump(test) == ast.dump(divisor):
            yield from _constants(quotient, node)  # Division by zero gives 0 by convention.
        case ast.Dict() | ast.Set():
            pass
        case _:
            for child in ast.iter_child_nodes(node):
                if isinstance(child, ast.expr):
                    yield from _constants(child, node)


def _moved(constant: ast.Constant, parent: ast.expr, inputs: CoveredInputs) -> list[float]:
    """Return a larger and a smaller value for the constant."""
    value = constant.value
    assert isinstance(value, int | float)
    step = OWN_SHARE * abs(value)
    if not isinstance(parent, ast.BinOp) or isinstance(parent.op, ast.Add | ast.Sub):
        ranges = (own[-1] - own[0] for index, own in enumerate(inputs.levels) if not inputs.words.of_input(index))
        step = max(step, RANGE_SHARE * max(ranges, default=0))
    step = max(round(step), 1) if isinstance(value, int) else float(f"{step or 1:.2g}")
    return [value + step, value - step]
