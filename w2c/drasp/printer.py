"""Prints a program as the text of a `program.py`, and collects the learnt arrays that the text does not hold."""

import keyword
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from w2c.drasp.bases import basis
from w2c.drasp.describe import Describer
from w2c.drasp.learnt import LearntOperator, LearntRotary
from w2c.drasp.names import identifier
from w2c.drasp.nodes import Aggregate, ElementWise, Projection, Selector, Statement, operands
from w2c.drasp.operators import VectorOperator
from w2c.drasp.patterns import ON_BOTH_AXES, ON_ONE_AXIS, IndexPattern, PatternTerm
from w2c.drasp.program import Program
from w2c.drasp.tensors import PatternSum
from w2c.drasp.thresholds import thresholds

COMMENT_WIDTH = 86  # With its "# ", a comment then fits the 88 columns of an emitted file.
TABLE_FROM = 3  # Fewer entries read better as terms of a formula.

FOOTER = '''
trace = program.trace


def run(input_ids, position_offset=0):
    """The logits at each position, as an array of tokens by outputs."""
    return program.run(input_ids, position_offset)
'''


@dataclass(frozen=True)
class Listing:
    """A printed program: its unformatted code, the arrays for `learnt.npz`, and each statement's comment by name."""

    code: str
    arrays: dict[str, np.ndarray]
    comments: dict[str, str]


def print_program(
    program: Program, tokens: Sequence[str], *, by_sign: bool = False, heads: Mapping[str, Sequence[str]] | None = None
) -> Listing:
    """Return the program's source text, with a comment on each statement.

    Args:
        program: A program whose ops are pattern sums, library operators or learnt arrays.
        tokens: The name of each token id.
        by_sign: Whether each logit is read as yes or no, so that the comments can give its threshold.
        heads: The network's heads behind each aggregate, by the aggregate's name.
    """
    printer, describer = _StatementPrinter(program, tokens), Describer(program.names, tokens, program.outputs, heads)
    comments = {program.names[node]: describer.comment(node) for node in program.statements}
    rules = thresholds(program.projections, program.names, describer.tokens, describer.outputs) if by_sign else []
    for projection in program.projections if rules else ():
        source = program.names[projection.v] if projection.v else "the constants"
        comments[program.names[projection]] = f"The part of {source} in the thresholds below."
    body = []
    for node in program.statements:
        body += [*_comment(comments[program.names[node]]), f"{program.names[node]} = {printer.statement(node)}", ""]
    body += [line for rule in rules for line in _comment(rule)]
    outputs = ", ".join(program.names[node] for node in program.projections)
    sizes = f"vocabulary={program.vocabulary}, positions={program.positions}"
    sizes += f", outputs={program.outputs}" if program.outputs != program.vocabulary else ""
    sizes += f", padding={program.padding}" if program.padding is not None else ""
    body.append(f"program = Program([{outputs}], {sizes}, names=globals())")
    imports = ", ".join(sorted(printer.imports))
    head = [("from numpy import cos, pi\n" if printer.has_waves else "") + f"from w2c.drasp import {imports}"]
    head += ["\n".join(f"{name} = {index}" for index, name in sorted(printer.constants.items()))]
    head += ["learnt = Learnt(__file__)"] if printer.arrays else []
    blocks = filter(None, [*head, *sorted(printer.helpers), "\n".join(body)])
    return Listing("\n\n".join(blocks) + FOOTER, printer.arrays, comments)


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(text, COMMENT_WIDTH, break_on_hyphens=False)]


def _number(value: float) -> str:
    return str(int(value)) if value == int(value) else repr(float(value))


