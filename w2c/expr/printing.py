"""Prints expressions as plain Python, with no more brackets than are needed."""

from decimal import Decimal
from fractions import Fraction

from w2c.expr.operators import OPERATORS, Binding
from w2c.expr.tree import Call, Const, Expr, Lookup, Number, Var, const, is_truth, walk

Code = tuple[str, Binding]  # Source text, and how tightly its outermost operator binds.


def to_python(expr: Expr) -> str:
    """Return `expr` as Python on plain numbers. The code needs the definitions in `helpers(expr)`."""
    return _as_number(expr)[0]


def helpers(expr: Expr) -> list[str]:
    """Return the source of the functions that `to_python(expr)` calls and that Python does not have built in."""
    used = (OPERATORS[node.op].helper for node in walk(expr) if isinstance(node, Call))
    return sorted({helper for helper in used if helper})


def _number(value: Number) -> Code:
    if isinstance(value, Fraction) and value.denominator > 1 and not _is_decimal(value):
        return f"{value.numerator} / {value.denominator}", Binding.PRODUCT
    text = str(int(value)) if value == int(value) and -1e16 < value < 1e16 else repr(float(value))
    return text, Binding.ATOM


def _is_decimal(value: Fraction) -> bool:
    """Return whether the exact decimal is no longer than the fraction, as for 0.8 and 0.0981 but not 1 / 64."""
    text = repr(float(value))
    exact = Fraction(Decimal(text)) == value
    return exact and len(text) <= len(f"{value.numerator} / {value.denominator}")


def _wrap(code: Code, least: int) -> str:
    return code[0] if code[1] >= least else f"({code[0]})"


def _as_number(expr: Expr) -> Code:
    """Print `expr` where a number is needed, so that truth values become 0 and 1."""
    return (f"int({_code(expr)[0]})", Binding.ATOM) if is_truth(expr) or _is_membership(expr) else _code(expr)


def _as_test(expr: Expr) -> Code:
    return _code(expr if is_truth(expr) or _is_membership(expr) else Call("ne", (expr, const(0))))


def _code(expr: Expr) -> Code:
    """Return an expression's text, and how tightly it binds."""
    if isinstance(expr, Var):
        return expr.name, Binding.ATOM
    if isinstance(expr, Const):
        return _number(expr.value)
    if isinstance(expr, Lookup):
        return _lookup(expr)
    operator = OPERATORS[expr.op]
    if expr.op == "where":
        test, yes, no = _as_test(expr.args[0]), _as_number(expr.args[1]), _as_number(expr.args[2])
        return f"{_wrap(yes, Binding.OR)} if {_wrap(test, Binding.OR)} else {no[0]}", Binding.CONDITIONAL
    if expr.op in ("and", "or"):
        return f" {expr.op} ".join(_wrap(_as_test(arg), Binding.COMPARISON) for arg in expr.args), operator.binding
    if expr.op == "add":
        return _sum(expr)
    args = [_as_number(arg) for arg in expr.args]
    if operator.binding == Binding.ATOM:
        return f"{operator.symbol}({', '.join(text for text, _ in args)})", Binding.ATOM
    if expr.op == "mul" and expr.args[0] == const(-1):
        return "-" + " * ".join(_wrap(arg, Binding.ATOM) for arg in args[1:]), Binding.PRODUCT
    # A product or quotient may lead without brackets, but `x % 3 * y` reads badly.
    leads = expr.op != "mul" or isinstance(expr.args[0], Const)
    first = _wrap(args[0], operator.binding + (operator.truth or not leads))
    text = f" {operator.symbol} ".join([first, *(_wrap(arg, operator.binding + 1) for arg in args[1:])])
    if expr.op == "div" and not (isinstance(expr.args[1], Const) and expr.args[1].value):
        return f"{text} if {_wrap(args[1], Binding.OR)} else 0", Binding.CONDITIONAL
    return text, operator.binding


def _sum(expr: Call) -> Code:
    text = _wrap(_as_number(expr.args[0]), Binding.SUM)
    for arg in expr.args[1:]:
        positive = _without_minus(arg)
        text += f" {'+' if positive is arg else '-'} {_wrap(_as_number(positive), Binding.PRODUCT)}"
    return text, Binding.SUM


def _lookup(table: Lookup) -> Code:
    args = [_as_number(arg) for arg in table.args]
    subject = args[0] if len(args) == 1 else (f"({', '.join(text for text, _ in args)})", Binding.ATOM)
    keys = [str(key[0] if len(key) == 1 else key) for key, _ in table.entries]
    if _is_membership(table):
        return f"{_wrap(subject, Binding.SUM)} in {{{', '.join(keys)}}}", Binding.COMPARISON
    pairs = ", ".join(f"{key}: {_number(value)[0]}" for key, (_, value) in zip(keys, table.entries, strict=True))
    return f"{{{pairs}}}.get({subject[0]}, {_number(table.default)[0]})", Binding.ATOM


def _is_membership(expr: Expr) -> bool:
    return isinstance(expr, Lookup) and expr.default == 0 and all(value == 1 for _, value in expr.entries)


def _without_minus(expr: Expr) -> Expr:
    """Return `-expr` if `expr` is written with a leading minus, and otherwise `expr` itself."""
    if isinstance(expr, Const) and expr.value < 0:
        return Const(-expr.value)
    if isinstance(expr, Call) and expr.op == "mul" and isinstance(lead := expr.args[0], Const) and lead.value < 0:
        factors = expr.args[1:] if lead.value == -1 else (Const(-lead.value), *expr.args[1:])
        return factors[0] if len(factors) == 1 else Call("mul", factors)
    return expr
