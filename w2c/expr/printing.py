"""Prints expressions as source code, either plain Python on numbers or numpy on arrays."""

from decimal import Decimal
from fractions import Fraction

from w2c.expr.operators import OPERATORS, Binding
from w2c.expr.tree import Call, Const, Expr, Lookup, Number, Var, const, is_truth, walk

Code = tuple[str, Binding]


def to_python(expr: Expr) -> str:
    """Return `expr` as Python on plain numbers. The code needs the definitions in `helpers(expr)`."""
    return _Printer(arrays=False).number(expr)[0]


def to_numpy(expr: Expr) -> str:
    """Return `expr` as element-wise Python on arrays. The code needs `import numpy as np`."""
    return _Printer(arrays=True).number(expr)[0]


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


class _Printer:
    def __init__(self, arrays: bool) -> None:
        self.arrays = arrays

    def number(self, expr: Expr) -> Code:
        """Print `expr` where a number is needed, so that truth values become 0 and 1."""
        code = self.code(expr)
        if not (is_truth(expr) or _is_membership(expr)):
            return code
        return (f"1 * ({code[0]})", Binding.PRODUCT) if self.arrays else (f"int({code[0]})", Binding.ATOM)

    def test(self, expr: Expr) -> Code:
        return self.code(expr if is_truth(expr) or _is_membership(expr) else Call("ne", (expr, const(0))))

    def code(self, expr: Expr) -> Code:
        if isinstance(expr, Var):
            return expr.name, Binding.ATOM
        if isinstance(expr, Const):
            return _number(expr.value)
        if isinstance(expr, Lookup):
            return self.lookup(expr)
        operator = OPERATORS[expr.op]
        if expr.op == "where":
            return self.conditional(*expr.args)
        if expr.op in ("and", "or"):
            sign, least = (
                (" & " if expr.op == "and" else " | ", Binding.ATOM)
                if self.arrays
                else (f" {expr.op} ", Binding.COMPARISON)
            )
            return sign.join(_wrap(self.test(arg), least) for arg in expr.args), operator.binding
        if expr.op == "add":
            return self.sum(expr)
        args = [self.number(arg) for arg in expr.args]
        texts = [text for text, _ in args]
        if self.arrays and operator.numpy:
            return operator.numpy.format(*texts, all=", ".join(texts)), Binding.ATOM
        if operator.binding == Binding.ATOM:
            return f"{operator.symbol}({', '.join(texts)})", Binding.ATOM
        if expr.op == "mul" and expr.args[0] == const(-1):
            return "-" + " * ".join(_wrap(arg, Binding.ATOM) for arg in args[1:]), Binding.PRODUCT
        # A product or quotient may lead without brackets, but `x % 3 * y` reads badly.
        leads = expr.op != "mul" or isinstance(expr.args[0], Const)
        first = _wrap(args[0], operator.binding + (operator.truth or not leads))
        text = f" {operator.symbol} ".join([first, *(_wrap(arg, operator.binding + 1) for arg in args[1:])])
        if expr.op == "div" and not (isinstance(expr.args[1], Const) and expr.args[1].value):
            return f"{text} if {_wrap(args[1], Binding.OR)} else 0", Binding.CONDITIONAL
        return text, operator.binding

    def sum(self, expr: Call) -> Code:
        text = _wrap(self.number(expr.args[0]), Binding.SUM)
        for arg in expr.args[1:]:
            positive = _without_minus(arg)
            text += f" {'+' if positive is arg else '-'} {_wrap(self.number(positive), Binding.PRODUCT)}"
        return text, Binding.SUM

    def conditional(self, test: Expr, yes: Expr, no: Expr) -> Code:
        condition, first, second = self.test(test), self.number(yes), self.number(no)
        if self.arrays:
            return f"np.where({condition[0]}, {first[0]}, {second[0]})", Binding.ATOM
        return f"{_wrap(first, Binding.OR)} if {_wrap(condition, Binding.OR)} else {second[0]}", Binding.CONDITIONAL

    def lookup(self, table: Lookup) -> Code:
        args = [self.number(arg) for arg in table.args]
        if self.arrays:
            tests = [
                " & ".join(f"({_wrap(arg, Binding.SUM)} == {part})" for arg, part in zip(args, key, strict=True))
                for key, _ in table.entries
            ]
            results = ", ".join(_number(value)[0] for _, value in table.entries)
            return f"np.select([{', '.join(tests)}], [{results}], {_number(table.default)[0]})", Binding.ATOM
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
