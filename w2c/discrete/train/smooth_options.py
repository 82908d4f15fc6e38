"""Builds the library of terms that a smooth unit can become: a product of columns, times a function of one or two.

A weight of 0, 1 or -1 is part of a unit's form. Any other is a constant, which starts on a coarse grid that suits the
column's range, and is fitted after hardening.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import combinations, combinations_with_replacement

import numpy as np

from w2c.discrete.network.modules import Module, complexity
from w2c.discrete.network.smooth import ONE, Function, SmoothUnit, product

PLAIN_WEIGHTS = (0.0, 1.0, -1.0)  # These weights belong to a unit's form, and are never fitted.
MOST_OPTIONS = 3000  # Only the simplest terms are kept, because each round of the local search scores them all.
# The highest degree of a product, by the number of columns. With more columns it is 2.
HIGHEST_DEGREE = {1: 5, 2: 5, 3: 4, 4: 4, 5: 3, 6: 3, 7: 3, 8: 3}
MOST_PAIRED = 8  # With more columns than this, no function reads two of them or has a product in front.
# Initial frequencies, in half periods across a column's range. They are close enough together to fit from.
HALF_TURNS = (0.7, 1.4, 2.1, 3.1, 4.1, 5.2, 6.4, 7.8)
FOLDS = (1.1, 4.1)  # Initial rates of exponentials, as the change of the exponent across that range.
KNEES = (0.04, 0.2, 0.55, 1.3)  # Where a quotient saturates, as shares of the column's largest value.
STEEP_KNEES = (0.1, 0.17, 0.27, 0.4, 0.58, 0.85)  # The knees of quotients with higher powers, which bend more sharply.
# The description lengths of a factor, a function and a step of lag, counted in fitted numbers.
FACTOR_COST, FUNCTION_COST, LAG_COST = 0.2, 0.6, 0.2
TIE = 0.01  # Enough to decide between two spellings of one function.


def is_constant(weight: float) -> bool:
    """Return whether a unit's weight is a constant to be fitted, rather than part of its form."""
    return weight not in PLAIN_WEIGHTS


def description_length(term: Module) -> float:
    """Return a term's description length, counted in fitted numbers, of which its weight in the linear head is one."""
    return 1 + _parts_length(term)


@lru_cache(4 * MOST_OPTIONS)
def _parts_length(module: Module) -> float:
    if not isinstance(module, SmoothUnit):
        return FACTOR_COST + LAG_COST * complexity(module)
    inner = sum(map(_parts_length, module.sources))
    if module.function in ("product", "is_zero"):
        # x / (x + c) and 1 / (x + c) differ by a constant, and the first is how saturation is usually written.
        return inner - sum(_parts_length(below) + TIE for below in _saturated(module))
    return inner + FUNCTION_COST + sum(map(is_constant, (*module.weights, module.bias)))


def _saturated(unit: SmoothUnit) -> Iterator[Module]:
    """Yield the columns or powers that are both in a product's numerator and, plus a constant, in its denominator."""
    for factor in unit.sources:
        if not (isinstance(factor, SmoothUnit) and factor.function == "inverse" and factor.bias):
            continue
        if len(factor.sources) == 1 and Counter(_factors(factor.sources[0])) <= Counter(unit.sources):
            yield factor.sources[0]


