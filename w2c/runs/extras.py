"""Optional dependencies, which are imported on use and name their extra when missing."""

from importlib import import_module
from types import ModuleType

from w2c.runs.errors import UserError


def require(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise UserError(
            f"This needs the '{extra}' extra ({error}). In the w2c folder, run: pip install '.[{extra}]'"
        ) from error
