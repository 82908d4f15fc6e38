"""Heads and their names."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from w2c.runs.errors import UserError

NAME = re.compile(r"L(\d{1,4})H(\d{1,4})", re.IGNORECASE)


class Head(NamedTuple):
    """An attention head, by its layer and number, both from 0. With grouped queries, query heads are counted."""

    layer: int
    number: int

    def __str__(self) -> str:
        return f"L{self.layer}H{self.number}"


def parse_head(name: str) -> Head:
    """Return the head that a name such as L4H11 stands for."""
    if not (match := NAME.fullmatch(str(name).strip())):
        raise UserError(f"{name!r} is not the name of a head. Write L4H11 for layer 4, head 11.")
    return Head(int(match[1]), int(match[2]))


def parse_heads(names: Sequence[str] | str | None) -> list[Head] | None:
    """Return the distinct heads of these names, in the order given. None stands for all heads."""
    if names is None:
        return None
    if not names:
        raise UserError("heads is empty. Name some, as in heads=[L4H11,L5H5], or leave it out.")
    return list(dict.fromkeys(map(parse_head, [names] if isinstance(names, str) else names)))
