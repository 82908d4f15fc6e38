"""`backend=operon`: genetic programming with pyoperon (Burlacu et al., 2020)."""

import warnings
from collections.abc import Mapping
from typing import Annotated

import numpy as np
from pydantic import Field

from w2c.expr.algebra import weighted_sum
from w2c.expr.tree import Expr, Var
from w2c.runs.extras import require
from w2c.runs.settings import Seed, settings
from w2c.symreg.notation import FOREIGN_OPERATORS, OperonOperator, parse_formula
from w2c.symreg.problem import RegressionProblem
from w2c.symreg.protocol import Formula
from w2c.symreg.tidying import tidy_front

_ROWS = 256  # The search sees this many rows, and the constants are then fitted again on more.
_PRINTED_DECIMALS = 12  # Operon's formulas are read back from text with this precision.


@settings
class OperonSearch:
    """A `Regressor` that evolves formulas with pyoperon, starting afresh until one fits, and tidies them."""

    operators: Annotated[tuple[OperonOperator, ...], Field(min_length=1)] = ("add", "sub", "mul", "abs", "max", "min")
    population: Annotated[int, Field(ge=10, le=100_000)] = 300
    generations: Annotated[int, Field(ge=1)] = 30
    restarts: Annotated[int, Field(ge=1)] = 3
    max_size: Annotated[int, Field(ge=3, le=100)] = 15
    seed: Seed = 0

    def __post_init__(self) -> None:
        require("pyoperon", "operon")  # A missing package is reported before any training.

    def fit(self, columns: Mapping[str, np.ndarray], target: np.ndarray, tolerance: float) -> list[Formula]:
        problem = RegressionProblem.of(columns, target, tolerance)
        found = tidy_front([], problem, columns, target)
        for restart in range(self.restarts if columns else 0):
            if any(problem.solved_by(problem.measure(formula.expr)) for formula in found):
                break
            evolved = self._evolve(problem, self.seed + restart)
            found = tidy_front([*(formula.expr for formula in found), *evolved], problem, columns, target)
        return found

    def _evolve(self, problem: RegressionProblem, seed: int) -> list[Expr]:
        """Run Operon once, and return the formulas of its Pareto front in the data's own units."""
        # Operon computes in float32 and starts its weights near 1, so it gets numbers near 1.
        scales = np.abs(problem.values).max(axis=0).clip(1e-300)
        target_scale = float(np.abs(problem.target).max()) or 1.0
        symbols = [str(FOREIGN_OPERATORS[operator].operon) for operator in self.operators]
        regressor = require("pyoperon.sklearn", "operon").SymbolicRegressor(
            allowed_symbols=",".join([*symbols, "constant", "variable"]),
            objectives=["r2", "length"],
            population_size=self.population,
            generations=self.generations,
            max_evaluations=2**31 - 1,
            max_length=self.max_size,
            optimizer_iterations=5,
            n_threads=1,  # With more threads, a seed does not give the same result twice.
            random_state=seed,
        )
        names = [f"x{index}" for index in range(len(problem.names))]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # It warns of formulas without variables, which a Pareto front may hold.
            try:
                regressor.fit((problem.values / scales)[:_ROWS], (problem.target / target_scale)[:_ROWS])
            except ValueError as error:
                if "NaN" not in str(error) and "infinity" not in str(error):
                    raise
                return []  # pyoperon gives up the whole front when one member divides by zero.
            texts = [regressor.get_model_string(m["tree"], _PRINTED_DECIMALS, names) for m in regressor.pareto_front_]
        scaled = (weighted_sum([(1 / float(s), Var(name))]) for name, s in zip(problem.names, scales, strict=True))
        variables = dict(zip(names, scaled, strict=True))
        parsed = (parse_formula(text, variables) for text in dict.fromkeys(texts))
        return [weighted_sum([(target_scale, expr)]) for expr in parsed if expr is not None]
