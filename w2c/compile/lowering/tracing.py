"""Compiles an element-wise function by calling it on signals in place of numbers.

Arithmetic on a `Traced` array adds neurons. Where Python needs a number, as in an `if` or an index, the function is
called again for each value that it could be, and the results are joined by the flags of those values.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from w2c.compile.lowering.arithmetic import MAX_CASES, Arithmetic, as_flag, from_cases, minus, total
from w2c.compile.lowering.wiring import NotCompilableError, Signal, Wiring, constant, times_matrix

MAX_POWER = 16  # Whole powers up to this are products, and others are curves.
ROUNDINGS = ("floor", "ceil", "rint", "trunc")
CURVES = ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "sin", "cos", "tanh", "arctan")
# These numpy functions only move entries about, and so work on an array of signals as it is.
MOVES = (
    *("stack", "concatenate", "hstack", "append", "reshape", "ravel", "roll", "flip", "take", "transpose", "tile"),
    *("repeat", "squeeze", "expand_dims", "atleast_1d", "broadcast_to", "moveaxis", "swapaxes", "copy"),
)


def trace(
    function: Callable[..., Any], inputs: Sequence[Sequence[Signal]], one_hot: bool, wiring: Wiring
) -> list[Signal]:
    """Return the signals of `function(*inputs)`. If every input is `one_hot`, a function that is small is a table."""
    tracer = Tracer(wiring)
    tabulated = one_hot and math.prod(map(len, inputs)) <= MAX_CASES

    def call() -> list[Signal]:
        if not tabulated:
            return list(_signals(function(*(Traced(tracer, vector) for vector in inputs))).ravel())
        vectors = [1.0 * (np.arange(len(one)) == tracer.choose(dict(enumerate(one)))) for one in inputs]
        try:
            return list(
                _signals(np.nan_to_num(np.asarray(function(*vectors), dtype=float), posinf=0, neginf=0)).ravel()
            )
        except (ArithmeticError, LookupError, ValueError):
            return []  # The program fails on such an input too, so there is nothing to agree with.

    with np.errstate(all="ignore"):
        branches = [(flag, result) for flag, result in tracer.branches(call) if result]
    if len({len(result) for _, result in branches}) != 1:
        raise NotCompilableError("its function does not return a vector of one length")
    flags, results = zip(*branches, strict=True)
    return [tracer.join(flags, column) for column in zip(*results, strict=True)]


def _signals(value: Any) -> np.ndarray:
    """Return numbers, signals, traced arrays or nested lists of them as an array of signals."""
    if isinstance(value, Traced):
        return value.array
    if isinstance(value, list | tuple):
        return np.stack([_signals(item) for item in value])
    return _each(
        lambda x: x if isinstance(x, Signal) else x.array.item() if isinstance(x, Traced) else constant(x), value
    )


def _each(function: Callable[..., Signal], *arrays: Any) -> np.ndarray:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), dtype=object)


class Tracer(Arithmetic):
    """Applies numpy's functions to signals, and follows each branch of a function in turn."""

    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        self._script: list[int] = []  # Which option to take at each choice of this call.
        self._choices: list[list[Signal]] = []  # The flags of the options at each choice so far.

    def choose(self, cases: dict[Any, Signal]) -> Any:
        """Return the value that this call is to take."""
        if len(self._choices) == len(self._script):
            self._script.append(0)
        self._choices.append(list(cases.values()))
        return list(cases)[self._script[len(self._choices) - 1]]

    def branches(self, call: Callable[[], list[Signal]]) -> Iterator[tuple[Signal, list[Signal]]]:
        """Yield the result of `call` for each series of choices, with the flag that says where they hold."""
        for _ in range(MAX_CASES):
            self._choices = []
            result = call()
            yield self.all_of([flags[taken] for flags, taken in zip(self._choices, self._script, strict=True)]), result
            while self._script and self._script[-1] + 1 == len(self._choices[len(self._script) - 1]):
                self._script.pop()
            if not self._script:
                return
            self._script[-1] += 1
        raise NotCompilableError(f"its function has over {MAX_CASES:,} branches. numpy's max and where need none")

    def join(self, flags: Sequence[Signal], results: Sequence[Signal]) -> Signal:
        """Return the signal that is each result where its flag is 1."""
        if len(results) == 1:
            return results[0]
        if all(result.is_constant for result in results):
            return from_cases((result.low, flag) for result, flag in zip(results, flags, strict=True))
        low, high = min(result.low for result in results), max(result.high for result in results)
        return total(map(self.product, flags, results)).within(low, high, all(result.whole for result in results))

    def apply(self, ufunc: np.ufunc, *inputs: Signal) -> Signal:
        """Return one of numpy's element-wise functions of these signals."""
        varying = [one for one in inputs if not one.is_constant]

        def on_number(value: Any) -> Any:
            numbers = [one.low if one.is_constant else value for one in inputs]
            is_bitwise = ufunc.__name__.startswith("bitwise") or ufunc is np.invert
            if is_bitwise and not all(one.is_flag for one in inputs):
                raise NotCompilableError(f"it uses {ufunc.__name__} on values other than 0 and 1")
            return ufunc(*map(bool, numbers)) if is_bitwise else ufunc(*numbers)

        if not varying:
            return constant(on_number(None))
        if len(varying) == 1 and (varying[0].cases or varying[0].is_flag):
            return self.tabulate(on_number, varying[0])
        if (result := self._build(ufunc, *inputs)) is not None:
            return result
        if len(varying) == 1 and varying[0].whole:
            return self.tabulate(on_number, varying[0])
        if len(varying) == 1 and ufunc.__name__ in (*CURVES, "power"):
            on_number.__name__ = ufunc.__name__
            return self.curve(on_number, self.wiring.tight(varying[0]))
        raise NotCompilableError(f"it uses {ufunc.__name__} in a way that has no form in neurons")

    def _build(self, ufunc: np.ufunc, x: Signal, y: Signal | None = None) -> Signal | None:
        """Return a numpy function of one or two signals, built from neurons, or None if it has no such construction."""
        if y is None:
            return self._unary(ufunc, x)
        match ufunc.__name__:
            case "add":
                return minus(x, y.affine(-1))
            case "subtract":
                return minus(x, y)
            case "multiply":
                return self.product(x, y)
            case "divide":
                return self.quotient(x, y)
            case "greater" | "less":
                return self.positive(minus(x, y) if ufunc is np.greater else minus(y, x))
            case "greater_equal" | "less_equal":
                return self.not_negative(minus(x, y) if ufunc is np.greater_equal else minus(y, x))
            case "equal":
                return self.is_zero(minus(x, y))
            case "not_equal":
                return self.is_zero(minus(x, y)).affine(-1, 1)
            case "maximum":
                return self.maximum([x, y])
            case "minimum":
                return self.maximum([x.affine(-1), y.affine(-1)]).affine(-1)
            case "logical_and" | "bitwise_and" if x.is_flag and y.is_flag:
                return self.all_of([x, y])
            case "logical_or" | "bitwise_or" if x.is_flag and y.is_flag:
                return self.maximum([x, y])
            case "logical_xor" | "bitwise_xor" if x.is_flag and y.is_flag:
                return self._unary(np.absolute, minus(x, y))
            case "floor_divide" if not (x.whole and y.is_constant):
                return self.rounded(self.quotient(x, y), np.floor)
            case "remainder" if not (x.whole and y.is_constant):
                rest = minus(x, self.product(y, self.rounded(self.quotient(x, y), np.floor)))
                return rest.within(min(y.low, 0), max(y.high, 0))
            case "power" if y.is_constant and y.low in range(1, MAX_POWER + 1) and not x.whole:
                return self._power(x, int(y.low))
        return None

    def _unary(self, ufunc: np.ufunc, x: Signal) -> Signal | None:
        """Do what `_build` does, for a function of one signal."""
        match ufunc.__name__:
            case "negative" | "positive":
                return x.affine(float(ufunc(1)))
            case "absolute" | "fabs":
                size = total([self.relu(x), self.relu(x.affine(-1))])
                return size.within(max(x.low, -x.high, 0), x.reach)
            case "sign":
                return minus(self.positive(x), self.positive(x.affine(-1)))
            case "square":
                return self._power(x, 2)
            case "reciprocal":
                return self.quotient(constant(1), x)
            case name if name in ROUNDINGS:
                return x if x.whole else self.rounded(x, ufunc)
        return None

    def _power(self, x: Signal, exponent: int) -> Signal:
        if exponent == 1:
            return x
        power = self.product(self._power(x, exponent // 2), self._power(x, exponent - exponent // 2))
        return power if exponent % 2 else power.within(max(power.low, 0), power.high)


class Traced(NDArrayOperatorsMixin):
    """An array of signals that behaves like an array of numbers, or with no axes like one number."""

    def __init__(self, tracer: Tracer, signals: Any) -> None:
        self._tracer, self.array = tracer, _signals(signals)
        self.shape, self.ndim, self.size = self.array.shape, self.array.ndim, self.array.size

    def _like(self, signals: Any) -> "Traced":
        return Traced(self._tracer, signals)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> "Traced":
        if method != "__call__" or options.keys() - {"out"}:
            raise NotCompilableError(f"it uses {ufunc.__name__}.{method}, or an option of it, which is not supported")
        if ufunc is np.matmul:
            return self._like(inputs[0]).dot(inputs[1])
        return self._like(_each(partial(self._tracer.apply, ufunc), *map(_signals, inputs)))

    def __array_function__(self, function: Any, types: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
        name, first, rest = function.__name__, self._like, args[1:]
        if name in MOVES:
            moved = [_signals(one) for one in args[0]] if isinstance(args[0], list | tuple) else _signals(args[0])
            others = [one.array if isinstance(one, Traced) else one for one in rest]
            return self._like(function(moved, *others, **options))
        if name in ("zeros_like", "ones_like"):
            return self._like(np.full(self.shape, float(name == "ones_like")))
        if name == "where" and len(rest) == 2:
            flags = _signals(first(args[0]) != 0)
            joined = lambda flag, x, y: self._tracer.join([flag, flag.affine(-1, 1)], [x, y])  # noqa: E731
            return self._like(_each(joined, flags, *map(_signals, rest)))
        if name in ("nan_to_num", "outer"):
            return first(args[0])[:, None] * rest[0] if name == "outer" else args[0]
        if callable(
            method := getattr(first(args[0]), {"amax": "max", "amin": "min", "around": "round"}.get(name, name))
        ):
            return method(*rest, **options)
        return method

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise NotCompilableError(f"it uses {name}, which has no form in neurons")

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator["Traced"]:
        return map(self._like, self.array)

    def __getitem__(self, index: Any) -> "Traced":
        return self._like(self.array[index])

    def __setitem__(self, index: Any, value: Any) -> None:
        signals = _signals(value)
        self.array[index] = signals if signals.ndim else signals.item()

    def __float__(self) -> float:
        return float(self._tracer.choose(self._tracer.cases(self.array.item())))

    def __bool__(self) -> bool:
        return bool(float(self != 0))

    def __int__(self) -> int:
        return int(float(np.trunc(self)))

    __index__ = __int__

    def __floor__(self) -> Any:
        return np.floor(self)

    def __ceil__(self) -> Any:
        return np.ceil(self)

    def round(self, decimals: int | None = None) -> Any:
        return np.rint(self * 10**decimals) / 10**decimals if decimals else np.rint(self)

    __round__ = round

    def astype(self, kind: Any) -> Any:
        return {"b": lambda: self != 0, "f": lambda: self}.get(np.dtype(kind).kind, lambda: np.trunc(self))()

    def copy(self) -> "Traced":
        return self._like(self.array.copy())

    def reshape(self, *shape: Any) -> "Traced":
        return self._like(self.array.reshape(*shape))

    def ravel(self) -> "Traced":
        return self.reshape(-1)

    flatten = ravel

    def clip(self, low: Any = None, high: Any = None) -> Any:
        raised = self if low is None else np.maximum(self, low)
        return raised if high is None else np.minimum(raised, high)

    def dot(self, other: Any) -> "Traced":
        if self.ndim == 1 and isinstance(other, np.ndarray) and other.ndim == 2 and other.dtype != object:
            return self._like(times_matrix(list(self.array), other))
        other = self._like(other)
        return (self * other).sum(-1) if other.ndim == 1 else (self[..., None] * other).sum(-2)

    def _reduce(self, combine: Callable[[list[Signal]], Signal], axis: int | None, keepdims: bool) -> "Traced":
        rows = self.array.reshape(-1) if axis is None else np.moveaxis(self.array, axis, -1)
        result = _signals([combine(list(row)) for row in rows.reshape(-1, rows.shape[-1])]).reshape(rows.shape[:-1])
        return self._like(np.expand_dims(result, axis or 0) if keepdims else result)

    def sum(self, axis: int | None = None, keepdims: bool = False) -> "Traced":
        return self._reduce(lambda row: self._tracer.wiring.tight(total(row)), axis, keepdims)

    def prod(self, axis: int | None = None, keepdims: bool = False) -> "Traced":
        return self._reduce(partial(reduce, self._tracer.product), axis, keepdims)

    def mean(self, axis: int | None = None, keepdims: bool = False) -> Any:
        return self.sum(axis, keepdims) / (self.size if axis is None else self.shape[axis])

    def max(self, axis: int | None = None, keepdims: bool = False) -> "Traced":
        return self._reduce(self._tracer.maximum, axis, keepdims)

    def min(self, axis: int | None = None, keepdims: bool = False) -> Any:
        return -(-self).max(axis, keepdims)

    def argmax(self, axis: int | None = None, keepdims: bool = False) -> "Traced":
        return self._reduce(self._tracer.argmax, axis, keepdims)

    def argmin(self, axis: int | None = None, keepdims: bool = False) -> Any:
        return (-self).argmax(axis, keepdims)

    def all(self, axis: int | None = None, keepdims: bool = False) -> Any:
        return (self != 0)._reduce(lambda row: as_flag(self._tracer.all_of(row)), axis, keepdims)

    def any(self, axis: int | None = None, keepdims: bool = False) -> Any:
        return 1 - (self == 0).all(axis, keepdims)
