"""How failures that are not w2c's own bugs end: one message, no traceback, and an exit code."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from w2c.runs.errors import UserError

BAD_INPUT = 2
INTERRUPTED = 130


@contextmanager
def reporting_failures() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        _stop(f"Error: {error}", error, BAD_INPUT)
    except KeyboardInterrupt as error:
        _stop("Interrupted.", error, INTERRUPTED)
    except OSError as error:
        if error.errno is None:
            raise
        cause = "The disk is full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else error.strerror
        _stop(f"Error: {cause}{f': {error.filename}' if error.filename else ''}.", error, BAD_INPUT)


def _stop(message: str, error: BaseException, code: int) -> NoReturn:
    print(message, *getattr(error, "__notes__", []), sep="\n", file=sys.stderr)
    raise SystemExit(code)
