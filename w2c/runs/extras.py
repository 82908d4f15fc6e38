"""Optional dependencies, which are imported on use and name their extra when missing."""

from importlib import import_module
from types import ModuleType

from w2c.runs.errors import UserError


def require(module: str, extra: str) -> ModuleType:
    """Import an optional module, or raise a UserError that says how to install the `extra` that has it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise UserError(
            f"This needs the '{extra}' extra ({error}). In the w2c folder, run: pip install '.[{extra}]'"
        ) from error
