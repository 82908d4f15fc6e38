"""Typed settings: frozen dataclasses that check their values, and their plain form in YAML."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path, PurePath
from typing import Annotated, Any, ParamSpec, TypeVar, cast, dataclass_transform, get_type_hints

import pydantic
from hydra.utils import get_object

from w2c.runs.errors import UserError
from w2c.runs.migrate import current_target

T = TypeVar("T")
P = ParamSpec("P")

Seed = Annotated[int, pydantic.Field(ge=0, lt=2**63)]

_CHECKS = pydantic.ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True, allow_inf_nan=False)


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(dataclasses.field,))
def settings(cls: type[T]) -> type[T]:
    """Make `cls` a frozen, keyword-only dataclass whose values are checked against its annotations."""
    config = pydantic.ConfigDict(**_CHECKS, extra="forbid")  # type: ignore[typeddict-item]
    return cast(type[T], pydantic.dataclasses.dataclass(cls, frozen=True, kw_only=True, config=config))


def checked(function: Callable[P, T]) -> Callable[P, T]:
    """Check and convert a command's arguments against its annotations, before it does any work."""
    signature = inspect.signature(function)

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        hints = get_type_hints(function, include_extras=True)
        if unknown := [name for name in kwargs if name not in signature.parameters]:
            raise UserError(f"Unknown key {unknown[0]}. The keys are: {', '.join(signature.parameters)}.")
        bound = signature.bind(*args, **kwargs)
        for name, value in bound.arguments.items():
            # Objects come from config groups, and `catalog.resolve` has a better message for a wrong one.
            if value is None or isinstance(value, str | int | float | list | tuple | dict):
                value = _convert(name, value, hints[name])
            bound.arguments[name] = value.expanduser() if isinstance(value, Path) else value
        return function(*bound.args, **bound.kwargs)

    return call


def _convert(key: str, value: Any, annotation: Any) -> Any:
    try:
        return pydantic.TypeAdapter(tuple[annotation], config=_CHECKS).validate_python((value,))[0]
    except pydantic.ValidationError as error:
        raise UserError(f"Wrong value for {key}: {value!r}. {error.errors()[0]['msg']}.") from None


def build(node: Any, key: str, *, stored: bool = False) -> Any:
    """Turn plain config into objects: a mapping with `_target_` becomes an instance of that class.

    A `stored` config may come from someone else's run directory, so it may name only w2c's own settings.
    """
    if isinstance(node, list):
        return [build(item, key, stored=stored) for item in node]
    if not isinstance(node, Mapping):
        return node
    values = {name: build(item, f"{key}.{name}", stored=stored) for name, item in node.items() if name != "_target_"}
    if "_target_" not in node:
        return values
    factory = _locate(current_target(str(node["_target_"])), key, stored)
    try:
        inspect.signature(factory).bind_partial(**values)
    except TypeError as error:
        raise UserError(f"Wrong key under {key}: {node['_target_']} {error}.") from None
    try:
        return factory(**values)
    except pydantic.ValidationError as error:
        raise UserError(_describe(error, key)) from None


def _locate(target: str, key: str, stored: bool) -> Any:
    """Import the class that a `_target_` names. A `stored` config may name only w2c's own settings."""
    refusal = UserError(f"This run used {target} for {key}, which is not part of w2c. Name that {key} again.")
    if stored and not target.startswith("w2c."):
        raise refusal
    try:
        factory = get_object(target)
    except (ImportError, ValueError) as error:
        raise UserError(f"{key}._target_ is {target}, which cannot be imported: {error.__cause__ or error}") from None
    if stored and not (dataclasses.is_dataclass(factory) and factory.__module__.startswith("w2c.")):
        raise refusal
    if not callable(factory):
        raise UserError(f"{key}._target_ is {target}, which is not a class or a function.")
    return factory


def _describe(error: pydantic.ValidationError, key: str) -> str:
    first = error.errors()[0]
    place = f"{key}.{first['loc'][0]}" if first["loc"] else key
    reason = first["msg"].removeprefix("Value error, ").rstrip(".")
    if first["type"] == "missing":
        return f"{place} must be given."
    return f"Wrong value for {place}: {first['input']!r}. {reason}." if first["loc"] else f"{place}: {reason}."


def to_config(value: Any) -> Any:
    """Return settings as plain lists, mappings and scalars, fit for YAML. This is the inverse of `build`."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, Mapping):
        return {str(name): to_config(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_config(item) for item in value]
    target = {"_target_": f"{type(value).__module__}.{type(value).__qualname__}"}
    if not dataclasses.is_dataclass(value):
        return target
    return target | {field.name: to_config(getattr(value, field.name)) for field in dataclasses.fields(value)}
