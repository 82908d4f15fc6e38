"""`w2c decompile`: from a model to a measured program, stage by stage."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from w2c.decompile.backends import Pruner
from w2c.decompile.inputs import draw_inputs, find_model
from w2c.decompile.prune.options import SearchOptions
from w2c.decompile.source import Gpt2
from w2c.lm.source import Pretrained
from w2c.runs.catalog import resolve
from w2c.runs.devices import DeviceName
from w2c.runs.directory import open_run
from w2c.runs.settings import Seed, checked
from w2c.runs.store import Run
from w2c.tasks.tokens.base import SplitSizes, TokenTask

Sequences = Annotated[int, Field(ge=3, le=100_000)]


@checked
def decompile_model(
    task: TokenTask | str = "unique_copy",
    model: Gpt2 | Pretrained | str = "small_gpt2",
    backend: Pruner | str = "greedy",
    *,
    min_match: Annotated[float, Field(gt=0, le=1)] = 0.9,
    finetune_steps: Annotated[int, Field(ge=0, le=100_000)] = 800,
    fit_sequences: Sequences = 1536,
    validation_sequences: Sequences = 450,
    test_sequences: Sequences = 1002,
    seed: Seed = 0,
    device: DeviceName = "auto",
    checkpoint: Path | None = None,
    overwrite: bool = False,
    run_dir: Path | None = None,
) -> Run:
    """Turn a GPT-2 into a D-RASP program, training one on the task first if `model` has no path.

    Args:
        task: The sequences on which the program must agree with the model, or the name of a built-in task.
        model: The model's settings, or the name of an entry under `model`.
        backend: How to prune: `greedy`, `gates`, or a `Pruner`.
        min_match: The share of sequences on which the program must predict as the model does.
        finetune_steps: The most steps of fine-tuning that may make up for linear LayerNorms.
        fit_sequences: How many sequences the program's numbers are fitted on.
        validation_sequences: How many sequences choose among programs.
        test_sequences: How many sequences measure the emitted file. They choose nothing.
        seed: Seeds the sequences, the training and the search.
        device: Where torch computes.
        checkpoint: An unfinished run to go on with, or a finished one whose model is decompiled again.
        overwrite: Whether a run in `run_dir` may be replaced.
        run_dir: Where to write the run; by default a new folder under `outputs/`.
    """
    token_task: TokenTask = resolve("task", task, TokenTask)
    pruner: Pruner = resolve("backend", backend, Pruner)
    origin = find_model(resolve("model", model, Gpt2 | Pretrained), token_task, checkpoint)
    inputs = draw_inputs(token_task, origin, SplitSizes(fit_sequences, validation_sequences, test_sequences), seed)
    config = {
        "task": token_task,
        "model": origin.source,
        "backend": pruner,
        "min_match": min_match,
        "finetune_steps": finetune_steps,
        "fit_sequences": fit_sequences,
        "validation_sequences": validation_sequences,
        "test_sequences": test_sequences,
        "seed": seed,
        "device": device,
    }
    with open_run("decompile", config, run_dir=run_dir, checkpoint=checkpoint, overwrite=overwrite) as run:
        from w2c.decompile import stages  # It imports torch, which bad input should not wait for.

        with stages.torch_settings():
            network = stages.load_or_train(run, origin, inputs, seed, device)
            unlabelled = stages.hold_out(run, inputs)
            options = SearchOptions(min_match, finetune_steps, seed)
            found = stages.extract(run, network, unlabelled, pruner, options)
            outcomes = stages.emit_and_measure(run, network, found.chosen, origin, inputs)
        return stages.finish(run, found, outcomes, origin, inputs)
