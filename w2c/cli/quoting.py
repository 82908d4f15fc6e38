"""Quoting for paths and column names, most of which Hydra's override grammar rejects as people type them."""

import os
import re
from collections.abc import Sequence

_OVERRIDE = re.compile(r"(\+{0,2}[\w.]+)=(.*)", re.DOTALL)
_TEXT_KEY = re.compile(r"(path|dir|checkpoint|programs?|target|inputs|sequence|sheet|time|url|fields\.\w+)$")
_NAME_LIST_KEY = re.compile(r"(target|inputs)$")
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# A comma inside quotes or brackets belongs to the name.
_ITEM = re.compile(rf"(?:\s*(?:{_QUOTED})\s*(?=,|$))|(?:\([^()]*\)|\[[^][]*\]|[^,])+", re.DOTALL)


def quote_overrides(arguments: Sequence[str]) -> list[str]:
    """Return the command line, with the values of keys that name files or columns quoted."""
    sweep = any(argument in ("-m", "--multirun", "hydra.mode=MULTIRUN") for argument in arguments)
    return [_quote_override(argument, sweep) for argument in arguments]


def _quote_override(argument: str, sweep: bool) -> str:
    match = _OVERRIDE.fullmatch(argument)
    if not match or not _TEXT_KEY.search(match[1]) or not match[2]:
        return argument
    key, value = match.groups()
    if _NAME_LIST_KEY.search(key) and re.fullmatch(r"\{\w+:.*\}", value):
        return argument  # A generated task's inputs are a mapping to ranges.
    choices = _ITEM.findall(value) if sweep else [value]
    return f"{key}={','.join(_quote_value(key, choice) for choice in choices)}"


def _quote_value(key: str, value: str) -> str:
    if value == "null":
        return value
    takes_list = _NAME_LIST_KEY.search(key) or (key.lstrip("+") == "task.path" and not os.path.exists(value))
    if takes_list and value.startswith("[") and value.endswith("]"):
        return f"[{','.join(_quote_text(name.strip()) for name in _ITEM.findall(value[1:-1]))}]"
    return _quote_text(value, interpolate=key.lstrip("+").startswith("hydra."))


def _quote_text(text: str, interpolate: bool = False) -> str:
    if re.fullmatch(_QUOTED, text, re.DOTALL):
        return text
    if not interpolate:
        text = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
    # Backslashes count as escapes only before a quote, the closing one included.
    text = re.sub(r"(\\*)'", r"\1\1\\'", text)
    return "'" + re.sub(r"(\\+)$", r"\1\1", text) + "'"
