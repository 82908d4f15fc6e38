"""What a learnt tensor is close to."""

from typing import NamedTuple

import numpy as np

SHIFTS = (0, -1, 1, -2, 2)
CLOSE = 0.7  # The share of a matrix's variance that a diagonal must explain to be worth mentioning.
MIN_SIZE = 4  # Smaller matrices resemble a diagonal by chance.


class Diagonal(NamedTuple):
    """`coefficient` where the column is the row plus `shift`."""

    shift: int
    coefficient: float

    def __str__(self) -> str:
        shifted = f", shifted by {self.shift:+}" if self.shift else ""
        return f"about {float(f'{self.coefficient:.2g}'):g} × identity{shifted}"


def nearest_diagonal(matrix: np.ndarray) -> Diagonal | None:
    """The diagonal that the matrix is close to, apart from a constant in each row and each column, if there is one."""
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
