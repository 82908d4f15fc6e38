"""Tells w2c's files from the user's in a folder of format 1 or 2, and recovers the defaults of such a sweep."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from w2c.runs.emitted import before_edits, emitted_programs
from w2c.runs.errors import UserError
from w2c.runs.store import METRICS, PAGE, is_finished, load_config

# Formats 1 and 2 kept the state of an unfinished stage under these names, which lie under progress/ from format 3 on.
SAVED_STATES = ("annealing.npz", "trainer.npz", "search.npz", "search-*.npz")

_MANIFEST = ".files"  # The names of the run's files, and of its folders but not of the files in them.
_MODEL = (
    r"model/((generation_|tokenizer_)?config\.json|model\.safetensors|tokenizer\.(json|model)|chat_template\.jinja"
    r"|(special_tokens_map|added_tokens|vocab)\.json|(merges|vocab)\.txt)"
)
_HEAD_FILES = rf"{_MODEL}|programs/L\d+H\d+\.py|documents\.json|scores\.npz"
_RUN_FILES = {
    "train-discrete": r"program\.py|front/\d+\.py|seed_programs\.json|(model|population)\.safetensors"
    r"|(curves|data|trajectories|annealing)\.npz",
    "decompile": r"program\.py|model\.safetensors|test\.jsonl|(config|lines|training)\.json"
    r"|(checksums|pictures|learnt|trainer|search|search-[\d.]+(-exact)?(-swaps)?)\.npz",
    "synth-heads": rf"{_HEAD_FILES}|example\.npz",
    "replace-eval": _HEAD_FILES,
    "explain": rf"{_MODEL}|(program|baseline|front/\d+)\.py|(trials|example)\.json|effects\.npz",
}
_PROGRESS = (
    r"progress/(inputs|names-bytes|heads|table|tuning|rejected|\d+-.+|\w+-(\d+|L\d+H\d+|trials|True|False))"
    r"\.(json|npz)"
)
# How the files begin that w2c wrote beside a run's own, or that Hydra wrote for it.
_OPENINGS = {
    PAGE: r"<!doctype html>\n.*?Content-Security-Policy.*?<title>w2c ",
    ".sweep-job.json": r'\[\n  "[a-z-]+",\n  \{',
    "failure.json": r'\{\n  "overrides": \[',
    "multirun.yaml": r"hydra:\n.*?_target_: w2c\.cli\.",
    "optimization_results.yaml": r"name: optuna\n",
    "asked-about.sha": r"[0-9a-f]+\n\Z",
    "report.csv": r"[^\n]*\b(verdict|cause)\b",
    "report.md": r"(## [a-z -]+\n\n(\|[^\n]*\|\n)+\n?)+\Z",
    "report.tex": r"(\\begin\{table\}\n\\centering\n([^\n]+\n)+?\\end\{table\}\n\n?)+\Z",
}
_WRITTEN_WITH = {"report.csv": PAGE, "report.md": PAGE, "report.tex": PAGE}
_SECONDS_APART = 2.0  # A file that changed more than this after it should have been written has been edited.
_OPENING_BYTES = 1 << 20


def files_without_ledger(folder: Path) -> list[str]:
    """Return the names of the files that w2c wrote in a folder that has no ledger, as far as they can be told."""
    names = [name for name, opening in _OPENINGS.items() if _begins_with(folder / name, opening)]
    if "multirun.yaml" not in names:
        names = [name for name in names if name != "optimization_results.yaml"]
    return [*(name for name in names if _is_unedited(folder, name, names)), *_run_files(folder)]


def with_earlier_defaults(values: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Return the settings that these overrides gave in formats 1 and 2, when `task.exact_labels` was off by default."""
    if "exact_labels" not in (values.get("task") or {}) or any("task.exact_labels=" in given for given in overrides):
        return values
    return values | {"task": values["task"] | {"exact_labels": False}}


def _begins_with(path: Path, opening: str) -> bool:
    with suppress(OSError), path.open(encoding="utf-8", errors="replace") as file:
        return bool(re.match(opening, file.read(_OPENING_BYTES), re.DOTALL))
    return False


def _is_unedited(folder: Path, name: str, recognised: list[str]) -> bool:
    first = _WRITTEN_WITH.get(name, name)
    return (
        first in recognised and abs((folder / name).stat().st_mtime - (folder / first).stat().st_mtime) < _SECONDS_APART
    )


def _run_files(folder: Path) -> list[str]:
    """Return the files that an earlier release wrote for the run in `folder`, without programs that were edited."""
    try:
        own = _RUN_FILES[load_config(folder)["command"]]
        edited, emitted = before_edits(folder), emitted_programs(folder)
    except (UserError, KeyError, TypeError):
        return []
    pattern = rf"config\.yaml|metrics\.json|emitted\.json|{own}" + ("" if is_finished(folder) else f"|{_PROGRESS}")
    paths = (path for path in (*folder.glob("*"), *folder.glob("*/*")) if path.is_file())
    names = [name for path in paths if re.fullmatch(pattern, name := path.relative_to(folder).as_posix())]
    if _begins_with(folder / _MANIFEST, r"config\.yaml\n"):
        listed = (folder / _MANIFEST).read_text(encoding="utf-8", errors="replace").splitlines()
        names = [_MANIFEST, *(name for name in names if name.partition("/")[0] in listed)]
    added = {name for name in names if name.startswith("programs/") and emitted and name not in emitted}
    if is_finished(folder):  # A run keeps no copy of its other programs, so only their age shows an edit.
        finished = (folder / METRICS).stat().st_mtime + _SECONDS_APART
        others = (name for name in names if name.endswith(".py") and name not in emitted)
        added |= {name for name in others if (folder / name).stat().st_mtime > finished}
    return [name for name in names if name not in edited and name not in added]
