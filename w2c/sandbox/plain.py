"""Decides from its syntax tree whether a program is plain: whether it can do nothing but compute.

All that w2c emits is plain, in each of its languages. A plain program has no route to files, the environment, other
modules or the interpreter's internals.
"""

import ast
from collections.abc import Iterator

from w2c.sandbox.vocabulary import ATTRIBUTES, GUARDED_CLASSES, MODULES, REFUSED_BUILTINS

Offence = tuple[int, str]  # A line number, and what the program uses there.

# Classes, `match` and `async` are left out: they read or define attributes without naming them as such.
_SYNTAX = (
    *(ast.Import, ast.ImportFrom, ast.alias, ast.FunctionDef, ast.Lambda, ast.arg),
    *(ast.Assign, ast.AugAssign, ast.AnnAssign, ast.NamedExpr, ast.Delete, ast.Global, ast.Nonlocal, ast.Expr),
    *(ast.If, ast.For, ast.While, ast.Break, ast.Continue, ast.Pass, ast.Return, ast.Yield, ast.With),
    *(ast.Raise, ast.Assert, ast.Try, ast.ExceptHandler, ast.Call, ast.keyword, ast.Starred, ast.Name, ast.Attribute),
    *(ast.Constant, ast.JoinedStr, ast.FormattedValue, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.Subscript),
    *(ast.Slice, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp, ast.IfExp),
    *(ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare),
)


def first_offence(tree: ast.Module) -> Offence | None:
    """Return the first place where the program is not plain, or None if it is plain throughout."""
    idioms = {part for node in ast.walk(tree) for part in _idiom_parts(node)}
    offences = []
    pending: list[tuple[ast.AST, frozenset[str]]] = [(tree, frozenset())]
    while pending:
        node, local_names = pending.pop()
        if node not in idioms and hasattr(node, "lineno"):  # Operators and the like have none, and are harmless.
            offences += [(node.lineno, use) for use in _refused_uses(node, local_names)]
        # A function's own variables hide built-in names in its body, but not in its defaults and decorators.
        body, inner_names = set(), local_names
        if isinstance(node, ast.FunctionDef):
            body, inner_names = set(node.body), local_names | _variables_of(node)
        pending += [(child, inner_names if child in body else local_names) for child in ast.iter_child_nodes(node)]
    return min(offences, default=None)


def _idiom_parts(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the parts of `node` that are refused elsewhere, but are harmless in the form that w2c emits."""
    match node:
        case ast.Call(func=ast.Name("Program"), keywords=keywords):
            yield node.func
            for keyword in keywords:
                match keyword:
                    case ast.keyword("names", ast.Call(ast.Name("globals") as function, [], [])):
                        yield function
        case ast.Call(ast.Name("Learnt"), [ast.Name("__file__") as file], []):
            yield from (node.func, file)
        case ast.Call(ast.Name("hasattr"), [_, ast.Constant("__len__")], []):
            yield node.func
        case ast.Return(ast.Call(ast.Name("locals") as function, [], [])):
            yield function
        case ast.Compare(ast.Name("__name__") as name):
            yield name
        case ast.ImportFrom("w2c.drasp", aliases, 0):
            yield from (alias for alias in aliases if alias.name in GUARDED_CLASSES and alias.asname is None)
        # Calling `ndarray` can forge objects from bytes. The worker never evaluates an annotation.
        case ast.arg(annotation=ast.expr() as hint) | ast.AnnAssign(annotation=hint) | ast.FunctionDef(returns=hint):
            parts = ast.walk(hint) if hint else ()
            yield from (part for part in parts if isinstance(part, ast.Attribute) and part.attr == "ndarray")


def _refused_uses(node: ast.AST, local_names: frozenset[str]) -> Iterator[str]:
    """Yield what `node` itself, apart from its children, uses and a plain program may not."""
    match node:
        case _ if not isinstance(node, _SYNTAX):
            yield f"the syntax {type(node).__name__}"
        case ast.Import(aliases):
            yield from (f"the module {alias.name}" for alias in aliases if alias.name not in MODULES)
        case ast.ImportFrom(module, aliases, level):
            for alias in aliases:
                is_guarded = module == "w2c.drasp" and alias.name in GUARDED_CLASSES and alias.asname is None
                is_listed = module in MODULES and alias.name in ATTRIBUTES
                is_listed |= (module, alias.name) == ("w2c.circuitlib", "*")  # All that it exports is allowed.
                if level or not (is_guarded or is_listed or f"{module}.{alias.name}" in MODULES):
                    yield f"{alias.name} from the module {'.' * level}{module or ''}"
        case ast.Attribute(attr=name) if name not in ATTRIBUTES:
            yield f"the attribute {name}"
        case ast.Attribute(attr=name, ctx=ast.Store() | ast.Del()):
            yield f"an assignment to the attribute {name}"
        case ast.Name(name) if name in REFUSED_BUILTINS and name not in local_names:
            yield f"the name {name}"
        case ast.Global(names):
            yield from (f"the name {name}" for name in names if name in REFUSED_BUILTINS)
    match node:
        case (
            ast.Name(name)
            | ast.arg(name)
            | ast.FunctionDef(name)
            | ast.alias(asname=str(name))
            | ast.ExceptHandler(name=str(name))
        ) if name.startswith("__") or name in GUARDED_CLASSES:
            yield f"the name {name}"


def _variables_of(function: ast.FunctionDef) -> set[str]:
    """Return names that are surely local to `function`, such as `open` or `type` for a table with such a column."""
    names = {argument.arg for argument in function.args.args}
    pending: list[ast.AST] = list(function.body)
    while pending:
        match pending.pop():
            case ast.Name(name, ast.Store()):
                names.add(name)
            case ast.Assign(parts) | ast.Tuple(parts):
                pending += parts
            case ast.For(target, body=body):
                pending += [target, *body]
    return names
