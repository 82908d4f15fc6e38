"""Results of the steps of a run, kept as they finish, so that a resumed run skips them."""

import hashlib
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from w2c.runs.atomic import strict_json
from w2c.runs.directory import RunDirectory
from w2c.runs.errors import UserError
from w2c.runs.store import read_json

T = TypeVar("T")
FOLDER = "progress"


class Journal:
    """Values are plain JSON, and a fresh result is read back too, so that a resumed run sees exactly the same."""

    def __init__(self, run: RunDirectory) -> None:
        self._run = run

    def bind(self, *inputs: object, key: str = "inputs") -> None:
        """Refuse to go on with results that came from other inputs, such as a text file that has since changed."""
        digest = hashlib.sha256(repr(inputs).encode()).hexdigest()
        if self.step(key, lambda: digest) != digest:
            raise UserError(f"The model, text or programs have changed since the run in {self._run.path} started.")

    def get(self, key: str) -> Any:
        """The value kept under `key`, or None."""
        path = self._run.path / FOLDER / f"{key}.json"
        return read_json(path) if path.is_file() else None

    def put(self, key: str, value: object) -> None:
        """Keep `value`, which must be fit for JSON, under `key`."""
        self._run.write_json(f"{FOLDER}/{key}.json", value)

    def step(self, key: str, compute: Callable[..., T], *arguments: Any) -> T:
        """The value kept under `key`, computed from `arguments` first if there is none."""
        if self.get(key) is None:
            self.put(key, compute(*arguments))
        return cast(T, self.get(key))

    def lasting_folder(self, name: str) -> Path:
        """A folder in the run for files of the user's. It outlasts the run's end, and `overwrite` leaves it alone."""
        return self._run.path / name

    def discard(self) -> None:
        """Remove all that was kept, once the run is finished."""
        shutil.rmtree(self._run.path / FOLDER, ignore_errors=True)


class MemoryJournal(Journal):
    """A journal for measurements that belong to no run directory, such as those of `verify`. It writes nothing."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def get(self, key: str) -> Any:
        return self._values.get(key)

    def put(self, key: str, value: object) -> None:
        self._values[key] = json.loads(strict_json(value))
