"""A run's programs as w2c wrote them, so that `verify` can tell whether an edit changed what they compute."""

from pathlib import Path

from w2c.runs.store import damaged, read_json

EMITTED = "emitted.json"


def program_sources(run_dir: Path) -> dict[str, str]:
    """Return the text of each program file, by its path within the run."""
    paths = [*run_dir.glob("program.py"), *sorted(run_dir.glob("programs/*.py"))]
    return {path.relative_to(run_dir).as_posix(): path.read_text(encoding="utf-8", errors="replace") for path in paths}


def emitted_programs(run_dir: Path) -> dict[str, str]:
    """Return the text of each program as w2c wrote it, by file name. It is empty for a run that does not keep it."""
    if not (run_dir / EMITTED).exists():
        return {}
    emitted = read_json(run_dir / EMITTED)
    if not isinstance(emitted, dict) or not all(isinstance(source, str) for source in emitted.values()):
        raise damaged(run_dir / EMITTED, "it does not map file names to their text.")
    return emitted


def before_edits(run_dir: Path) -> dict[str, str]:
    """Return the emitted text of the programs that have been edited since, by file name."""
    emitted = emitted_programs(run_dir)
    return {name: emitted[name] for name, now in program_sources(run_dir).items() if emitted.get(name, now) != now}
