"""Reads a circuit program back into its tree, without executing it. This is the reverse of `emitting`.

Edits that the tree can express, such as other weights, names, rules or comments, still parse. Any other code makes the
program free-form: it has no tree, and can only be executed.
"""

import ast
from collections.abc import Mapping

from w2c.circuitlib.operators import OPERATORS
from w2c.circuitlib.relations import RELATIONS
from w2c.explain.circuit import ANYWHERE, HERE, KEY_LISTED, CircuitTree, GroupPath, HeadGroup, Output
from w2c.explain.output.emitting import ENTRY_POINTS
from w2c.fit.rules.rules import Condition, Rule
from w2c.headlib import Text
from w2c.models.sites import parse_head
from w2c.runs.errors import UserError

_ENDING = list(map(ast.dump, ast.parse(ENTRY_POINTS).body))
_RESERVED = ("t", "TABLE", "scores", "locals")  # A head group with one of these names would change what the code means.


def parse(source: str) -> CircuitTree | None:
    """Return the tree of a program in the form that `emit` writes, or None for any other text.

    Head groups are numbered from 0 in the order of their statements, and their shares are scaled to add up to 1.
    """
    try:
        return _program(ast.parse(source))
    except (SyntaxError, ValueError, TypeError, ArithmeticError, RecursionError, MemoryError, UserError):
        return None


def rule_count(source: str) -> int | None:
    """Return the number of terms in a program's sums, or None if it is free-form. A constant score is one term."""
    circuit = parse(source)
    return circuit.size + sum(not group.rules for group in circuit.groups.values()) if circuit else None


def is_composed(source: str) -> bool | None:
    """Return whether one head group of a program reads another, or None if the program is free-form."""
    return circuit.is_composed if (circuit := parse(source)) else None


def _program(module: ast.Module) -> CircuitTree:
    body = module.body[ast.get_docstring(module) is not None :]
    match body[: -len(_ENDING)]:
        case [ast.ImportFrom("w2c.circuitlib", imports, 0), *tables, ast.FunctionDef("circuit") as function] if (
            list(map(ast.dump, body[-len(_ENDING) :])) == _ENDING
            and not any(alias.asname for alias in imports)
            and not function.decorator_list
            and ast.unparse(function.args) == "t"
            and ast.unparse(function.body[-1]) == "return locals()"
        ):
            return _circuit(function.body[ast.get_docstring(function) is not None : -1], _table(tables))
    raise ValueError("the module holds other code than a circuit")


def _table(statements: list[ast.stmt]) -> dict[str, str]:
    match statements:
        case []:
            return {}
        case [ast.Assign([ast.Name("TABLE")], ast.Dict() as value)]:
            table: dict[str, str] = ast.literal_eval(value)
            if all(isinstance(text, str) for entry in table.items() for text in entry):
                return table
    raise ValueError("only a literal TABLE may stand before the circuit")


def _circuit(statements: list[ast.stmt], table: Mapping[str, str]) -> CircuitTree:
    groups: dict[int, HeadGroup] = {}
    numbers: dict[str, int] = {}
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name("scores")], total) if statement is statements[-1]:
                outputs = tuple(_output(weight, factors, numbers) for weight, factors in _terms(total))
                return CircuitTree(groups, outputs, table)
            case ast.Assign(
                [ast.Name(name)], ast.Call(ast.Attribute(ast.Name("t"), "head"), [ast.Dict() as literal, score], [])
            ) if name not in (*numbers, *_RESERVED, *RELATIONS, *OPERATORS):
                by_head = ast.literal_eval(literal)
                shares = tuple(share / sum(by_head.values()) for share in by_head.values())
                rules = [
                    Rule(weight, tuple(_condition(one, numbers) for one in term)) for weight, term in _terms(score)
                ]
                numbers[name] = len(groups)
                groups[len(groups)] = HeadGroup(tuple(map(parse_head, by_head)), shares, tuple(rules), name)
            case _:
                break
    raise ValueError("a circuit is a list of head groups, and then the scores")


def _terms(node: ast.expr) -> list[tuple[float, list[ast.expr]]]:
    """Split a sum of products into each product's weight and its other factors. A lone constant has no terms."""
    match node:
        case ast.BinOp(left, ast.Add() | ast.Sub() as operation, right) if (a := _terms(left)) and (b := _terms(right)):
            sign = -1 if isinstance(operation, ast.Sub) else 1
            return a + [(sign * weight, factors) for weight, factors in b]
    weight, factors = _product(node)
    return [(weight, factors)] if factors else []


def _product(node: ast.expr) -> tuple[float, list[ast.expr]]:
    match node:
        case ast.Constant(int() | float() as number):
            return float(number), []
        case ast.UnaryOp(ast.USub(), operand):
            weight, factors = _product(operand)
            return -weight, factors
        case ast.BinOp(left, ast.Mult(), right):
            (weight, factors), (other_weight, other_factors) = _product(left), _product(right)
            return weight * other_weight, factors + other_factors
    return 1.0, [node]


def _condition(node: ast.expr, numbers: Mapping[str, int]) -> Condition:
    match node:
        case ast.Call(ast.Name(name), [variable], []) if name in RELATIONS:
            return Condition(name, _path(variable, numbers))
        case ast.Call(ast.Attribute(ast.Name("t"), KEY_LISTED.name), [ast.Name("TABLE")], []):
            return KEY_LISTED
        case ast.Call(ast.Attribute(ast.Name("t"), name), [_, *_] as arguments, []) if hasattr(Text, name):
            if all(isinstance(value, str | int) for value in map(ast.literal_eval, arguments)):
                return Condition(name, tuple(map(ast.literal_eval, arguments)))
        case ast.Attribute(ast.Name("t"), name) if hasattr(Text, name):
            return Condition(name)
    raise ValueError("this factor is not a condition")


def _output(weight: float, factors: list[ast.expr], numbers: Mapping[str, int]) -> Output:
    match factors:
        case [ast.Call(ast.Name("lookup"), [variable, ast.Name("TABLE")], [])]:
            name, space = "lookup", None
        case [ast.Call(ast.Name(name), [variable], [])] if name in OPERATORS:
            space = None
        case [ast.Call(ast.Name(name), [variable], [ast.keyword("space", ast.Constant(bool() as space))])] if (
            name in OPERATORS
        ):
            pass
        case _:
            raise ValueError("this term is not an output operator")
    headless = {"t.here": HERE, "t.anywhere": ANYWHERE}.get(ast.unparse(variable))
    return Output(weight, name, space, _path(variable, numbers) if headless is None else headless)


def _path(node: ast.expr, numbers: Mapping[str, int]) -> GroupPath:
    match node:
        case ast.Name(name) if name in numbers:
            return (numbers[name],)
        case ast.Call(ast.Attribute(later, "via"), [earlier], []):
            return _path(later, numbers) + _path(earlier, numbers)
    raise ValueError("this variable is not a chain of head groups")
