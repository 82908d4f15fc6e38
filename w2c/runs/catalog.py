"""The config groups under `conf/`: what is in them, and their entries as objects."""

from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import yaml
from omegaconf import OmegaConf

from w2c.runs.errors import UserError, did_you_mean
from w2c.runs.migrate import current_target
from w2c.runs.settings import build

T = TypeVar("T")

GROUPS = ("task", "model", "schedule", "backend", "experiment")

_PACKAGE = Path(__file__).resolve().parent.parent
# The wheel holds the configs inside the package; a checkout holds them beside it.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


def names(group: str) -> list[str]:
    """Return the names of the entries in a config group."""
    return sorted(path.stem for path in (CONF / group).glob("[!_]*.yaml"))


def description(group: str, name: str) -> str:
    """Return the comment with which an entry's file starts."""
    lines = (CONF / group / f"{name}.yaml").read_text(encoding="utf-8").splitlines()
    return next((line.lstrip("# ") for line in lines if line.startswith("#") and "@package" not in line), "")


def entry(group: str, name: str) -> dict[str, Any]:
    """Return an entry's keys, with those of the entries that its `defaults` list names."""
    path = CONF / group / f"{name}.yaml"
    if not path.is_file():
        raise UserError(f"There is no {group} named {name!r}.{did_you_mean(name, names(group))} See `w2c list`.")
    own = yaml.safe_load(path.read_text(encoding="utf-8"))
    bases = [entry(group, base) for base in own.pop("defaults", []) if base != "_self_"]
    return cast(dict[str, Any], OmegaConf.to_container(OmegaConf.merge(*bases, own)))


@cache
def name_of(group: str, target: str) -> str | None:
    """Return the name of the config entry that builds the class `target`, if there is just one."""
    entries = names(group) if group in GROUPS else []
    found = [name for name in entries if entry(group, name).get("_target_") == current_target(target)]
    return found[0] if len(found) == 1 else None


def configure(group: str, name: str, /, **values: Any) -> Any:
    """Build a config entry with some keys changed, as in `configure("task", "table", path="prices.csv", ...)`."""
    config = entry(group, name) | values
    if missing := [key for key, value in config.items() if isinstance(value, str) and value == "???"]:
        raise UserError(f"{group}.{missing[0]} must be given.")
    return build(config, group)


def resolve(group: str, given: object, expected: type[T] | Any) -> T:
    """Return the object `given`, or the config entry of that name. Refuse one that is not of the type `expected`."""
    value = configure(group, given) if isinstance(given, str) else given
    if not isinstance(value, expected):
        name = given if isinstance(given, str) else getattr(value, "name", None)
        subject = f"{group}={name}" if name else "That"
        raise UserError(f"{subject} is not a {group} for this command. `w2c list` shows which go with which.")
    return cast(T, value)
