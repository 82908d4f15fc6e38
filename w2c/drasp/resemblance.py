"""Finds the shifted identity matrix that a learnt tensor is close to, for the tensor's comment."""

from typing import NamedTuple

import numpy as np

SHIFTS = (0, -1, 1, -2, 2)  # The diagonals that are tried, in order, as column minus row.
CLOSE = 0.7  # The share of a matrix's variance that a diagonal must explain to be worth mentioning.
MIN_SIZE = 4  # Smaller matrices resemble a diagonal by chance.


class Diagonal(NamedTuple):
    """A matrix that holds `coefficient` where the column is the row plus `shift`, and 0 elsewhere."""

    shift: int
    coefficient: float

    def __str__(self) -> str:
        shifted = f", shifted by {self.shift:+}" if self.shift else ""
        return f"about {float(f'{self.coefficient:.2g}'):g} × identity{shifted}"


def nearest_diagonal(matrix: np.ndarray) -> Diagonal | None:
    """Return the diagonal that `matrix` is close to, up to a constant in each row and column, or None."""
    if matrix.ndim != 2 or min(matrix.shape) < MIN_SIZE:
        return None

    def centred(grid: np.ndarray) -> np.ndarray:
        return grid - grid.mean(0) - grid.mean(1, keepdims=True) + grid.mean()

    rest = centred(matrix)
    for shift in SHIFTS:
        diagonal = centred(np.eye(matrix.shape[0], matrix.shape[1], shift))
        overlap, size = float(np.sum(rest * diagonal)), float(np.sum(diagonal**2))
        if overlap**2 > CLOSE * size * np.sum(rest**2):
            return Diagonal(shift, overlap / size)
    return None
