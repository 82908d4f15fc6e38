"""The library that head programs import: named conditions on a query token and a key token. It needs only numpy."""

from w2c.headlib.text import Text, read

__all__ = ["Text", "read"]
