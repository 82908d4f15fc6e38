"""The walk back from the output: each module that is used becomes a named variable."""

from collections.abc import Iterable, Sequence

from w2c.discrete.extract.head_tests import Extremum, FixedOffset, explain_head
from w2c.discrete.extract.names import NameAllocator
from w2c.discrete.extract.probe import Probe
from w2c.discrete.extract.program import Computed, Count, Routed, State, StepProgram, Variable, WindowSum
from w2c.discrete.network import modules as m
from w2c.discrete.network.graph import Network
from w2c.expr.algebra import ONE, terms_of, weighted_sum
from w2c.expr.tree import Expr, Var, variables

LEAST_WINDOW = 4  # This many neighbouring steps with one weight are written as a sum over a slice.


class UnexplainedError(Exception):
    """A part of the network that the program would need fits no hypothesis."""


class ProgramBuilder:
    """The variables of a program that is being extracted."""

    def __init__(self, network: Network, probe: Probe, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self._network, self._probe, self._names = network, probe, NameAllocator()
        self.inputs = tuple(self._names.for_column(name, "x") for name in inputs)
        self.outputs = tuple(self._names.for_column(name, "y") for name in outputs)
        self._variables: dict[str, Variable] = {}
        self._of_module: dict[m.Module, str] = {}

    def name(self, module: m.Module) -> str:
        """The variable that holds a module's value. Sub-MLPs must have been given a formula with `define`."""
        if module not in self._of_module:
            self._of_module[module] = self._translate(module)
        return self._of_module[module]

    def define(self, module: m.SubMLP, formula: Expr) -> str:
        """Make a variable that computes a sub-MLP's column by `formula`, and return its name."""
        self._of_module[module] = self._add("f", Computed(formula), module)
        return self._of_module[module]

    def _add(self, wanted: str, definition: Routed | State | Computed, module: m.Module | None) -> str:
        for variable in self._variables.values():
            if variable.definition == definition:
                return variable.name
        name = self._names.new(wanted)
        self._variables[name] = Variable(
            name, definition, None if module is None else self._network.modules.index(module)
        )
        return name

    def _translate(self, module: m.Module) -> str:
        match module:
            case m.Input(index=index):
                return self.inputs[index]
            case m.Step():
                return "t"
            case m.Previous(index=index):
                return self._routed(self.outputs[index], FixedOffset(1), module)
            case m.OffsetHead(sources=(m.Previous(index=index),), offset=offset):
                return self._routed(self.outputs[index], FixedOffset(offset + 1), module)
            case m.OffsetHead(sources=(source,), offset=offset):
                return self._routed(self.name(source), FixedOffset(offset), module)
            case m.SumHead(sources=(source,), window=window):
                return self._routed(self.name(source), WindowSum(window), module)
            case m.CountHead(sources=(source,), level=level):
                return self._routed(self.name(source), Count(level), module)
            case m.ContentHead():
                how, agreement = explain_head(module, self._probe.stream, self._probe.rows)
                if how is None:
                    raise UnexplainedError(
                        f"a content head is neither a fixed offset nor an extremum (best agreement {agreement:.0%})"
                    )
                return self._routed(self.name(module.sources[1]), how, module)
            case m.Register():
                fed = [
                    (weight, Var(self.name(source)))
                    for weight, source in zip(module.weights, module.sources, strict=True)
                ]
                name = self._names.new("state")
                update = weighted_sum([(module.gain, Var(name)), *fed, (module.bias, ONE)])
                self._variables[name] = Variable(name, State(update), self._network.modules.index(module))
                return name
        raise UnexplainedError("a sub-MLP whose column is routed has no formula")

    def _routed(self, source: str, how: FixedOffset | Extremum | WindowSum | Count, module: m.Module | None) -> str:
        match how:
            case FixedOffset(offset=0):
                return source
            case FixedOffset(offset=offset):
                suffix = f"prev{offset if offset > 1 else ''}"
            case Extremum(pick=pick, window=window):
                suffix = f"{pick}{window or ''}"
            case WindowSum(window=window):
                suffix = f"sum{window or ''}"
            case Count(level=level):
                suffix = "times_seen" if level is None else f"count{level}".replace("-", "_minus")
        return self._add(f"{source}_{suffix}", Routed(source, how), module)

    def program(self, results: Iterable[Expr]) -> StepProgram:
        """The program with these outputs, and only the variables that they need."""
        results = tuple(self._with_window_sums(result) for result in results)
        needed = set().union(*map(variables, results))
        for variable in reversed(self._variables.values()):
            if variable.name in needed:
                match variable.definition:
                    case Routed(source=source):
                        needed.add(source)
                    case State(update=formula) | Computed(formula=formula):
                        needed |= variables(formula)
        used = tuple(variable for variable in self._variables.values() if variable.name in needed)
        return StepProgram(self.inputs, self.outputs, used, results)

    def _with_window_sums(self, expr: Expr) -> Expr:
        terms = terms_of(expr)
        lags = {variable.definition: Var(variable.name) for variable in self._variables.values()}
        for source in self.inputs:
            window: list[Expr] = [Var(source)]
            while (lag := lags.get(Routed(source, FixedOffset(len(window))))) and terms.get(lag) == terms.get(
                window[0], 0
            ):
                window.append(lag)
            if len(window) >= LEAST_WINDOW:
                total: Expr = Var(self._routed(source, WindowSum(len(window)), None))
                terms = {total: terms[window[0]]} | {term: w for term, w in terms.items() if term not in window}
        return weighted_sum((weight, term) for term, weight in terms.items())
