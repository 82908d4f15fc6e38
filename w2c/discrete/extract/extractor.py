"""Extracts a program from a trained network. It reads the network and inputs, and never a task, a rule or labels.

This is the extraction step of the paper (arXiv 2601.05770): heads are explained by hypothesis tests, each sub-MLP gets
a formula by symbolic regression on its own activations, and a walk back from the output keeps what is used. Sub-MLPs
often share one function, so we also regress their sum, and keep the better result. A sub-MLP that has only a
few ReLUs is also read from its weights.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from w2c.discrete.extract.probe import Probe, probe
from w2c.discrete.extract.program import StepProgram
from w2c.discrete.extract.units import read_off
from w2c.discrete.extract.variables import ProgramBuilder, UnexplainedError
from w2c.discrete.metrics import Method
from w2c.discrete.network.graph import HardNetwork, free_mlps, upstream
from w2c.discrete.network.modules import Input, Module, Previous, SubMLP, complexity
from w2c.discrete.network.trained import Trained
from w2c.expr.algebra import ONE, absorbed, simplify, weighted_sum
from w2c.expr.tree import Const, Expr, Var, call, const, is_whole, substitute
from w2c.expr.words import Vocabulary
from w2c.symreg.constants import fit_terms, refit
from w2c.symreg.kinks import MOST_KINKS, kinked_sums
from w2c.symreg.protocol import Formula, Regressor, measure

SIZE_COST = 0.04  # One more symbol must lower the log of the squared error by this much.
MODULE_TOLERANCE = 1e-3  # A formula may miss its sub-MLP by this share of the sub-MLP's standard deviation.
STANDARD_ERRORS = 2.8  # A constant learnt from noisy data may move by this many standard errors to become simple.
RARE_SLIPS = 0.15  # The error of a rounded output that is off by one at about 2% of the steps.
ERROR_ALLOWANCE = 1.2  # The search may stop at this many times the network's own error.
NO_FORMULA = 10 * MODULE_TOLERANCE  # A sub-MLP whose best formula is off by more has none of its own.
COPIES = 8  # An added sequence is shown this many times, so that its one telling row has some weight.


@dataclass(frozen=True)
class Extraction:
    """A program, and the way in which its formulas were found."""

    program: StepProgram
    method: Method


class ProgramExtractor:
    """Turns networks into programs, by watching them run on some inputs."""

    def __init__(
        self,
        backend: Regressor,
        inputs: np.ndarray,
        lengths: np.ndarray,
        names: tuple[Sequence[str], Sequence[str]],
        words: Vocabulary | None = None,
    ) -> None:
        """`inputs` is [sequence, step, input], and `names` holds the inputs' and the outputs' names."""
        self._backend, self._inputs, self._lengths, self._names = backend, inputs, lengths, names
        self._words = words or Vocabulary()
        self._pareto_fronts: dict[tuple[object, ...], list[Formula]] = {}

    def also_on(self, sequences: Sequence[np.ndarray]) -> "ProgramExtractor":
        """Return an extractor that also watches networks on these `sequences`, each [step, input]."""
        added = [steps for steps in sequences for _ in range(COPIES)]
        longest = max(self._inputs.shape[1], *map(len, added))
        inputs = np.stack([np.pad(steps, ((0, longest - len(steps)), (0, 0))) for steps in (*self._inputs, *added)])
        lengths = np.concatenate([self._lengths, [len(steps) for steps in added]])
        return ProgramExtractor(self._backend, inputs, lengths, self._names, self._words)

    def extract(self, member: Trained) -> Extraction:
        """Return the program that computes what `member`'s network does.

        Raises:
            UnexplainedError: A part of the network has no explanation, such as a head that fits no hypothesis.
        """
        if member.read_off:
            return self._read_off(member)
        network, seen = member.network, probe(member, self._inputs, self._lengths)
        if not seen.rows.any():
            raise UnexplainedError("the network diverges when it runs on its own outputs")
        builder = ProgramBuilder(member, seen, self._names, self._words)
        free = free_mlps(network)
        for mlp in (mlp for mlp in network.sub_mlps if mlp not in free):
            builder.define(mlp, self._module_formula(mlp, builder, seen).expr)
        read = [*network.columns, *(source for mlp in free for source in mlp.sources)]
        routed = _columns([module for module in read if module not in free], builder, seen)
        by_module = self._module_by_module(network, builder, seen) if len(free) > 1 else None

        results, methods = [], set[Method]()
        for output, error in enumerate(member.error):
            target, options = seen.outputs[:, output], list[tuple[Formula, Method]]()
            # The formula need not follow the network more closely than the network followed its data.
            floor = max(error, 1e-9 * float(np.sqrt(np.mean(target**2))), 1e-150)
            slack = STANDARD_ERRORS * error / np.sqrt(member.rows)
            if not free:
                options.append((self._linear(network, output, routed, builder, seen, slack), "linear"))
            elif by_module is not None:
                options.append((_by_module(by_module, routed, target, slack), "modules"))
            # A linear head under rounding can be a threshold or a whole division, which reads better as that.
            if free or (
                network.whole[output] and error < RARE_SLIPS and not is_whole(options[0][0].expr, _whole(routed))
            ):
                label: Method = "merged" if len(free) > 1 else "modules"
                options += [(formula, label) for formula in self._pareto_front(routed, target, ERROR_ALLOWANCE * error)]
            if len(free) == 1 and len(free[0].mix) <= MOST_KINKS + 1 and not free[0].mix[-1]:  # The product is off.
                kinked = kinked_sums(routed, target, _relu_forms(free[0], builder), ERROR_ALLOWANCE * error)
                options += [(formula, "weights") for formula in kinked]
            if not options:
                raise UnexplainedError("the regression back end returned no formula")
            formula, method = min(options, key=lambda o: np.log(o[0].error ** 2 + floor**2) + SIZE_COST * o[0].size)
            rounds = network.whole[output] and not is_whole(formula.expr, _whole(routed))
            results.append(_rounded(formula.expr) if rounds else formula.expr)
            methods.add(method)
        return Extraction(builder.program(results), "merged" if "merged" in methods else max(methods))

    def _read_off(self, member: Trained) -> Extraction:
        """Return the program of a network of smooth units or of a state head, which needs no regression."""
        network, builder = member.network, ProgramBuilder(member, None, self._names, self._words)
        results = [
            read_off(network, index, builder.name, guarded=not member.flow) for index in range(len(network.whole))
        ]
        for index in np.flatnonzero(network.whole):
            read = [module for module, weight in zip(network.columns, network.head[:, index], strict=False) if weight]
            if np.any(network.head[:, index] % 1) or not all(map(self._is_whole, read)):
                results[index] = _rounded(results[index])
        return Extraction(builder.program(results), "weights")

    def _is_whole(self, module: Module) -> bool:
        if isinstance(module, Input):
            return not np.any(self._inputs[..., module.index] % 1)
        function = getattr(module, "function", "product")
        return function == "is_zero" or (function == "product" and all(map(self._is_whole, module.sources)))

    def _pareto_front(self, columns: Mapping[str, np.ndarray], target: np.ndarray, tolerance: float) -> list[Formula]:
        """Return the back end's Pareto front of formulas. Seeds that pose the same regression share one result."""
        key = (*columns, (target + 0.0).tobytes(), tolerance)  # Rounding gives -0.0, and adding 0 makes it 0.0.
        if key not in self._pareto_fronts:
            self._pareto_fronts[key] = self._backend.fit(columns, target, tolerance)
        return self._pareto_fronts[key]

    def _linear(
        self,
        network: HardNetwork,
        output: int,
        routed: Mapping[str, np.ndarray],
        builder: ProgramBuilder,
        seen: Probe,
        slack: float,
    ) -> Formula:
        """Return the linear head as a formula, with its weights snapped to simple numbers."""
        total = np.full(len(seen.outputs), network.head[-1, output])
        for column, weights in zip(network.columns, network.head, strict=False):
            total += weights[output] * seen.values(column)
        expr = fit_terms([*map(Var, routed), ONE], routed, total, slack)
        error = measure(call("round", expr) if network.whole[output] else expr, routed, seen.outputs[:, output]).error
        return Formula(expr, error)

    def _module_formula(self, mlp: SubMLP, builder: ProgramBuilder, seen: Probe) -> Formula:
        target = seen.values(mlp)
        tolerance = MODULE_TOLERANCE * float(target.std())
        front = self._pareto_front(_columns(mlp.sources, builder, seen), target, tolerance)
        if not front:
            raise UnexplainedError("the regression back end returned no formula")
        return min(front, key=lambda formula: (max(formula.error, tolerance), formula.size))

    def _module_by_module(self, network: HardNetwork, builder: ProgramBuilder, seen: Probe) -> dict[str, Expr] | None:
        """Return a formula for each sub-MLP, or None if one has no good formula, as when two share a function."""
        formulas: dict[str, Expr] = {}
        for mlp in free_mlps(network):
            formula = self._module_formula(mlp, builder, seen)
            if formula.error > NO_FORMULA * seen.values(mlp).std():
                return None
            formulas[builder.define(mlp, formula.expr)] = simplify(substitute(formula.expr, formulas))
        return {name: formulas[name] for name in (builder.name(c) for c in network.columns if c in free_mlps(network))}


