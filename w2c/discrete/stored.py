"""The files of a `train-discrete` run, other than its programs and metrics."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from w2c.runs.store import damaged, read_arrays
from w2c.tasks.numeric.data import Dataset, Sequences

MODEL = "model.safetensors"  # The network that program.py comes from.
POPULATION = "population.safetensors"  # The hardened networks of every size that was tried.
CURVES = "curves.npz"  # Under "<rung>.<curve>".
ANNEALING = "annealing.npz"  # The population that is being annealed; gone once the run has finished.
DATA = "data.npz"
PROGRAM = "program.py"


def data_arrays(data: Dataset) -> dict[str, Any]:
    """The training rows that were used, and a table's held-out parts. A rule's can be drawn again."""
    held_out = {} if data.generated else {"validation": data.validation, "test": data.test}
    arrays: dict[str, Any] = {"inputs": data.input_names, "outputs": data.output_names, "generated": data.generated}
    for split, parts in {"train": (data.train,), **held_out}.items():
        for index, part in enumerate(parts):
            arrays |= {f"{split}.{index}.{field.name}": getattr(part, field.name) for field in fields(part)[:4]}
    return arrays


def read_data(run_dir: Path) -> Dataset:
    arrays = read_arrays(run_dir / DATA)

    def parts(split: str) -> tuple[Sequences, ...]:
        prefixes = sorted({name.rpartition(".")[0] for name in arrays if name.startswith(f"{split}.")})
        return tuple(
            Sequences(*(arrays[f"{prefix}.{field.name}"] for field in fields(Sequences)[:4])) for prefix in prefixes
        )

    try:
        names = (tuple(arrays["inputs"].tolist()), tuple(arrays["outputs"].tolist()))
        return Dataset(*names, parts("train")[0], parts("validation"), parts("test"), bool(arrays["generated"]))
    except (KeyError, IndexError) as error:
        raise damaged(run_dir / DATA, f"it has no {error}") from None
