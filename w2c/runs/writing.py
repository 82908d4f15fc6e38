"""The one place where w2c writes, replaces and removes files. It touches only what w2c itself made.

Each folder that w2c writes to has a ledger with the name and the hash of every file that it wrote there. A file that is
not in the ledger, or has changed since, is the user's.
"""

import hashlib
import json
import os
import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Self

from w2c.runs.errors import UserError
from w2c.runs.migrate.folders import files_without_ledger

LEDGER = ".w2c-files"
_HEADER = "# The files that w2c wrote in this folder, with their hashes. It replaces and removes no others.\n"


class OwnedFolder:
    """A folder in which w2c's files may lie among the user's. Files are named relative to it, with forward slashes.

    As a context manager, it drops the ledger's outdated entries at the end.
    """

    def __init__(self, path: Path, way_out: str = "choose another directory") -> None:
        """`way_out` is what a refusal advises, besides moving the file that is in the way."""
        self.path = path
        self._way_out = way_out
        self._changed = False
        self._hashes: dict[str, list[str]] = {}  # A write that is cut short leaves the earlier content, so all count.
        for name, digest in self._read_ledger():
            self._hashes.setdefault(name, []).append(digest)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._changed:
            return
        with suppress(OSError):  # The longer ledger is just as valid.
            if names := self.owned():
                write_atomic(self.path / LEDGER, _HEADER + "".join(_entry(n, hash_file(self.path / n)) for n in names))
            else:
                (self.path / LEDGER).unlink()

    def owns(self, name: str) -> bool:
        """Return whether the file is there, exactly as w2c wrote it."""
        path = self.path / name
        return (
            name in self._hashes and not self._detour(name) and path.is_file() and hash_file(path) in self._hashes[name]
        )

    def owned(self, prefix: str = "") -> list[str]:
        """Return the names of w2c's files that begin with `prefix`."""
        return [name for name in sorted(self._hashes) if name.startswith(prefix) and self.owns(name)]

    def refuse_clashes(self, patterns: Iterable[str]) -> None:
        """Raise a UserError if something of the user's has one of these names, which may hold wildcards."""
        for pattern in patterns:
            matches = self.path.glob(pattern) if "*" in pattern else []
            for name in (pattern, *sorted(match.relative_to(self.path).as_posix() for match in matches)):
                if detour := self._detour(name):
                    raise self._clash(detour)
                if (self.path / name).exists() and not self.owns(name):
                    raise self._clash(name)

    def holds(self, name: str, data: bytes | str) -> bool:
        """Return whether the file has this very content, so that it need not be written, whoever made it."""
        return (self.path / name).is_file() and hash_file(self.path / name) == _hash(_encoded(data))

    def write(self, name: str, data: bytes | str) -> Path:
        """Write a file, whole or not at all, and return its path. A file of the user's is never replaced."""
        if not self.holds(name, data):
            self.refuse_clashes([name])
            self._record(name, _hash(_encoded(data)))
            write_atomic(self.path / name, data)
        return self.path / name

    def adopt(self, name: str) -> None:
        """Record a file, if it is there, as w2c's own. This is for what a library has written on w2c's behalf."""
        if (self.path / name).is_file() and not self.owns(name):
            self._record(name, hash_file(self.path / name))

    def move(self, name: str, to: str) -> None:
        """Rename a file if it is w2c's."""
        if self.owns(name):
            self.refuse_clashes([to])
            self._record(to, hash_file(self.path / name))
            (self.path / to).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).replace(self.path / to)
            self._forget(name)

    def remove(self, *names: str) -> None:
        """Remove those of the files that are w2c's, and the subfolders that this leaves empty."""
        for name in filter(self.owns, names):
            (self.path / name).unlink()
            self._forget(name)

    def _forget(self, name: str) -> None:
        del self._hashes[name]
        self._changed = True
        with suppress(OSError):
            for parent in PurePosixPath(name).parents[:-1]:
                (self.path / parent).rmdir()

    def _detour(self, name: str) -> str | None:
        """Return the part of the name that is a link, or a file where a folder is needed, if there is one."""
        for part in reversed(PurePosixPath(name).parents[:-1]):
            if (self.path / part).is_symlink() or (self.path / part).is_file():
                return str(part)
        return name if (self.path / name).is_symlink() else None

    def _clash(self, name: str) -> UserError:
        cause = "it has been changed since w2c wrote it" if name in self._hashes else "w2c did not write it"
        return UserError(f"{self.path / name} is in the way, and {cause}. Move or delete it, or {self._way_out}.")

    def _record(self, name: str, digest: str) -> None:
        """Add a file to the ledger before it is written, so that a killed job leaves none that is unrecorded."""
        ledger = self.path / LEDGER
        try:
            if not ledger.exists():
                earlier = (_entry(known, hashes[-1]) for known, hashes in self._hashes.items())
                write_atomic(ledger, _HEADER + "".join(earlier))
            with ledger.open("a", encoding="utf-8") as file:
                file.write("\n" + _entry(name, digest))  # On a line of its own, even if the last one was cut short.
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.path / name)) from None
        self._hashes.setdefault(name, []).append(digest)
        self._changed = True

    def _read_ledger(self) -> list[tuple[str, str]]:
        """Return the name and the hash of each file that w2c wrote here."""
        ledger = self.path / LEDGER
        if not os.path.lexists(ledger):
            return [(name, hash_file(self.path / name)) for name in files_without_ledger(self.path)]
        text = ledger.read_text(encoding="utf-8", errors="replace") if ledger.is_file() else ""
        if ledger.is_symlink() or not text.startswith(_HEADER):
            raise self._clash(LEDGER)
        entries = []
        for line in text.splitlines():
            with suppress(ValueError):
                match json.loads(line):
                    # A run may come from someone else, so its ledger cannot name a file outside the folder.
                    case [str(name), str(digest)] if not name.startswith("/") and ".." not in name.split("/"):
                        entries.append((name, digest))
        return entries


def write_atomic(path: Path, data: bytes | str) -> None:
    """Write a file so that a reader, or a job that is killed, sees all of it or none of it.

    This replaces whatever is there. Outside `OwnedFolder` it is only for names that no user's file has, such as a hash.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(_encoded(data))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):  # On a read-only disk even this fails, and would hide the error above.
            draft.unlink()


def _entry(name: str, digest: str) -> str:
    return json.dumps([name, digest]) + "\n"


def _encoded(data: bytes | str) -> bytes:
    return data.encode("utf-8") if isinstance(data, str) else data


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def hash_file(path: Path) -> str:
    """Return the SHA-256 of a file, which is never held in memory whole."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
