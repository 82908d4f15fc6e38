"""Finds the gaps in a program that lists cases. Such a list is no rule, so it only guesses a case that no row has.

A list counts if it reads only the present inputs, and has at least half as many cases as the rows have combinations.
"""

import ast
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from w2c.discrete.extract.reading import formulas_in, input_names
from w2c.discrete.metrics import OpenQuestion
from w2c.discrete.proof.inputs import CoveredInputs
from w2c.tasks.numeric.data import Sequences

# A formula counts as a list if it has at least this many cases for each combination of its inputs that the rows have.
LISTED_SHARE = 0.5


def guessed_cases(source: str, parts: Sequence[Sequences], inputs: CoveredInputs) -> Iterator[OpenQuestion]:
    """Yield a question for each list of cases on the present inputs, if the rows lack a combination of them."""
    rows = np.concatenate([part.inputs[part.scored.any(axis=-1)] for part in parts])
    places = {f"{name}[t]": place for place, name in enumerate(input_names(source))}
    for listing in (listing for formula in formulas_in(ast.parse(source)) for listing in _listings(formula)):
        values = set(_values_read(listing))
        if not values or not values <= places.keys():
            continue
        read = sorted(places[value] for value in values)
        if not all(isinstance(inputs.levels[place][0], int) for place in read):
            continue
        seen = set(map(tuple, np.unique(rows[:, read], axis=0).tolist()))
        if _cases(listing) < LISTED_SHARE * len(seen):
            continue
        levels = (inputs.levels[place][: len(seen) + 1] for place in read)  # A range may be too long to go through.
        if missing := next((case for case in product(*levels) if case not in seen), None):
            subject = " and ".join(
                f"{inputs.names[place]} = {inputs.words.shown(value, inputs.words.of_input(place))!r}"
                for place, value in zip(read, missing, strict=True)
            )
            yield OpenQuestion(kind="case", subject=subject, settled_by=f"a row with {subject}")


def _listings(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the outermost lookups in a table, and chains of conditions on words."""
    match node:
        case ast.Call(func=ast.Attribute(value=ast.Dict())):
            yield node
        case ast.IfExp(test) if any(isinstance(getattr(part, "value", None), str) for part in ast.walk(test)):
            yield node
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _listings(child)


def _values_read(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Name() | ast.Subscript():
            yield ast.unparse(node)
        case _:
            for child in node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node):
                yield from _values_read(child)


def _cases(listing: ast.AST) -> int:
    nodes = ast.walk(listing)
    return 1 + sum(len(node.keys) if isinstance(node, ast.Dict) else isinstance(node, ast.IfExp) for node in nodes)
