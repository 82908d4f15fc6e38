"""Makes Python names for a program's variables from the user's column names."""

import builtins
import keyword
import re
import unicodedata
from collections.abc import Iterable
from itertools import chain, count

# Builtins that programs call, the names that `run` uses itself, and one that linters reject.
_RESERVED = {"t", "history", "start", "known", "run", "sign", "argmax", "l", *keyword.kwlist}
_RESERVED |= {name for name in dir(builtins) if name not in ("open", "input", "id", "type", "format", "help", "exit")}
LONGEST = 24  # Names are cut to this many characters, so that a formula with a few of them fits on a line.


class NameAllocator:
    """Hands out Python names that clash neither with each other nor with what a program needs."""

    def __init__(self, reserved: Iterable[str] = (), free: Iterable[str] = ()) -> None:
        self._taken = {*_RESERVED, *reserved} - set(free)

    def new(self, wanted: str) -> str:
        """Return `wanted`, or a numbered variant of it if it is taken."""
        variants = chain([wanted], (f"{wanted}_{number}" for number in count(2)))
        name = next(variant for variant in variants if variant not in self._taken)
        self._taken.add(name)
        return name

    def for_column(self, column: str, fallback: str) -> str:
        """Return a free name that resembles `column`. It starts with `fallback` if it would not be an identifier."""
        plain = "".join(char for char in unicodedata.normalize("NFKD", column) if not unicodedata.combining(char))
        letters = "".join(
            char if f"a{char}".isidentifier() else " " for char in unicodedata.normalize("NFKC", plain.lower())
        )
        name = re.sub(r"[ _]+", "_", letters)[:LONGEST].strip("_")
        return self.new(name if name.isidentifier() else f"{fallback}_{name}".rstrip("_"))