def _by_module(
    formulas: Mapping[str, Expr], routed: Mapping[str, np.ndarray], target: np.ndarray, slack: float
) -> Formula:
    """Return the sum of the sub-MLPs' formulas and the routed columns, with the linear head's weights fitted again."""
    parts = [*map(Var, routed), *formulas.values()]
    return measure(absorbed(refit(call("add", *parts), routed, target, slack)), routed, target)


def _relu_forms(mlp: SubMLP, builder: ProgramBuilder) -> list[Expr]:
    """Return the linear form of each of the sub-MLP's ReLUs."""
    parts: list[Expr] = [*(Var(builder.name(source)) for source in mlp.sources), ONE]
    return [weighted_sum(zip(weights, parts, strict=True)) for weights in mlp.weights[:, :-2].T.tolist()]


def _columns(modules: Sequence[Module], builder: ProgramBuilder, seen: Probe) -> dict[str, np.ndarray]:
    """Return the modules' values by variable name: the inputs, recent steps first, and then the earlier outputs."""

    def order(module: Module) -> tuple[object, ...]:
        root = upstream([module])[0]
        index = root.index if isinstance(root, Input | Previous) else 0
        return root.kind != "input", complexity(module), index, module.kind, getattr(module, "level", None) or 0

    return {builder.name(module): seen.values(module) for module in sorted(dict.fromkeys(modules), key=order)}


def _rounded(expr: Expr) -> Expr:
    return const(round(expr.value)) if isinstance(expr, Const) else call("round", expr)


def _whole(columns: Mapping[str, np.ndarray]) -> set[str]:
    return {name for name, values in columns.items() if np.all(values % 1 == 0)}
