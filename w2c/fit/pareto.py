"""The Pareto front of size against error, which every search for a short program reports."""

import math
from collections.abc import Callable, Iterable
from typing import TypeVar

Item = TypeVar("Item")


def pareto_front(
    items: Iterable[Item],
    size: Callable[[Item], float],
    error: Callable[[Item], float],
    *,
    ratio: float = 1.0,
    keep: Item | None = None,
) -> list[Item]:
    """Return the items whose error is lower than that of every smaller item, from smallest to largest.

    Args:
        items: The candidates. The first of several equal ones is kept. One with an infinite error is dropped.
        size: Gives an item's size.
        error: Gives an item's error. To maximise a score, give its negative and leave `ratio` at 1.
        ratio: An item joins the front only if its error is below this fraction of the previous member's.
        keep: One of the items, which joins the front whatever its error, ahead of the others of its size.
    """
    front: list[Item] = []
    for item in sorted(items, key=lambda item: (size(item), item is not keep, error(item))):
        if item is keep or error(item) < (ratio * error(front[-1]) if front else math.inf):
            front.append(item)
    return front
