"""`train-discrete`: data, networks, programs, verdict."""

from dataclasses import replace
from pathlib import Path

from threadpoolctl import threadpool_limits

from w2c.discrete.evaluate.selection import Candidate, Validator
from w2c.discrete.network.trained import from_safetensors
from w2c.discrete.schedules import Schedule
from w2c.discrete.sizes import Training
from w2c.discrete.stored import CURVES, DATA, POPULATION, data_arrays, read_data
from w2c.discrete.train.space import MOST_TRAINING_STEPS, first_steps
from w2c.discrete.write_up import write_up
from w2c.runs.catalog import resolve
from w2c.runs.devices import DeviceName, check_device, pick_device
from w2c.runs.directory import RunDirectory, open_run
from w2c.runs.errors import UserError
from w2c.runs.progress import say
from w2c.runs.settings import Seed, build, checked, to_config
from w2c.runs.store import Run, load_config, read_arrays
from w2c.sandbox import Limits, Sandbox
from w2c.symreg.protocol import Regressor
from w2c.tasks.numeric.data import Dataset, NumericTask

MOST_INPUTS, MOST_OUTPUTS = 32, 8


@checked
def train_discrete(
    task: str | NumericTask,
    *,
    model: str | Training | None = None,
    schedule: str | Schedule | None = None,
    backend: str | Regressor = "builtin",
    seed: Seed = 0,
    device: DeviceName = "auto",
    checkpoint: Path | None = None,
    overwrite: bool = False,
    run_dir: Path | None = None,
) -> Run:
    """Train Discrete Transformers on a task, extract a program from the best, and test that program.

    `task`, `model`, `schedule` and `backend` are names from `w2c list`, or objects from `w2c.configure`.
    With `checkpoint`, an unfinished run goes on, and a finished run's networks are extracted again into a new run.
    `model` and `schedule` default to that run's, and else to "ladder" and "geometric".
    """
    source: NumericTask = resolve("task", task, NumericTask)
    training: Training = resolve("model", model or _default("model", "ladder", checkpoint), Training)
    temperatures: Schedule = resolve("schedule", schedule or _default("schedule", "geometric", checkpoint), Schedule)
    name = Path(getattr(source, "path", source.name)).name
    regressor: Regressor = resolve("backend", backend, Regressor)
    config = {"task": source, "model": training, "schedule": temperatures, "backend": regressor}
    config |= {"seed": seed, "device": device, "checkpoint": checkpoint}

    where = {"run_dir": run_dir, "checkpoint": checkpoint}
    check_device(device)
    with open_run(
        "train-discrete", config, **where, overwrite=overwrite, may_change=["backend"], fixed=["model", "schedule"]
    ) as run:
        data = _load(source, seed, checkpoint)
        finished = None if run.resumed else checkpoint
        probe = data.train if finished is None else read_data(finished).train
        with Sandbox(limits=Limits(seconds=20)) as sandbox, threadpool_limits(1):
            validator = Validator(data, probe, regressor, sandbox)
            if finished is None:
                from w2c.discrete.ladder import LadderTrainer, one_thread  # Only training needs torch.

                trainer = LadderTrainer(name, data, training, temperatures, seed, pick_device(device), run)
                run.write_arrays(DATA, data_arrays(data))
                with one_thread():
                    candidates = trainer.train(validator)
            else:
                candidates = _extract_again(finished, run, replace(data, train=probe), validator)
        return write_up(run, name, data, candidates, validator)


def _default(group: str, name: str, checkpoint: Path | None) -> object:
    stored = {} if checkpoint is None else load_config(checkpoint)
    return build(stored[group], group, stored=True) if stored.get("command") == "train-discrete" else name


def _load(task: NumericTask, seed: int, checkpoint: Path | None) -> Dataset:
    """A stored run of the same table has its own copy of the data, so the table may have moved or changed since."""
    stored = read_data(checkpoint) if checkpoint is not None and (checkpoint / DATA).exists() else None
    if checkpoint and stored and not stored.generated and load_config(checkpoint)["task"] == to_config(task):
        return stored
    data = task.load(seed)
    for note in data.notes:
        say(note)
    shape = len(data.input_names), len(data.output_names)
    if shape[0] > MOST_INPUTS or shape[1] > MOST_OUTPUTS:
        raise UserError(
            f"{task.name} has {shape[0]} inputs and {shape[1]} outputs, and the limits are {MOST_INPUTS} and "
            f"{MOST_OUTPUTS}. Choose some with task.inputs=[...]."
        )
    if stored and shape != (len(stored.input_names), len(stored.output_names)):
        raise UserError(f"The networks in {checkpoint} have other numbers of inputs and outputs than {task.name}.")
    return replace(data, train=first_steps(data.train, MOST_TRAINING_STEPS))


def _extract_again(finished: Path, run: RunDirectory, data: Dataset, validator: Validator) -> list[Candidate]:
    members = from_safetensors(finished / POPULATION)
    run.write_arrays(DATA, data_arrays(data))
    run.write_arrays(CURVES, read_arrays(finished / CURVES))
    run.write_bytes(POPULATION, (finished / POPULATION).read_bytes())
    return validator.with_runners_up(validator.validate_all(members))
