"""Takes absolute paths out of pages and reports, which are made to be shared.

Only strings that are known to be paths are touched, so a token or a prompt that looks like one stays as it is.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from w2c.runs.store import Run

PATH_KEY = re.compile(r"(.*[._])?(path|file|dir|folder|dataset|model|programs?|checkpoint)")
_PATH_IN_MESSAGE = re.compile(r"(?<![\w./…~-])(/[^\s/'\"]+)/[^\s'\"]*[^\s'\".,:;)\]]")
_OVERRIDE = re.compile(r"([\w.]+)=['\"]?(/.*?)['\"]?(?= [+~]*[\w./@]+=|$)")
# A path may be broken over lines, and into the spans of highlighted code.
_BREAK = r"(?:</?span[^>]*>|\n *)*"


def paths_of(run: Run) -> set[str]:
    """Return the absolute paths that the run's settings and its stored messages hold."""
    named = [path for part in (run.config, {"model": run.metrics.get("model")}) for path in _named_paths("", part)]
    return {*named, *paths_in(str(run.metrics.get("rejected", "")))}


def paths_in(message: str) -> set[str]:
    """Return the absolute paths in an error message or in a job's overrides."""
    given = {path for key, path in _OVERRIDE.findall(message) if PATH_KEY.fullmatch(key)}
    return given | {found[0] for found in _PATH_IN_MESSAGE.finditer(message) if os.path.isdir(found[1])}


def without_paths(text: str, paths: Iterable[str]) -> str:
    """Return a page or a table in which each of the paths is cut to its last part, as in `…/prompts.jsonl`."""
    forms = {form.rstrip("/") for path in paths for form in (path, os.path.abspath(path), os.path.realpath(path))}
    for path in sorted((form for form in forms if form.startswith("/")), key=len, reverse=True):
        folder, _, name = path.rpartition("/")
        text = re.sub(rf"{_spelt(folder)}(?={_spelt(f'/{name}')}(?!\w))", _ellipsis, text)
    return text


def _ellipsis(found: re.Match[str]) -> str:
    """Replace a folder, unless it is only the end of another path or of a word."""
    return found[0] if re.match(r"[\w.…<~-]", found.string[found.start() - 1 : found.start()]) else "…"


def _spelt(text: str) -> str:
    """Return a pattern for `text` in which each sign may be escaped, as HTML, JSON, Markdown or LaTeX would."""
    escapes = r"|\\u[0-9a-f]{4}|&#?\w+;"
    parts = [
        char if char == "/" or (char.isascii() and char.isalnum()) else rf"(?:\\?{re.escape(char)}|\n{escapes})"
        for char in text
    ]
    return _BREAK.join(parts)


def _named_paths(key: str, node: Any) -> Iterator[str]:
    """Yield the strings in a config that are paths, by their key or because such a file exists."""
    if isinstance(node, Mapping):
        for name, child in node.items():
            yield from _named_paths(str(name), child)
    elif isinstance(node, list):
        for child in node:
            yield from _named_paths(key, child)
    elif isinstance(node, str) and node.isprintable():
        # A plug-in may call its setting anything, so a value also counts if there is such a file.
        is_file = node.count("/") > 1 and node.startswith("/") and os.path.exists(node)
        if is_file or (PATH_KEY.fullmatch(key) and node):
            yield node
