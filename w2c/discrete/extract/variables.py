"""Builds the program by walking back from the output, as in arXiv 2601.05770. Each module used becomes a variable."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from w2c.discrete.extract.head_tests import Extremum, FixedOffset, explain_head
from w2c.discrete.extract.names import NameAllocator
from w2c.discrete.extract.probe import Probe
from w2c.discrete.extract.program import (
    RATE,
    Computed,
    Count,
    Machine,
    Routed,
    State,
    StepProgram,
    Transition,
    Variable,
    WindowSum,
)
from w2c.discrete.network import modules as m
from w2c.discrete.network.machine import StateHead
from w2c.discrete.network.trained import Trained
from w2c.expr.algebra import ONE, ZERO, terms_of, weighted_sum
from w2c.expr.tree import Expr, Var, call
from w2c.expr.words import NO_WORD, TooManyCasesError, Vocabulary, Wording

LEAST_WINDOW = 4  # This many neighbouring steps with one weight are written as a sum over a slice.
# The functions that programs of smooth units call.
READ_OFF_NAMES = ("sin", "cos", "exp", "log", "sqrt", "rates", "integrate")


class UnexplainedError(Exception):
    """A part of the network that the program would need fits no hypothesis."""


class ProgramBuilder:
    """Builds the program of one trained network, by making a variable for each module that is asked for."""

    def __init__(
        self, member: Trained, probe: Probe | None, names: tuple[Sequence[str], Sequence[str]], words: Vocabulary
    ) -> None:
        """`names` holds the names of the inputs and of the outputs. Only content heads need a `probe`."""
        reserved = [*(READ_OFF_NAMES if member.read_off else ()), *(() if names[0] else ["steps"])]
        if words.codes or any(isinstance(module, StateHead) for module in member.network.modules):
            reserved += ["check_known", "state"]
        self._network, self._probe = member.network, probe
        # A flow's `run` has no loop over steps.
        self._names = NameAllocator(reserved, free=["t"] if member.flow else [])
        self._flow, self._words = member.flow, words
        self.inputs = tuple(self._names.for_column(name, "x") for name in names[0])
        self.outputs = tuple(self._names.for_column(name, "y") for name in names[1])
        self._variables: dict[str, Variable] = {}
        self._of_module: dict[m.Module, str] = {}

    def name(self, module: m.Module) -> str:
        """Return the variable that holds a module's value. Sub-MLPs must have been given a formula with `define`."""
        if module not in self._of_module:
            self._of_module[module] = self._translate(module)
        return self._of_module[module]

    def define(self, module: m.SubMLP, formula: Expr) -> str:
        """Make a variable that computes a sub-MLP's column by `formula`, and return its name."""
        self._of_module[module] = self._add("f", Computed(formula), module)
        return self._of_module[module]

    def _add(self, wanted: str, definition: Routed | State | Computed | Machine, module: m.Module | None) -> str:
        """Return the name of the variable with this definition. If there is none, add one named after `wanted`."""
        for variable in self._variables.values():
            if variable.definition == definition:
                return variable.name
        name = self._names.new(wanted)
        self._variables[name] = Variable(
            name, definition, None if module is None else self._network.modules.index(module)
        )
        return name

    def _translate(self, module: m.Module) -> str:
        """Return the name of the variable that holds a module's column, and define it if need be."""
        match module:
            case m.Input(index=index):
                return (*self.outputs, *self.inputs[1:])[index] if self._flow else self.inputs[index]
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
            case StateHead():
                return self._add("answer", self._machine(module.smallest()), module)
            case m.ContentHead() if self._probe:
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
                update = call("max", update, ZERO) if module.floor else update
                self._variables[name] = Variable(name, State(update), self._network.modules.index(module))
                return name
        raise UnexplainedError("a sub-MLP whose column is routed has no formula")

    def _machine(self, head: StateHead) -> Machine:
        """Return a state head's transition table as a `Machine`, with words in place of their codes."""

        def shown(value: float, column: Sequence[str]) -> int | str:
            return self._words.words[value] if column else int(value)

        symbols = [[shown(v, self._words.of_input(i)) for i, v in enumerate(values)] for values in head.combinations]
        rows = zip(head.following.tolist(), head.answers.tolist(), head.taken.tolist(), strict=True)
        answers = self._words.of_output(0)
        table = [[Transition(to, shown(v, answers), taken) for to, v, taken in zip(*row, strict=True)] for row in rows]
        return Machine(tuple(map(self.name, head.sources)), tuple(map(tuple, symbols)), tuple(map(tuple, table)))

    def _in_words(self, results: Sequence[Expr]) -> tuple[Expr, ...]:
        """Rewrite the results, and the variables, so that no code of a word is left in them."""
        words = self._words
        columns = zip((*self.inputs, *self.outputs), (*words.inputs, *words.outputs), strict=True)
        domains = {name: [words.codes[word] for word in own] for name, own in columns if own}
        for name, variable in self._variables.items():
            if isinstance(variable.definition, Routed) and variable.definition.source in domains:
                domains[name] = [NO_WORD, *domains[variable.definition.source]]
            elif isinstance(variable.definition, Machine) and self.outputs[0] in domains:
                domains[name] = domains[self.outputs[0]]
        wording = Wording(words, domains)
        try:
            for name, variable in self._variables.items():
                if isinstance(variable.definition, Computed):
                    formula = Computed(wording.in_words(variable.definition.formula))
                    self._variables[name] = replace(variable, definition=formula)
            return tuple(wording.in_words(result, words.of_output(index)) for index, result in enumerate(results))
        except TooManyCasesError:
            raise UnexplainedError("its formula depends on too many combinations of words to be written out") from None

    def _routed(self, source: str, how: FixedOffset | Extremum | WindowSum | Count, module: m.Module | None) -> str:
        """Define the variable that a head fetches from `source`, such as `x_prev`, and return its name."""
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
        """Return the program with these output formulas, and only the variables that they need."""
        if self._flow:
            rates = tuple(self._names.new(name + RATE) for name in self.outputs)
            return StepProgram(self.inputs, self.outputs, (), tuple(results), rates=rates, held=self._network.held)
        results = tuple(map(self._with_window_sums, self._in_words(list(results)) if self._words.codes else results))
        return StepProgram(self.inputs, self.outputs, tuple(self._variables.values()), results, self._words).pruned()

    def _with_window_sums(self, expr: Expr) -> Expr:
        """Return `expr` with each run of equally weighted lags of an input written as one sum over a window."""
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
