"""Writes and reads `data.npz`, the rows that a run keeps so that it can resume and be verified without their file."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from w2c.discrete.record import DATA
from w2c.expr.words import Vocabulary
from w2c.runs.reading import FileReading
from w2c.runs.store import damaged, read_arrays
from w2c.tasks.numeric.data import Dataset, Sequences

_WORDS, _READING = TypeAdapter(Vocabulary), TypeAdapter(FileReading)


def data_arrays(data: Dataset, probe: Sequences) -> dict[str, Any]:
    """Return the arrays to store: the training rows, and the rest of a table. A rule's data can be drawn again.

    `probe` holds the rows that the networks were trained on. They are kept too if the run tests them on another task.
    """
    splits: dict[str, tuple[Sequences, ...]] = {
        "train": (data.train,),
        "probe": () if probe is data.train else (probe,),
    }
    if not data.generated:
        splits |= {"validation": data.validation, "test": data.test, "whole": data.whole}
        splits["long_train"] = () if data.long_train is None else (data.long_train,)
    arrays: dict[str, Any] = {"inputs": data.input_names, "outputs": data.output_names, "generated": data.generated}
    for split, parts in splits.items():
        for index, part in enumerate(parts):
            arrays |= {f"{split}.{index}.{name}": value for name, value in vars(part).items() if value is not None}
    arrays["reading"] = _READING.dump_json(data.reading).decode()
    return arrays | {"row_unit": data.row_unit, "flow": data.flow, "words": _WORDS.dump_json(data.words).decode()}


def read_data(run_dir: Path) -> Dataset:
    """Return the stored data. Its `whole` is empty if the run did not keep every row."""
    arrays = read_arrays(run_dir / DATA)
    try:
        return Dataset(
            input_names=tuple(arrays["inputs"].tolist()),
            output_names=tuple(arrays["outputs"].tolist()),
            train=_parts(arrays, "train")[0],
            validation=_parts(arrays, "validation"),
            test=_parts(arrays, "test"),
            generated=bool(arrays["generated"]),
            whole=_parts(arrays, "whole"),
            row_unit=str(arrays.get("row_unit", "row")),
            words=_WORDS.validate_json(str(arrays.get("words", "{}"))),
            flow=bool(arrays.get("flow", False)),
            long_train=next(iter(_parts(arrays, "long_train")), None),
            reading=_READING.validate_json(str(arrays.get("reading", "{}"))),
        )
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise damaged(run_dir / DATA, f"it lacks an array ({error}).") from None


def read_probe(run_dir: Path) -> Sequences:
    """Return the rows that the run's networks were trained on."""
    kept_apart = _parts(read_arrays(run_dir / DATA), "probe")
    return kept_apart[0] if kept_apart else read_data(run_dir).train


def _parts(arrays: dict[str, Any], split: str) -> tuple[Sequences, ...]:
    prefixes = sorted({name.rpartition(".")[0] for name in arrays if name.startswith(f"{split}.")})
    names = [field.name for field in fields(Sequences)]
    return tuple(
        Sequences(**{name: arrays[f"{prefix}.{name}"] for name in names if f"{prefix}.{name}" in arrays})
        for prefix in prefixes
    )
