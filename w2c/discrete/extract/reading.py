"""Reads facts about a program from its source, so that they describe the emitted file and not what it was made from."""

import ast
import re
from collections.abc import Iterator

_FORMULA_VARIABLE = re.compile(r"(f|state|.*_rate)(_\d+)?")  # Sub-MLPs, registers and rates; the others are heads.


def count_lines(source: str) -> int:
    """Count the lines in the body of `run` (`rates` for a differential equation), and in a state machine's table."""
    name = "rates" if "\ndef rates(" in source else "run"
    body = source.rpartition(f"\ndef {name}(")[2].partition("):\n")[2].partition("\ndef ")[0]
    table = re.search(r"(?ms)^MACHINE_OF_\d+ = .*?^}", source)
    return sum(bool(line.strip()) for line in f"{body}\n{table[0] if table else ''}".splitlines())


def input_names(source: str) -> list[str]:
    """Return the required arguments of `run`, in their order."""
    return _inputs_and_loop(source)[0]


def reads_input(source: str) -> bool:
    """Return whether the loop in `run` reads any input's values."""
    inputs, loop = _inputs_and_loop(source)
    return any(isinstance(node, ast.Name) and node.id in inputs for line in loop for node in ast.walk(line))


def has_argument(source: str, name: str) -> bool:
    """Return whether `run` has an optional argument of this name."""
    return re.search(rf"(?m)^def run\([^)]*\b{name}=", source) is not None


def lags(source: str) -> dict[str, int]:
    """Return how many steps back each variable reads, through chained offsets and windows. State does not count."""
    reach: dict[str, int] = {}
    for line in _inputs_and_loop(source)[1]:
        if isinstance(line, ast.Assign) and isinstance(line.targets[0], ast.Name):
            nodes = list(ast.walk(line.value))
            read = (re.sub(r"^_(.*)_history$", r"\1", node.id) for node in nodes if isinstance(node, ast.Name))
            indices = (ast.unparse(node.slice) for node in nodes if isinstance(node, ast.Subscript))
            own = max((int(steps) for index in indices for steps in re.findall(r"- ?(\d+)", index)), default=0)
            reach[ast.unparse(line.targets[0])] = own + max((reach.get(name, 0) for name in read), default=0)
    return reach


def has_formula(source: str, formula: str) -> bool:
    """Return whether `formula` is what the loop in `run` computes, apart from spacing and brackets."""
    inputs, loop = _inputs_and_loop(source)
    lines = []
    for line in (_PresentValues(inputs).visit(line) for line in loop):
        match line:
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if _FORMULA_VARIABLE.fullmatch(name):
                lines.append(f"{name} = {ast.unparse(value)}")
            case ast.Assign(targets=[ast.Tuple()]):
                lines.append(ast.unparse(line))
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr="append"), args=[value])):
                lines += [] if name.startswith("_") else [f"{name} = {ast.unparse(value)}"]
    try:
        return ast.unparse(ast.parse(formula)).splitlines() == lines
    except (SyntaxError, ValueError):
        return False


def formulas_in(module: ast.Module) -> Iterator[ast.expr]:
    """Yield the parts of a program's syntax tree that are formulas, and not the lines that route values."""
    for line in ast.walk(module):
        match line:
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if _FORMULA_VARIABLE.fullmatch(name):
                if not isinstance(value, ast.Constant):  # A constant is where a state starts.
                    yield value
            case ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr="append"), args=[value]):
                yield value


def _inputs_and_loop(source: str) -> tuple[list[str], list[ast.stmt]]:
    """Return the required arguments of `run`, and the body of its loop or of `rates`. Both are empty without `run`."""
    try:
        functions = {node.name: node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)}
        run = functions["run"]
    except (SyntaxError, ValueError, KeyError):
        return [], []
    names = [argument.arg for argument in run.args.args]
    loop = [line for node in run.body if isinstance(node, ast.For) for line in node.body]
    return names[: len(names) - len(run.args.defaults)], functions["rates"].body if "rates" in functions else loop


class _PresentValues(ast.NodeTransformer):
    """Writes `x` for `x[t]`, as formulas do."""

    def __init__(self, inputs: list[str]) -> None:
        self.inputs = inputs

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        present = ast.unparse(node.value) in self.inputs and ast.unparse(node.slice) == "t"
        return node.value if present else self.generic_visit(node)
