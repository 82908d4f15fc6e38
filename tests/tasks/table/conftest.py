from datetime import date, timedelta

import numpy as np
import pytest


@pytest.fixture
def rows():
    """A header and 60 rows: dates, text, two inputs, and a target whose first two cells are empty."""
    rng = np.random.default_rng(0)
    close = rng.uniform(900, 2500, 60).round(2).tolist()
    volume = rng.integers(100, 9_000_000, 60).tolist()
    change = [None, None, *np.diff(close)[1:].round(2).tolist()]
    dates = [date(2020, 1, 3) + timedelta(3 * step) for step in range(60)]
    body = zip(dates, ["Café", "Big shop"] * 30, close, volume, change, strict=True)
    return [["date", "shop", "close", "volume", "change"], *map(list, body)]


@pytest.fixture
def save(tmp_path):
    """Writes rows as delimited text; `spell` turns a cell into its text."""

    def write(rows, delimiter=",", spell=str, encoding="utf-8", newline="\n", name="table.csv"):
        lines = [delimiter.join("" if cell is None else spell(cell) for cell in row) for row in rows]
        (tmp_path / name).write_bytes((newline.join(lines) + newline).encode(encoding))
        return tmp_path / name

    return write
