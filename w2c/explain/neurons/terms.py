"""Lists the candidate terms for what a neuron reads and writes, and chooses a few of them by least squares."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, combinations_with_replacement

import numpy as np

from w2c.circuitlib.neurons import WORD_CLASSES, classes_of, interval, number_of, spelt
from w2c.explain.circuit import NeuronTerm
from w2c.explain.neurons.probing import CircuitValues

_FEWEST_NUMBERS = 8  # With fewer distinct numbers, an interval would only list them.
_LARGEST_NUMBER = 9999  # A neuron writes to every number of its interval, so this bounds the time that it takes.
_EDGES = 34  # An interval's ends are chosen among this many evenly spaced numbers.
_SOFTNESS = (1 / 100, 1 / 30, 1 / 12)  # The widths of its edges, as shares of the range of the numbers.
_LEAST_COVERED = 0.07  # An interval must hold this share of the distinct numbers.
_DIVISORS = (2, 3, 4, 5, 10)  # The divisors of the `multiple_of` and `multiples` terms on offer.
_MOST_PAIRED = 8  # With so few candidates, a table's class is read against another class, since only that gap counts.
_MIN_GAIN = 0.03  # A term must explain this share of what is fitted.
_FEWEST_ROWS = 4  # A term must vary on more than this effective number of rows.
_RIDGE = 0.02  # This keeps out terms that hardly vary, or that the chosen ones nearly span. Both need huge weights.


@dataclass(frozen=True)
class Offer:
    """Some terms, and their `values` with one term for each place of the last axis."""

    terms: list[NeuronTerm]
    values: np.ndarray


def read_terms(probe: CircuitValues) -> Offer:
    """Return the reads of the probed circuit's variables and tables, with values (runs, trials, terms)."""
    numbers = np.array([np.nan if (value := number_of(token)) is None else value for token in probe.vocabulary])
    functions = [
        *((NeuronTerm(1, "between", code), values) for code, values in _intervals(numbers)),
        *((NeuronTerm(1, "multiple_of", code), values) for code, values in _multiples(numbers)),
    ]
    classes = list(map(classes_of, probe.vocabulary))
    functions += [
        (NeuronTerm(1, "word_class", repr(kind)), np.array([kind in word_classes for word_classes in classes]))
        for kind in WORD_CLASSES
    ]
    by_token = np.array([values for _, values in functions], np.float32).T
    terms = [replace(term, source=path) for path in probe.fetched for term, _ in functions]
    columns = [fetched @ by_token for fetched in probe.fetched.values()]
    texts, unit = probe.candidates, np.eye(len(probe.candidates), dtype=np.float32)
    if len(texts) > _MOST_PAIRED:
        gaps = {repr(text): row for text, row in zip(texts, unit, strict=True)}
    else:
        gaps = {f"{texts[a]!r}, over={texts[b]!r}": unit[a] - unit[b] for a, b in combinations(range(len(texts)), 2)}
    for output, scores in probe.scores.items():
        if output.operator == "lookup":
            terms += [NeuronTerm(1, "favours", code, output) for code in gaps]
            columns.append(scores @ np.array(list(gaps.values())).T)
    return Offer(terms, np.concatenate(columns, axis=-1))


def write_terms(candidates: Sequence[str]) -> Offer:
    """Return the writes to these next tokens, with values (candidates, terms)."""
    numerals = {
        text: value for text in candidates if (value := number_of(text)) is not None and value <= _LARGEST_NUMBER
    }
    digits = max((len(text.strip()) for text in numerals if text.strip().startswith("0")), default=1)
    space = 2 * sum(text.startswith(" ") for text in numerals) > len(numerals)
    numerals = {text: value for text, value in numerals.items() if text == spelt(value, digits, space)}
    numbers = np.array([numerals.get(text, np.nan) for text in candidates])
    spelling, largest = (
        (f", digits={digits}" if digits > 1 else "") + (", space=True" if space else ""),
        max(numerals.values(), default=0),
    )
    functions = [
        *((NeuronTerm(1, "numbers", code + spelling), values) for code, values in _intervals(numbers)),
        *((NeuronTerm(1, "multiples", f"{code}, {largest}{spelling}"), values) for code, values in _multiples(numbers)),
        *(
            (NeuronTerm(1, "words", repr(text)), np.array([candidate == text for candidate in candidates]))
            for text in candidates
        ),
    ]
    return Offer([term for term, _ in functions], np.array([values for _, values in functions], np.float32).T)


def choose_terms(columns: np.ndarray, target: np.ndarray, most: int, allowed: np.ndarray) -> dict[int, float]:
    """Return the `allowed` columns that forward selection takes to fit `target`, with their rounded weights."""
    sizes = np.einsum("ij,ij->j", columns, columns)
    left, residual, basis, chosen = sizes.copy(), target.astype(np.float32), list[np.ndarray](), list[int]()
    for _ in range(most):
        gains = allowed * (residual @ columns) ** 2 / (left + _RIDGE * (sizes + 1))
        if gains[best := int(gains.argmax())] <= _MIN_GAIN * (target @ target):
            break
        direction = columns[:, best] - sum(earlier * (earlier @ columns[:, best]) for earlier in basis)
        basis.append(direction := direction / np.linalg.norm(direction))
        left, residual = left - (direction @ columns) ** 2, residual - direction * (direction @ residual)
        chosen.append(best)
    weights = np.linalg.lstsq(columns[:, chosen], target, rcond=None)[0]
    return {at: float(f"{weight:.2g}") for at, weight in zip(chosen, weights, strict=True)}


def well_supported(columns: np.ndarray) -> np.ndarray:
    """Return which columns vary on enough rows for their weight to be known, whatever their scale."""
    squares = np.square(columns)
    return np.asarray(squares.sum(axis=0) ** 2 > _FEWEST_ROWS * np.square(squares).sum(axis=0))


def _intervals(numbers: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the arguments of each soft interval, and its values on `numbers`, which has NaN for other tokens."""
    if len(seen := np.unique(numbers[np.isfinite(numbers)])) >= _FEWEST_NUMBERS:
        edges = sorted({round(edge) for edge in np.linspace(seen[0], seen[-1], _EDGES)})
        for soft in dict.fromkeys(float(f"{share * (seen[-1] - seen[0]):.1g}") for share in _SOFTNESS):
            for low, high in combinations_with_replacement(edges, 2):
                # A narrower one has the same shape. One around few seen numbers would be fitted to their noise.
                if high - low >= 2 * soft and ((low <= seen) & (seen <= high)).mean() >= _LEAST_COVERED:
                    yield f"{low}, {high}, soft={soft:g}", np.nan_to_num(interval(numbers, low, high, soft))


def _multiples(numbers: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    if np.isfinite(numbers).sum() >= _FEWEST_NUMBERS:
        yield from ((str(divisor), numbers % divisor == 0) for divisor in _DIVISORS)
