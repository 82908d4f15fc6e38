"""Finds formulas for an MLP with few effective inputs, by symbolic regression."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from torch import Tensor

from w2c.drasp.operators import VectorOperator
from w2c.expr.printing import helpers, to_python
from w2c.expr.tree import Expr, evaluate, size, variables

# Beyond these, the search takes minutes and its formula is no easier to read than the MLP.
MAX_COLUMNS = 6
MAX_OUTPUTS = 2  # The most principal directions of the MLP's output that get a formula.
MAX_ROWS = 400  # The regression takes a sample of roughly this many positions.
MAX_SIZE = 25  # A formula with a larger `expr.tree.size` is not used.
VARIES = 1e-3  # A coordinate whose standard deviation is below this counts as constant.
EXPLAINED = 0.97  # Further outputs are fitted until they hold this share of the variance.
TOLERANCE = 0.05  # The error at which the search may stop, as a fraction of a target's standard deviation.
ARGUMENTS = "xyzuvw"


def find_formulas(inputs: Mapping[str, Tensor], outputs: Tensor) -> Iterator[tuple[VectorOperator, tuple[str, ...]]]:
    """Yield operators whose results span the main directions of `outputs`, each with the names of its inputs."""
    from w2c.symreg.search import BuiltinSearch

    stride = max(1, len(outputs) // MAX_ROWS)
    arrays = [values[::stride].cpu().double().numpy() for values in inputs.values()]
    columns = _columns(arrays) if len(arrays) <= len(ARGUMENTS) else {}
    if not 0 < len(columns) <= MAX_COLUMNS:
        return
    seen = outputs[::stride].numpy()
    directions, strengths, _ = np.linalg.svd(seen - seen.mean(0), full_matrices=False)
    count = 1 + int(np.sum(np.cumsum(strengths**2) < EXPLAINED * np.sum(strengths**2)))
    targets = (directions[:, : min(count, MAX_OUTPUTS)] * len(seen) ** 0.5).T
    fronts = [BuiltinSearch(functions=False).fit(columns, target, tolerance=TOLERANCE) for target in targets]
    usable = [[one.expr for one in front if variables(one.expr) and size(one.expr) <= MAX_SIZE] for front in fronts]
    for rank in range(1, 1 + max(map(len, usable))):
        yield formula_operator([front[-min(rank, len(front))] for front in usable if front], len(arrays)), tuple(inputs)


def _columns(arrays: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """Return the coordinates that vary, each named as it is written in a formula."""
    return {
        f"{argument}[{index}]": values[:, index]
        for argument, values in zip(ARGUMENTS, arrays, strict=False)
        for index in np.flatnonzero(values.std(0) > VARIES)
    }


def formula_operator(exprs: Sequence[Expr], arity: int) -> VectorOperator:
    """Return an operator of `arity` inputs, whose result has one coordinate for each formula."""
    arguments = ARGUMENTS[:arity]

    def apply(*inputs: np.ndarray) -> np.ndarray:
        columns = {
            f"{name}[{i}]": x[..., i] for name, x in zip(arguments, inputs, strict=True) for i in range(x.shape[-1])
        }
        return np.nan_to_num(np.stack([evaluate(expr, columns) for expr in exprs], -1))

    source = f"lambda {', '.join(arguments)}: [{', '.join(map(to_python, exprs))}]"
    meaning = "A formula in " + " and ".join(f"{name} = {{{index}}}" for index, name in enumerate(arguments)) + "."
    needed = tuple(sorted({helper for expr in exprs for helper in helpers(expr)}))
    return VectorOperator(apply, source, "formula", meaning, helpers=needed)
