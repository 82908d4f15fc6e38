"""Defines an extracted program: variables that are computed at each step, and a formula for each output."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from w2c.discrete.extract.head_tests import Extremum, FixedOffset
from w2c.expr.printing import to_python
from w2c.expr.tree import Expr, size, variables
from w2c.expr.words import Vocabulary

RATE = "_rate"  # This suffix turns a variable's name into that of its rate of change.


@dataclass(frozen=True)
class WindowSum:
    """The sum over the last steps, the present one included."""

    window: int | None  # None: all steps so far.


@dataclass(frozen=True)
class Count:
    """How often a value has occurred so far."""

    level: int | None  # None: the present value.


@dataclass(frozen=True)
class Routed:
    """A value that a head takes from the history of an input, an output or an earlier variable."""

    source: str
    how: FixedOffset | Extremum | WindowSum | Count


@dataclass(frozen=True)
class State:
    """A value that is carried from step to step. `update` may read the variable itself, which starts at 0."""

    update: Expr


@dataclass(frozen=True)
class Computed:
    """A formula of other variables, at the same step."""

    formula: Expr


@dataclass(frozen=True)
class Transition:
    """One entry of a machine's table: the next state, and the answer that it gives."""

    following: int
    answer: int | str
    taken: bool  # False if training never took it, so that it is a guess.


@dataclass(frozen=True)
class Machine:
    """The answer of a machine that starts in state 0, and reads the inputs `sources`."""

    sources: tuple[str, ...]
    symbols: tuple[tuple[int | str, ...], ...]  # The values of the sources, for each column of the table.
    table: tuple[tuple[Transition, ...], ...]  # [state, symbol]

    @property
    def name(self) -> str:
        """The name of the table in the emitted program."""
        return f"MACHINE_OF_{len(self.table)}"

    def step(self, answer: str, present: Sequence[str]) -> str:
        """Return the line of code that takes one step, given the code for the present value of each source."""
        return f"state, {answer} = {self.name}[state][{', '.join(present)}]"


@dataclass(frozen=True)
class Variable:
    """A named value that the program works out at each step."""

    name: str
    definition: Routed | State | Computed | Machine
    module: int | None = None  # The index of the network's module that it stands for, if there is one.


@dataclass(frozen=True)
class StepProgram:
    """The computation of one step. In formulas, an input's name stands for its present value, and `t` for the step."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    variables: tuple[Variable, ...]  # Each variable comes after those that it reads.
    results: tuple[Expr, ...]
    words: Vocabulary = field(default_factory=Vocabulary)
    rates: tuple[str, ...] = ()  # For a flow: the names of `results`, which are then the outputs' rates of change.
    held: tuple[int, ...] = ()  # For a flow: the places in `inputs` of those that are held until the next row.

    @property
    def machine(self) -> Machine | None:
        """The table of its state head, if it has one."""
        return next((v.definition for v in self.variables if isinstance(v.definition, Machine)), None)

    def pruned(self) -> "StepProgram":
        """Return the program with only the variables that its results need."""
        needed = set().union(*map(variables, self.results))
        for variable in reversed(self.variables):
            if variable.name in needed:
                match variable.definition:
                    case Routed(source=source):
                        needed.add(source)
                    case State(update=formula) | Computed(formula=formula):
                        needed |= variables(formula)
        return replace(self, variables=tuple(variable for variable in self.variables if variable.name in needed))

    @property
    def _formulas(self) -> list[Expr]:
        return [*self.results, *(v.definition.formula for v in self.variables if isinstance(v.definition, Computed))]

    @property
    def size(self) -> int:
        """The program's size: the symbols of its formulas, and two for each variable or transition."""
        entries = 2 * sum(map(len, self.machine.table)) if self.machine else 0
        return sum(map(size, self._formulas)) + 2 * len(self.variables) + entries

    @property
    def formula(self) -> str:
        """The formulas on one line, for tables."""
        lines = []
        for variable in self.variables:
            match variable.definition:
                case State(update=expr) | Computed(formula=expr):
                    lines.append(f"{variable.name} = {to_python(expr)}")
                case Machine(sources=sources) as machine:
                    lines.append(machine.step(variable.name, sources))
        results = zip(self.rates or self.outputs, self.results, strict=True)
        return "; ".join(lines + [f"{name} = {to_python(expr)}" for name, expr in results])

    @property
    def output_lag(self) -> int:
        """The number of earlier outputs that the program reads."""
        routed = (v.definition for v in self.variables if isinstance(v.definition, Routed))
        return max(
            (r.how.offset for r in routed if r.source in self.outputs and isinstance(r.how, FixedOffset)), default=0
        )

    @property
    def input_lag(self) -> int | None:
        """The number of earlier inputs that it reads, or None if it depends on all of them or on the step's number."""
        lags = [0]
        for definition in (variable.definition for variable in self.variables):
            if isinstance(definition, State | Machine):
                return None
            if isinstance(definition, Routed) and definition.source not in self.outputs:
                how = definition.how
                window = (
                    how.offset + 1 if isinstance(how, FixedOffset) else None if isinstance(how, Count) else how.window
                )
                if window is None or definition.source not in self.inputs:
                    return None
                lags.append(window - 1)
        return None if any("t" in variables(formula) for formula in self._formulas) else max(lags)
