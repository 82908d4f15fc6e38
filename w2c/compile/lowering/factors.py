"""Factorises a matrix through as few dimensions as it can, which keeps the compiled model narrow."""

import numpy as np

WORTH_MIXING = 16  # Singular vectors bring rounding errors into every entry, so they must save this many dimensions.
RANK_TOLERANCE = 1e-13  # A singular value below this share of the largest counts as 0.


def factorise(matrix: np.ndarray, may_mix: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Return two matrices whose product is `matrix`, with a small inner size and no entry above 1 in the first.

    The inner dimensions are the matrix's different rows or its different columns, whichever are fewer. Those keep
    zeros exact. With `may_mix`, they are its singular vectors if that is much narrower.
    """
    choice, rows = _different_rows(matrix)
    scales = abs(choice).max(0, initial=0)
    weights, columns = _different_rows(matrix.T)
    left, right = (choice / scales, rows * scales[:, None]) if len(rows) <= len(columns) else (columns.T, weights.T)
    if may_mix and len(right) > WORTH_MIXING:
        u, strengths, v = np.linalg.svd(matrix, full_matrices=False)
        if (rank := int((strengths > RANK_TOLERANCE * strengths[0]).sum())) + WORTH_MIXING <= len(right):
            return u[:, :rank], strengths[:rank, None] * v[:rank]
    return left, right


def _different_rows(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `weights` and `rows` with `weights @ rows == matrix`. Each of the rows has 1 as its largest entry."""
    known: dict[bytes, int] = {}
    rows, entries = list[np.ndarray](), []
    for index in np.flatnonzero(matrix.any(1)):
        scale = matrix[index, abs(matrix[index]).argmax()]
        row = matrix[index] / scale + 0.0  # The sum turns -0 into 0.
        if (place := known.setdefault(row.tobytes(), len(rows))) == len(rows):
            rows.append(row)
        entries.append((index, place, scale))
    weights = np.zeros((len(matrix), len(rows)))
    for index, place, scale in entries:
        weights[index, place] = scale
    return weights, np.reshape(rows, (len(rows), matrix.shape[1]))
