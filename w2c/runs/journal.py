"""The journal, which keeps the results of a run's steps as they finish, so that a resumed run skips them."""

import hashlib
import json
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from w2c.runs.directory import PROGRESS, RunDirectory
from w2c.runs.errors import UserError
from w2c.runs.store import read_arrays, read_json, strict_json

T = TypeVar("T")
SECONDS_BETWEEN_SAVES = 15.0  # A killed run loses little, and saving takes no noticeable time.


class Journal:
    """Keeps JSON values and arrays in the run directory, by key, until the run finishes.

    A fresh value is read back from its file too, so that a resumed run sees exactly the same.
    """

    def __init__(self, run: RunDirectory) -> None:
        self._run = run
        self._saved_at: dict[str, float] = {}
        self._lock = threading.Lock()

    def bind(self, *inputs: object, key: str = "inputs") -> None:
        """Refuse to go on with results that came from other inputs, such as a text file that has since changed."""
        digest = hashlib.sha256(repr(inputs).encode()).hexdigest()
        if self.step(key, lambda: digest) != digest:
            raise UserError(f"The model, text or programs have changed since the run in {self._run.path} started.")

    def get(self, key: str) -> Any:
        """Return the JSON value kept under `key`, or None."""
        path = self._run.path / f"{PROGRESS}{key}.json"
        return read_json(path) if path.is_file() else None

    def put(self, key: str, value: object) -> None:
        """Keep `value`, which must be fit for JSON, under `key`."""
        self._run.write_json(f"{PROGRESS}{key}.json", value)

    def step(self, key: str, compute: Callable[..., T], *arguments: Any) -> T:
        """Return the JSON value kept under `key`, computing it from `arguments` first if there is none."""
        if self.get(key) is None:
            self.put(key, compute(*arguments))
        return cast(T, self.get(key))

    def get_arrays(self, key: str) -> dict[str, np.ndarray] | None:
        """Return the arrays kept under `key`, or None."""
        self._saved_at[key] = time.monotonic()
        path = self._run.path / f"{PROGRESS}{key}.npz"
        return read_arrays(path) if path.is_file() else None

    def put_arrays(self, key: str, arrays: Mapping[str, Any]) -> None:
        """Keep `arrays` under `key`. They are not compressed, which would take seconds for a short-lived file."""
        with self._lock:
            self._run.write_arrays(f"{PROGRESS}{key}.npz", arrays, compress=False)
        self._saved_at[key] = time.monotonic()

    def put_arrays_if_due(self, key: str, state: Callable[[], Mapping[str, Any]]) -> None:
        """Keep the state of a long loop under `key`, if some seconds have passed since it was last read or kept."""
        if time.monotonic() - self._saved_at[key] >= SECONDS_BETWEEN_SAVES:
            self.put_arrays(key, state())

    def lasting_folder(self, name: str) -> Path:
        """Return a folder in the run for the user's files. It outlasts the run, and `overwrite` leaves it alone."""
        return self._run.path / name


class MemoryJournal(Journal):
    """A journal for measurements that belong to no run directory, such as those of `verify`. It writes nothing."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def get(self, key: str) -> Any:
        return self._values.get(key)

    def put(self, key: str, value: object) -> None:
        self._values[key] = json.loads(strict_json(value))