def smooth_options(columns: Mapping[Module, np.ndarray], words: Sequence[Module] = ()) -> list[Module]:
    """Return the library of terms, simplest first.

    Args:
        columns: The values on the training rows of each column that a term may read.
        words: Those of the columns that hold the codes of words.
    """
    numbers = {module: values for module, values in columns.items() if module not in words and np.ptp(values) > 0}
    degree, paired = HIGHEST_DEGREE.get(len(numbers), 2), len(numbers) <= MOST_PAIRED
    products = [factors for count in range(degree + 1) for factors in combinations_with_replacement(numbers, count)]
    terms = [product(*factors) for factors in products]
    functions = [unit for module, values in numbers.items() for unit in _functions_of_one(module, values)]
    if paired:
        functions += [unit for pair in combinations(numbers, 2) for unit in _functions_of_two(*pair, numbers)]
    for unit in functions:
        terms += [product(*factors, unit) for factors in products if _goes_with(factors, unit, paired)]
    waves = [_of(name, module) for module in numbers for name in ("sin", "cos")] if paired else []
    terms += [product(*pair) for pair in combinations_with_replacement(waves, 2)]
    terms += [product(wave, unit) for wave in waves for unit in functions if _is_plain_divisor(unit)]
    tests = [_of("is_zero", module, bias=-code) for module in words for code in np.unique(columns[module]) if code]
    terms.sort(key=description_length)
    gated = terms[: MOST_OPTIONS // (2 * len(tests) or 1)]
    terms += [product(*_factors(term), test) for test in tests for term in gated]
    return sorted(terms, key=description_length)[:MOST_OPTIONS]


def _factors(term: Module) -> tuple[Module, ...]:
    return term.sources if term == ONE or (isinstance(term, SmoothUnit) and term.function == "product") else (term,)


def _of(function: Function, source: Module, weight: float = 1.0, bias: float = 0.0) -> SmoothUnit:
    return SmoothUnit((source,), function, (float(weight),), float(bias))


def _is_plain_divisor(unit: SmoothUnit) -> bool:
    return (
        unit.function == "inverse" and not unit.bias and [source.kind != "smooth" for source in unit.sources] == [True]
    )


def _goes_with(factors: tuple[Module, ...], unit: SmoothUnit, paired: bool) -> bool:
    """Return whether `factors` may multiply `unit`. A quotient may have two factors, or its own power of a column."""
    if unit.function != "inverse":
        return len(factors) <= paired
    below = _factors(unit.sources[0])
    if len(unit.sources) == 1 and not unit.bias and set(below) & set(factors):
        return False  # It would cancel.
    if len(below) > 2:
        return factors in ((), below[:1], below)
    return len(factors) <= (2 * paired if below[0].kind != "smooth" else paired)


def _functions_of_one(column: Module, values: np.ndarray) -> Iterator[SmoothUnit]:
    """Yield the smooth units of one column, with constants on grids that suit the range of its `values`."""
    low, high, largest = values.min(), values.max(), np.abs(values).max()
    square, span = product(column, column), high - low
    for name in ("sin", "cos"):
        yield _of(name, column)
        yield from (_of(name, column, np.pi * turns / span) for turns in HALF_TURNS)
    for sign in (1, -1):
        yield _of("exp", column, sign)
        yield from (_of("exp", column, sign * folds / span) for folds in FOLDS)
        for slope in (sign * 2 * folds / span for folds in FOLDS):  # A logistic step, at two places.
            middles = np.clip(slope * (low + span * np.array([0.25, 0.75])), -100, 100)
            yield from (_of("inverse", _of("exp", column, slope), bias=np.exp(middle)) for middle in middles)
    yield from (_of("exp", square, -2 * folds / largest**2) for folds in FOLDS)
    yield _of("inverse", square, bias=1)
    yield from (_of("inverse", square, bias=(knee * largest) ** 2) for knee in KNEES)
    yield from (_of("inverse", column, bias=knee * largest - min(low, 0)) for knee in KNEES)
    if low < 0 < high:
        yield _of("abs", column)
    if low > 0 or high < 0:
        yield from (_of("inverse", column), _of("inverse", square))
    if low > 0:
        yield _of("log", column)
    if low > -1:
        yield from (_of("log", column, bias=1), _of("inverse", column, bias=1))
    if low >= 0:
        yield _of("sqrt", column)
        for power in (3, 4, 5):
            yield from (
                _of("inverse", product(*[column] * power), bias=(knee * largest) ** power) for knee in STEEP_KNEES
            )


def _functions_of_two(first: Module, second: Module, columns: Mapping[Module, np.ndarray]) -> Iterator[SmoothUnit]:
    """Yield the smooth units of two columns: sines, cosines, logarithms and inverses of their combinations."""
    for name in ("sin", "cos"):
        yield from (SmoothUnit((first, second), name, (1.0, sign)) for sign in (1.0, -1.0))
        yield _of(name, product(first, second))
    if columns[first].min() > 0 and columns[second].min() > 0:
        yield _of("log", product(first, _of("inverse", second)))
    for bias in (0.0, 1.0):
        yield SmoothUnit((product(first, first), product(second, second)), "inverse", (1.0, 1.0), bias)
        if (columns[first] + columns[second]).min() + bias > 0:
            yield SmoothUnit((first, second), "inverse", (1.0, 1.0), bias)
