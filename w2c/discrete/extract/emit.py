"""Writes an extracted program as the Python source of `program.py`, which is the last step of arXiv 2601.05770."""

import textwrap
from collections.abc import Sequence

from w2c.discrete.extract.emit_flow import flow_source
from w2c.discrete.extract.head_tests import Extremum, FixedOffset
from w2c.discrete.extract.program import Computed, Machine, Routed, State, StepProgram, Variable, WindowSum
from w2c.expr.printing import helpers, to_python
from w2c.expr.tree import Expr, Var, substitute
from w2c.runs.source import docstring_text, format_source

CHECK_KNOWN = """def check_known(name, values, known):
    for value in values:
        if value not in known:
            raise ValueError(f"Training never saw {value!r} in {name}, only: {known}")
"""


def takes_start(program: StepProgram, from_middle: bool) -> bool:
    """Return whether `run` takes `start`.

    To continue from the middle of a series, a program with feedback also needs the inputs before that point.
    """
    return from_middle and bool(program.output_lag) and bool(program.input_lag)


def to_module(program: StepProgram, from_middle: bool, paragraphs: Sequence[str]) -> str:
    """Return the whole formatted file, with `paragraphs` as its docstring."""
    wrapped = (textwrap.fill(docstring_text(text), 85, break_long_words=False) for text in paragraphs)
    return format_source('"""' + "\n\n".join(wrapped) + '\n"""\n\n' + to_source(program, from_middle))


def to_source(program: StepProgram, from_middle: bool) -> str:
    """Return the source of `run` and of what it calls. `from_middle` says that the data may not start from zeros."""
    if program.rates:
        return _joined(*flow_source(program))
    writer = _Writer(program)
    for index, name in enumerate(program.inputs):
        writer.check(name, program.words.of_input(index))
    for variable in program.variables:
        writer.define(variable)
    for name, result in zip(program.outputs, program.results, strict=True):
        writer.loop.append(f"{name}.append({writer.code(result)})")

    outputs, start = program.outputs, takes_start(program, from_middle)
    returned = ", ".join(f"{name}[known:]" if program.output_lag else name for name in outputs)
    opening = [f"{name} = []" for name in outputs]
    if program.output_lag:
        given = ["history"] if len(outputs) == 1 else [f"history[{index}]" for index in range(len(outputs))]
        opening = [
            f"{name} = [] if history is None else list({past})" for name, past in zip(outputs, given, strict=True)
        ]
        opening.append(f"known = len({outputs[0]})")
    body = [
        *opening,
        *writer.before,
        f"for t in range({'start, ' if start else ''}{f'len({program.inputs[0]})' if program.inputs else 'steps'}):",
        *(f"    {line}" for line in writer.loop),
        f"return {returned}",
    ]
    signature = f"def run({', '.join(program.inputs) or 'steps'}, history=None{', start=0' if start else ''}):\n"
    return _joined(writer.helpers, signature + "".join(f"    {line}\n" for line in body))


def _joined(definitions: set[str], functions: str) -> str:
    """Return the source with the imports first, then the other definitions, and then `functions`."""
    lines = [line for text in sorted(definitions) for line in f"{text}\n\n".splitlines(keepends=True)]
    names = ", ".join(line.split()[-1] for line in lines if line.startswith("from math "))
    imports = sorted({line for line in lines if line.startswith("import ")})
    if names:
        imports.append(f"from math import {names}\n")
    return "".join([*imports, *(line for line in lines if not line.startswith(("import ", "from math "))), functions])


class _Writer:
    """Collects the lines of `run`: those before its loop, those inside it, and the helpers that they call."""

    def __init__(self, program: StepProgram) -> None:
        self.program = program
        self.before: list[str] = []
        self.loop: list[str] = []
        self.helpers: set[str] = set()
        self._present = {name: Var(f"{name}[t]") for name in program.inputs}
        self._series = {name: name for name in program.inputs}

    def code(self, expr: Expr) -> str:
        self.helpers.update(helpers(expr))
        return to_python(substitute(expr, self._present))

    def define(self, variable: Variable) -> None:
        name, definition = variable.name, variable.definition
        if isinstance(definition, Computed):
            self.loop.append(f"{name} = {self.code(definition.formula)}")
        elif isinstance(definition, Machine):
            self._machine(name, definition)
        elif isinstance(definition, State):
            self.before.append(f"{name} = 0")
            self.loop.append(f"{name} = {self.code(definition.update)}")
        else:
            self.loop.append(f"{name} = {self._routed(name, definition)}")

    def check(self, name: str, known: Sequence[int | str]) -> None:
        """Add a line that refuses values of the input `name` that are not `known`, unless `known` is empty."""
        if known and (line := f"check_known({name!r}, {name}, {list(known)!r})") not in self.before:
            self.helpers.add(CHECK_KNOWN)
            self.before.append(line)

    def _machine(self, name: str, machine: Machine) -> None:
        """Write a state machine: its table above `run`, and its step within the loop."""
        for source, values in zip(machine.sources, zip(*machine.symbols, strict=True), strict=True):
            self.check(source, sorted(set(values)))
        lines = ["# For each state and input: the next state, and the answer.", f"{machine.name} = {{"]
        for state, row in enumerate(machine.table):
            lines.append(f"    {state}: {{")
            for symbol, move in zip(machine.symbols, row, strict=True):
                entry = f"{symbol if len(symbol) > 1 else symbol[0]!r}: ({move.following}, {move.answer!r}),"
                lines.append(f"        {entry}{'' if move.taken else '  # A guess: training never came here.'}")
            lines.append("    },")
        self.helpers.add("\n".join([*lines, "}\n"]))
        self.before.append("state = 0")
        self.loop.append(machine.step(name, [self.code(Var(source)) for source in machine.sources]))

    def _history(self, source: str) -> str:
        """Return the name of the list that holds a variable's values so far, creating it if needed."""
        if source not in self._series:
            self._series[source] = f"_{source}_history"
            self.before.append(f"{self._series[source]} = []")
            self.loop.append(f"{self._series[source]}.append({source})")
        return self._series[source]

    def _routed(self, name: str, routed: Routed) -> str:
        """Return the expression for a routed variable, and add the lines that it depends on."""
        source, how = routed.source, routed.how
        if isinstance(how, FixedOffset):
            if source in self.program.outputs:
                enough = source if how.offset == 1 else f"len({source}) >= {how.offset}"
                return f"{source}[-{how.offset}] if {enough} else 0"
            return f"{self._history(source)}[t - {how.offset}] if t >= {how.offset} else 0"
        present = self.code(Var(source))
        if isinstance(how, Extremum | WindowSum) and how.window is not None:
            window = f"{self._history(source)}[max(t - {how.window - 1}, 0) : t + 1]"
            if isinstance(how, WindowSum):
                return f"sum({window})"
            whole = f"{how.pick}({window})"
            return f"{whole} if t >= {how.window - 1} else {how.pick}(0, *{window})" if how.padded else whole
        if isinstance(how, Extremum | WindowSum) or how.level is not None:
            self.before.append(f"{name} = 0")
            if isinstance(how, Extremum):
                return f"{how.pick}({name}, {present})" + ("" if how.padded else f" if t else {present}")
            return f"{name} + " + (present if isinstance(how, WindowSum) else f"int({present} == {how.level})")
        counts = f"_{source}_counts"
        self.before.append(f"{counts} = {{}}")
        self.loop.append(f"{counts}[{present}] = {counts}.get({present}, 0) + 1")
        return f"{counts}[{present}]"
