"""Finds the shifts, shifts modulo n and reflections that stand out in a matrix."""

from collections.abc import Collection, Iterator

import numpy as np

from w2c.drasp.patterns import IndexPattern

EVERY_PERIOD = 32  # Up to this many columns, every period is tried. Wider matrices get only the likely ones.
SHORT_PERIODS = range(2, 9)  # Shifts modulo these periods are tried on every matrix.


def strongest_relations(signal: np.ndarray, weights: np.ndarray, periods: Collection[int]) -> list[IndexPattern]:
    """Return the best pattern of each family, ordered by how much of the matrix each could explain alone.

    Args:
        signal: The matrix, centred and multiplied by `weights`.
        weights: How much each entry counts.
        periods: The likely periods, such as the number of ordinary tokens.
    """
    found = []
    for kind, before, after, classes, members in _families(len(signal), signal.shape[1], periods):
        lowest = int(classes[members].min())
        totals, sizes = (np.bincount(classes[members] - lowest, values[members]) for values in (signal, weights))
        strengths = totals**2 / np.where(sizes > 0, sizes, np.inf)
        best = int(strengths.argmax())
        found.append((strengths[best], IndexPattern(kind, (*before, lowest + best, *after))))
    return [pattern for _, pattern in sorted(found, key=lambda entry: -entry[0])]


def _families(
    rows: int, columns: int, likely: Collection[int]
) -> Iterator[tuple[str, tuple[int, ...], tuple[int, ...], np.ndarray, np.ndarray]]:
    """Yield each family's kind, its arguments before and after the free one, that one at each entry, and a mask."""
    q, k = np.indices((rows, columns))
    everywhere, is_narrow = k >= 0, columns <= EVERY_PERIOD
    yield "offset", (), (), k - q, everywhere
    yield "mirror", (), (), k + q, everywhere
    for period in range(2, columns + 1):
        if is_narrow or period in likely or period in SHORT_PERIODS:
            yield "cycle", (), (period,), (k - q) % period, k < period
        if period in SHORT_PERIODS:
            yield "periodic", (period,), (), (q - k) % period, everywhere
        for factor in range(2, period) if is_narrow and period in likely else ():
            yield "stride", (factor,), (period,), (k - factor * q) % period, k < period