class _StatementPrinter:
    """Writes statements, and notes the imports, helpers, token constants and arrays that they use."""

    def __init__(self, program: Program, tokens: Sequence[str]) -> None:
        self._names = program.names
        self._words = [identifier(name).upper() for name in tokens]
        self._outputs = "token" if program.outputs == program.vocabulary else ""
        self.helpers: set[str] = set()
        self.imports = {"Program"}
        self.has_waves = False
        self.constants: dict[int, str] = {}
        self.arrays: dict[str, np.ndarray] = {}

    def statement(self, node: Statement) -> str:
        """Return the call that defines a statement, and note the names that it must import."""
        names = self._names
        self.imports |= {names[operand] for operand in operands(node)} & {"token", "pos", "distance"}
        match node:
            case Selector(q, k):
                op = self._tensor(node, {"q": basis(q), "k": basis(k)} if q else {"k": basis(k)})
                function, arguments = "select", f"{f'q={names[q]}, ' if q else ''}k={names[k]}, op={op}"
            case Aggregate(selectors, v):
                listed = ", ".join(names[selector] for selector in selectors)
                chosen = f"[{listed}], " if len(selectors) > 1 else f"{listed}, " if selectors else "v="
                both_ways = ", both_ways=True" if node.both_ways else ""
                window = f", window={node.window}" if node.window else ""
                function, arguments = "aggregate", chosen + names[v] + both_ways + window
            case ElementWise(inputs):
                listed = ", ".join(names[operand] for operand in inputs)
                function, arguments = "element_wise_op", f"[{listed}], op={self._operator(node)}"
            case Projection(v):
                op = self._tensor(node, {"v": basis(v), "out": self._outputs} if v else {"out": self._outputs})
                function, arguments = "project", f"{f'{names[v]}, ' if v else ''}op={op}"
        self.imports.add(function)
        return f"{function}({arguments})"

    def _keep(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        self.imports.add("Learnt")
        self.arrays |= {f"{name}.{part}": array for part, array in arrays.items()}

    def _operator(self, node: ElementWise) -> str:
        name = self._names[node]
        if isinstance(node.op, LearntOperator):
            self._keep(name, node.op.arrays)
            return node.op.call(name)
        if not isinstance(node.op, VectorOperator):
            raise TypeError(f"The op of {name} is a plain function, whose text is not known.")
        if node.op.source.startswith("lambda"):
            self.helpers.update(node.op.helpers)
        else:
            self.imports.add(node.op.source.partition("(")[0])
        return node.op.source

    def _tensor(self, node: Selector | Projection, axes: dict[str, str]) -> str:
        """Print a statement's tensor. `axes` maps each parameter of its formula to what the indices stand for."""
        if isinstance(node.op, LearntRotary):
            self._keep(self._names[node], node.op.arrays)
            return f'learnt.rotary("{self._names[node]}")'
        if not isinstance(node.op, PatternSum):
            if callable(node.op):
                raise TypeError(f"The op of {self._names[node]} is a plain function, whose text is not known.")
            self.imports.add("Learnt")
            self.arrays[self._names[node]] = np.asarray(node.op)
            return f'learnt.tensor("{self._names[node]}")'
        entries = [term for term in node.op.terms if term.is_entry(len(axes) == 2)]
        entries = entries if len(entries) >= TABLE_FROM else []
        parts = [self._term(term, axes) for term in node.op.terms if term not in entries]
        if entries and not parts:
            return self._table(entries, list(axes.values()))
        parts += [f"{self._table(entries, list(axes.values()))}({', '.join(axes)})"] if entries else []
        return f"lambda {', '.join(axes)}: {' + '.join(parts).replace('+ -', '- ') or 0}"

    def _term(self, term: PatternTerm, axes: dict[str, str]) -> str:
        self.has_waves |= term.is_wave
        factors = [self._pattern(pattern, axes) for pattern in term.patterns]
        # A lone comparison keeps its factor of 1, since a sum of truth values is not a number in numpy.
        return " * ".join([_number(term.coefficient), *factors]).replace("* 1 /", "/")

    def _pattern(self, pattern: IndexPattern, axes: dict[str, str]) -> str:
        q, k = next(iter(axes)), list(axes)[-1]
        if pattern.axis == "both":
            return ON_BOTH_AXES[pattern.kind].source.format(*pattern.arguments, q=q, k=k).replace("+0)", ")")
        x = q if pattern.axis == "q" else k
        indices = pattern.kind != "residue"
        arguments = [self._index(argument, axes[x]) if indices else argument for argument in pattern.arguments]
        return ON_ONE_AXIS[pattern.kind].source.format(*arguments, x=x)

    def _table(self, entries: Sequence[PatternTerm], bases: Sequence[str]) -> str:
        self.imports.add("table")
        rows: dict[str, list[str]] = {}
        values: dict[tuple[int, ...], float] = defaultdict(float)
        for term in entries:
            values[tuple(pattern.arguments[0] for pattern in term.patterns)] += term.coefficient
        for place, value in sorted(values.items()):
            *row, column = map(self._index, place, bases)
            rows.setdefault("".join(row), []).append(f"{column}: {_number(value)}")
        cells = {row: "{" + ", ".join(columns) + "}" for row, columns in rows.items()}
        return f"table({cells.get('') or '{' + ', '.join(f'{row}: {text}' for row, text in cells.items()) + '}'})"

    def _index(self, index: int, axis: str) -> str:
        """Print an index as its token's constant, if the token's name gives a unique identifier, or as a number."""
        word = self._words[index] if axis == "token" and index < len(self._words) else ""
        if not word.isidentifier() or keyword.iskeyword(word) or self._words.count(word) > 1:
            return str(index)
        self.constants[index] = f"{word}_" if word in ("I", "O") else word  # Alone, these read as digits.
        return self.constants[index]
