"""Turns a failure that is not a bug of w2c's into one message and an exit code, without a traceback."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from w2c.runs.errors import UserError

BAD_INPUT = 2  # The exit code for a mistake in the user's input.
INTERRUPTED = 130  # The exit code after Ctrl-C, which by convention is 128 + SIGINT.


def describe(error: BaseException) -> tuple[str, int] | None:
    """Return an error's message and exit code, or None for a bug, which keeps its traceback."""
    if isinstance(error, UserError):
        message, code = f"Error: {error}", BAD_INPUT
    elif isinstance(error, KeyboardInterrupt):
        message, code = "Interrupted.", INTERRUPTED
    elif isinstance(error, MemoryError):
        message, code = "Error: Out of memory.", BAD_INPUT
    elif isinstance(error, OSError) and error.errno is not None:
        cause = "The disk is full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else error.strerror
        message, code = f"Error: {cause}{f': {error.filename}' if error.filename else ''}.", BAD_INPUT
    elif f"(os error {errno.ENOSPC})" in str(error):  # From safetensors or tokenizers, which raise no OSError.
        message, code = "Error: The disk is full.", BAD_INPUT
    else:
        return None
    return "\n".join([message, *getattr(error, "__notes__", [])]), code


@contextmanager
def reporting_failures() -> Iterator[None]:
    """Print the message of an error in the block and exit with its code, unless it is a bug."""
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        if (described := describe(error)) is None:
            raise
        message, code = described
        print(message, file=sys.stderr)
        raise SystemExit(code) from None
