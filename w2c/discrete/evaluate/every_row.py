"""The emitted file on every row of a table, since `exact` is a claim about all of them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from w2c.discrete.evaluate.execute import run_free
from w2c.discrete.evaluate.scores import REAL_TOLERANCE, labels, output_scale, resolution
from w2c.discrete.figures import CallingConvention, TableFigures, WrongRow
from w2c.sandbox import Program, ProgramError
from w2c.tasks.numeric.data import Dataset, Sequences

NAMED_ROWS = 8  # As many as fit into a sentence.


def measure_table(loaded: Program, calling: CallingConvention, data: Dataset, whole: Sequence[bool]) -> TableFigures:
    """Run the program free through each series, and compare every target cell that has a value.

    `whole` marks the outputs that are whole numbers, and must be equal. Rows from no file are counted from 1.
    """
    pieces, counted = [], 0
    for part in data.whole:
        rows = part.scored.any(axis=-1)
        places = counted + 1 + np.arange(rows.sum()) if part.places is None else part.places[rows]
        pieces.append((_outputs(loaded, calling, part)[rows], labels(part)[rows], places))
        counted += len(places)
    given, expected, places = (np.concatenate(arrays) for arrays in zip(*pieces, strict=True))
    scale = np.array([output_scale(column[~np.isnan(column), None])[0] for column in expected.T])
    with np.errstate(all="ignore"):
        errors = np.nan_to_num(np.abs(given - expected) / scale, nan=0.0, posinf=np.inf)
    wrong = np.sort(places[(errors > np.where(whole, 0.0, REAL_TOLERANCE)).any(axis=-1)])
    row = int(np.argmax(errors.max(axis=-1)))
    worst = WrongRow(
        place=places[row],
        error=errors[row].max(),
        program=given[row].tolist(),
        expected=[None if np.isnan(value) else value for value in expected[row].tolist()],
    )
    return TableFigures(
        unit=data.row_unit,
        rows=len(places),
        scored=np.sum(~np.isnan(given).any(axis=-1)),
        wrong=len(wrong),
        first_wrong=wrong[:NAMED_ROWS].tolist(),
        last_wrong=wrong[-1] if len(wrong) else None,
        worst=worst if len(wrong) else None,
        rounding=resolution(data.train),
    )


def _outputs(loaded: Program, calling: CallingConvention, part: Sequences) -> np.ndarray:
    """Infinite if the program fails. One that reads no earlier outputs need not wait for a row that has them all."""
    shown = part if calling.output_lag else replace(part, outputs=np.zeros(part.outputs.shape))
    try:
        return run_free(loaded, calling, shown)
    except ProgramError:
        return np.full(part.outputs.shape, np.inf)
