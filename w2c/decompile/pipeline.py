"""`w2c decompile`: check everything that can be checked at once, and then hand over to the job."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field

from w2c.decompile.backends import Pruner
from w2c.decompile.source import Gpt2, alphabet_of, read_config
from w2c.lm.source import Pretrained
from w2c.runs.catalog import resolve
from w2c.runs.devices import DeviceName
from w2c.runs.directory import open_run
from w2c.runs.settings import Seed, checked
from w2c.runs.store import Run, is_finished, load_config
from w2c.tasks.tokens.base import Example, Splits, SplitSizes, TokenTask

MAX_LOGITS = 50_000_000  # Of the model's, kept in memory for each of fitting and validation.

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
    """Turn a GPT-2 into a D-RASP program, training one on the task first if `model` has no path."""
    inputs: TokenTask = resolve("task", task, TokenTask)
    pruner: Pruner = resolve("backend", backend, Pruner)
    chosen: Gpt2 | Pretrained = resolve("model", model, Gpt2 | Pretrained)
    source = chosen if isinstance(chosen, Gpt2) else Gpt2(path=chosen.path)
    stored = _stored_model(checkpoint, source)
    model_config = source.config(inputs) if stored is None else read_config(str(stored))
    alphabet = alphabet_of(model_config, inputs, source.path or "The model")
    splits = inputs.splits(alphabet, SplitSizes(fit_sequences, validation_sequences, test_sequences), seed)
    alphabet = inputs.with_markers(alphabet, splits.fit)
    vocabulary = len(alphabet.tokens)
    splits = Splits(_thinned(splits.fit, vocabulary), _thinned(splits.validation, vocabulary), splits.test)
    config = {
        **{
            "task": inputs,
            "model": source,
            "backend": pruner,
            "min_match": min_match,
            "finetune_steps": finetune_steps,
        },
        **{
            "fit_sequences": fit_sequences,
            "validation_sequences": validation_sequences,
            "test_sequences": test_sequences,
        },
        **{"seed": seed, "device": device},
    }
    rule = inputs.rule
    with open_run("decompile", config, run_dir=run_dir, checkpoint=checkpoint, overwrite=overwrite) as run:
        from w2c.decompile.job import Job  # It imports torch, which bad input should not wait for.

        job = Job(
            inputs,
            rule,
            source,
            stored,
            model_config,
            alphabet,
            splits,
            pruner,
            min_match,
            finetune_steps,
            seed,
            device,
        )
        return job.run(run)


def _stored_model(checkpoint: Path | None, source: Gpt2) -> Path | None:
    """`checkpoint`, if it holds the model: a run keeps its own copy, so the original need not exist any more."""
    if checkpoint is None:
        return None
    stored = load_config(checkpoint)
    other_model = is_finished(checkpoint) and source.path not in (None, stored.get("model", {}).get("path"))
    usable = stored["command"] == "decompile" and (checkpoint / "model.safetensors").is_file()
    return checkpoint if usable and not other_model else None


def _thinned(examples: Sequence[Example], vocabulary: int) -> list[Example]:
    logits = vocabulary * sum(sum(example.supervised) for example in examples)
    return list(examples[:: 1 + logits // MAX_LOGITS])
