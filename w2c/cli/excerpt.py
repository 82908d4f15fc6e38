"""A program cut down to what fits one screen of the terminal."""

import ast
from contextlib import suppress

MOST_LINES = 36  # The most lines of a program that are printed.
_LONGEST_TABLE = 3  # In lines. A longer table of constants is folded before any code is cut.


def excerpt(source: str, file: str) -> str:
    """Return the program without its docstring. If it is long, its tables are folded and then its end is cut."""
    lines: list[str | None] = list(source.split("\n"))
    with suppress(SyntaxError, ValueError):
        tree = ast.parse(source)
        if ast.get_docstring(tree) is not None:
            _replace(lines, tree.body[0], None)
        tables = [node for node in tree.body if isinstance(node, ast.Assign) and _is_table(node)]
        for table in sorted(tables, key=_height, reverse=True):
            if sum(line is not None for line in lines) > MOST_LINES:
                _replace(lines, table, f"{ast.unparse(table.targets[0])} = ...  # {_height(table)} lines, in {file}")
    kept = "\n".join(line for line in lines if line is not None).strip("\n").split("\n")
    if len(kept) > MOST_LINES:
        kept[MOST_LINES - 1 :] = [f"# ... and {len(kept) - MOST_LINES + 1} more lines, in {file}"]
    return "\n".join(kept)


def _is_table(node: ast.Assign) -> bool:
    return _height(node) > _LONGEST_TABLE and isinstance(node.value, ast.Dict | ast.List | ast.Tuple | ast.Set)


def _height(node: ast.stmt) -> int:
    return (node.end_lineno or node.lineno) - node.lineno + 1


def _replace(lines: list[str | None], node: ast.stmt, text: str | None) -> None:
    lines[node.lineno - 1 : node.end_lineno] = [text, *[None] * (_height(node) - 1)]
