"""`w2c train-discrete`: trains Discrete Transformers on a task, and extracts and tests a program.

The stages, in order:

1. `load_data` (`loading.py`) draws or reads the three splits.
2. `ArchitectureSearch` anneals and hardens a population (`train/`) and refits it (`refit/`), at each size in turn.
3. `Validator` (`evaluate/selection.py`) extracts programs (`extract/`) and scores them. An exact one ends the search.
4. `prove_and_repair` (`repair.py`) compares the best programs with their networks (`proof/`), and mends them.
5. `measure` executes the emitted file on the test split, and `criteria.py` gives the verdict.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from threadpoolctl import threadpool_limits

from w2c.discrete.loading import load_data
from w2c.discrete.network.trained import from_safetensors
from w2c.discrete.record import CURVES, DATA, FILES, POPULATION, PROGRAM, TRAJECTORIES
from w2c.discrete.schedules import Schedule
from w2c.discrete.sizes import Training
from w2c.discrete.stored import data_arrays, read_probe
from w2c.runs.catalog import resolve
from w2c.runs.devices import DeviceName, check_device, pick_device
from w2c.runs.directory import RunDirectory, open_run
from w2c.runs.errors import UserError
from w2c.runs.settings import Seed, build, checked
from w2c.runs.store import Run, load_config, read_arrays
from w2c.sandbox import Limits, Sandbox, stored_code
from w2c.symreg.protocol import Regressor
from w2c.tasks.numeric.data import NumericTask

if TYPE_CHECKING:
    from w2c.discrete.evaluate.selection import Candidate, ValidationSplit, Validator

VALIDATION_LIMITS = Limits(seconds=20)  # A validation part has a few thousand steps.


@checked
def train_discrete(
    task: str | NumericTask | None = None,
    *,
    model: str | Training | None = None,
    schedule: str | Schedule | None = None,
    backend: str | Regressor = "builtin",
    seed: Seed = 0,
    device: DeviceName = "auto",
    checkpoint: Path | None = None,
    overwrite: bool = False,
    trust: bool = False,
    run_dir: Path | None = None,
) -> Run:
    """Train Discrete Transformers on a task, extract a program from the best, and test that program.

    Args:
        task: A name from `w2c list`, or an object from `w2c.configure`. By default, the checkpoint's copy of its table.
        model: The architectures to train. By default the checkpoint's, and else "ladder", the architecture search.
        schedule: How the temperature falls. By default the checkpoint's, and else "geometric".
        backend: The symbolic regression that finds a formula for each sub-MLP.
        seed: Seeds the data and the training.
        device: Where the networks are trained.
        checkpoint: An unfinished run to go on with, or a finished one whose networks are extracted into a new run.
        overwrite: Whether a run in `run_dir` may be replaced.
        trust: Whether a stored run's code may run without isolation, even if it is no plain program.
        run_dir: Where to write. By default, a new folder under `outputs/`.
    """
    source: NumericTask = resolve("task", _stored_table(checkpoint) if task is None else task, NumericTask)
    training: Training = resolve("model", model or _default("model", "ladder", checkpoint), Training)
    temperatures: Schedule = resolve("schedule", schedule or _default("schedule", "geometric", checkpoint), Schedule)
    name = Path(getattr(source, "path", source.name)).name
    regressor: Regressor = resolve("backend", backend, Regressor)
    config = {"task": source, "model": training, "schedule": temperatures, "backend": regressor}
    config |= {"seed": seed, "device": device, "checkpoint": checkpoint}

    check_device(device)
    with (
        stored_code(checkpoint, trust),
        open_run(
            "train-discrete",
            config,
            FILES,
            run_dir=run_dir,
            checkpoint=checkpoint,
            overwrite=overwrite,
            may_change=["backend"],
            fixed=["model", "schedule"],
        ) as run,
    ):
        data = load_data(source, seed, checkpoint, named=task is not None, resumed=run.resumed)
        from w2c.discrete.evaluate.selection import Validator  # A faulty table is refused before this import.

        finished = None if run.resumed else checkpoint
        probe = data.train if finished is None else read_probe(finished)
        run.write_arrays(DATA, data_arrays(data, probe))
        with Sandbox(limits=VALIDATION_LIMITS) as sandbox, threadpool_limits(1):
            validator = Validator(data, probe, regressor, sandbox)  # Extracts each network's program, and scores it.
            if finished is None:
                from w2c.discrete.architecture_search import ArchitectureSearch  # Only training needs torch.

                # Anneal, harden and refit each architecture in turn, until the validator finds an exact program.
                search = ArchitectureSearch(name, data, training, temperatures, seed, pick_device(device), run)
                candidates = search.train(validator)
            else:
                candidates = _extract_again(finished, run, validator)
            from w2c.discrete.repair import prove_and_repair

            candidates = prove_and_repair(candidates, validator)
        return _emit_and_measure(run, name, candidates, validator.split)


def _emit_and_measure(run: RunDirectory, task: str, candidates: list["Candidate"], split: "ValidationSplit") -> Run:
    """Write the best program, execute that file on the test split, and finish the run with the verdict."""
    from w2c.discrete.evaluate.chaos import Trajectories
    from w2c.discrete.measure import LIMITS, measure
    from w2c.discrete.programs import ProgramFiles

    files = ProgramFiles(run, split.data, candidates)
    with Sandbox(limits=LIMITS) as sandbox:
        record, tests = measure(run.path, split, files.write(task), sandbox)
        if record.program and record.table:
            drawn = Trajectories.of(sandbox.load(run.path / PROGRAM), record.program.calling, split.data)
            if drawn:
                run.write_arrays(TRAJECTORIES, vars(drawn))
    files.add_results(record, tests)
    return record.write(run)


def _stored_table(checkpoint: Path | None) -> object:
    """Return the task of a run on a table. Any other task must be named, since it may import the user's code."""
    stored = {} if checkpoint is None else load_config(checkpoint).get("task", {})
    if not str(stored.get("_target_")).endswith(".TableTask"):
        raise UserError("task must be given, unless checkpoint is a run on a table.")
    return build(stored, "task", stored=True)


def _default(group: str, name: str, checkpoint: Path | None) -> object:
    stored = {} if checkpoint is None else load_config(checkpoint)
    return build(stored[group], group, stored=True) if stored.get("command") == "train-discrete" else name


def _extract_again(finished: Path, run: RunDirectory, validator: "Validator") -> list["Candidate"]:
    members = from_safetensors(finished / POPULATION)
    run.write_arrays(CURVES, read_arrays(finished / CURVES))
    run.write_bytes(POPULATION, (finished / POPULATION).read_bytes())
    return validator.with_runners_up(validator.validate_all(members))
