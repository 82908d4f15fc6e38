"""The one error that means "the input is wrong" rather than "w2c is wrong"."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """Bad input. The command line prints the message alone and exits with 2."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests close spellings, with a leading space. It is empty if there are none."""
    close = get_close_matches(name, list(known), n=3)
    return f" Did you mean {' or '.join(close)}?" if close else ""
