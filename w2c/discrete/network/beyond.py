"""Compares two networks of smooth units just outside the data's range, where equations that fit equally can differ."""

from collections.abc import Mapping

import numpy as np

from w2c.discrete.network.graph import HardNetwork, Stream
from w2c.discrete.network.modules import Input, Module, Previous

POINTS = 2000  # The number of points at which two networks are compared.
REACH = 0.5  # The points lie up to this share of a column's range outside it.
STRAY = 0.02  # A column that passes 0 by less than this share of that reach has one sign, but for a solver's error.
# Another sum is as good if it costs at most this much more: about one more number, or twice the squared error.
AS_GOOD = 0.75
APART = 3e-4  # Two sums whose disagreement is less than this are two spellings of one function.


def points_beyond(columns: Mapping[Module, np.ndarray]) -> dict[Module, np.ndarray]:
    """Draw points from the widened bounding box of the inputs and previous outputs among `columns`.

    A column of one sign is widened only away from 0, where poles lie. One of whole numbers or words keeps its values.
    """
    rng, points = np.random.default_rng(0), dict[Module, np.ndarray]()
    for module, values in columns.items():
        if isinstance(module, Input | Previous):
            low, high, reach = values.min(), values.max(), REACH * np.ptp(values)
            drawn = rng.uniform(low - reach * (low < -STRAY * reach), high + reach * (high > STRAY * reach), POINTS)
            points[module] = drawn if np.any(values % 1) else rng.choice(values, POINTS)
    return points


def outputs_at(network: HardNetwork, points: Mapping[Module, np.ndarray]) -> np.ndarray | None:
    """Return the outputs [point, output], or None if the network reads a column that the points lack, such as a lag."""
    if any(module not in points and module.kind != "smooth" for module in network.modules):
        return None
    stream = Stream(np.zeros((1, POINTS, 0)), np.zeros((1, POINTS, 0)))
    stream.columns = {module: values[None] for module, values in points.items()}
    return np.asarray(network.forward(stream)[0])


def disagreement(ours: np.ndarray | None, theirs: np.ndarray | None) -> float:
    """Return the mean distance between two results of `outputs_at`, as a share of the mean size of `ours`.

    With several outputs it is the largest. Points at which either is undefined are left out.
    """
    if ours is None or theirs is None or not (defined := np.isfinite(ours + theirs).all(axis=1)).any():
        return 0.0
    sizes = np.abs(ours[defined]).mean(axis=0)
    return float(np.max(np.abs(ours - theirs)[defined].mean(axis=0) / np.where(sizes > 0, sizes, 1.0)))
