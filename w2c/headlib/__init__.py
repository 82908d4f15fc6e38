"""The vocabulary that head programs are written in. It needs numpy alone."""

from w2c.headlib.text import Text, read

__all__ = ["Text", "read"]
