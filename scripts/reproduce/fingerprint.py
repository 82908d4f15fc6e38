"""A hash of everything that a job's result depends on: its arguments, its files, its code and the jobs before it."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from scripts.reproduce.jobs import ROOT, Job, Setup

# An edit to one route leaves the results of the others standing.
_PACKAGES = {
    "discrete": ("discrete", "expr", "fit", "symreg", "tasks"),
    "decompile": ("decompile", "drasp", "expr", "fit", "models", "symreg", "tasks"),
    "compile": ("compile", "decompile", "drasp", "expr", "fit", "models", "symreg", "tasks"),
    "heads": ("heads", "headlib", "models", "fit", "tasks"),
    "replace": ("heads", "headlib", "fit", "models", "tasks"),
    "costs": ("decompile", "drasp", "explain", "circuitlib", "heads", "headlib", "models", "fit", "tasks"),
    "explain": ("explain", "circuitlib", "headlib", "models", "fit", "tasks"),
}
_SHARED_PACKAGES = ("check", "runs", "sandbox")


def fingerprint(job: Job, setup: Setup, earlier: Mapping[str, str]) -> str:
    parts = [job.command, code_hash(job.name.split("/")[0]), *(earlier[name] for name in job.needs)]
    if job.is_script:
        script = ROOT / job.command.replace(".", "/")
        parts.append(_hash_files([script.with_suffix(".py"), *script.glob("*.py")], ROOT))
    for argument in job.arguments:
        key, equals, value = argument.rpartition("=")
        parts.append(key + equals + re.sub(r"[^][,]+", lambda item: _portable(item[0], setup), value))
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def _portable(value: str, setup: Setup) -> str:
    """Return a value, or an item of a list, with another job's name for its folder, and a hash for any other path."""
    path = Path(value)
    if path.is_absolute() and path.is_relative_to(setup.results / "runs"):
        return path.relative_to(setup.results).as_posix()
    return _content_hash(ROOT / path) if "/" in value and (ROOT / path).exists() else value


@cache
def code_hash(route: str, root: Path = ROOT) -> str:
    """The route's packages, the configs that name them, and the configs that name no class."""
    packages = (*_PACKAGES[route], *_SHARED_PACKAGES)
    files = [path for package in packages for path in (root / "w2c" / package).rglob("*")]
    for path in (root / "conf").rglob("*.yaml"):
        text = path.read_text(encoding="utf-8")
        if "_target_" not in text or any(f"w2c.{package}." in text for package in packages):
            files.append(path)
    return _hash_files(files, root)


@cache
def _content_hash(path: Path) -> str:
    return _hash_files(path.rglob("*"), path) if path.is_dir() else _hash_files([path], path.parent)


def _hash_files(paths: Iterable[Path], base: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(paths):
        if path.is_file() and "__pycache__" not in path.parts:
            with path.open("rb") as file:
                digest.update(path.relative_to(base).as_posix().encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
