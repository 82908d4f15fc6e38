"""`explain`: prompts -> the heads that matter -> swapped runs -> circuits -> a file, scored on held-out prompts."""

from pathlib import Path

from w2c.explain.record import FILES
from w2c.explain.settings import PromptCounts, SizeLimits
from w2c.models.pretrained.source import ModelArgument, model_source
from w2c.runs.catalog import resolve
from w2c.runs.devices import DeviceName
from w2c.runs.directory import open_run
from w2c.runs.settings import Seed, checked
from w2c.runs.store import Run
from w2c.sandbox import stored_code
from w2c.tasks.files import read_text
from w2c.tasks.prompts.base import PromptTask
from w2c.tasks.prompts.file import PromptFile, as_first_read

_MAX_PROGRAM_BYTES = 1 << 20


@checked
def explain_behaviour(
    *,
    model: ModelArgument = "gpt2",
    task: PromptTask | str = "ioi",
    program: Path | None = None,
    prompts: PromptCounts | None = None,
    size: SizeLimits | None = None,
    seed: Seed = 0,
    device: DeviceName = "auto",
    checkpoint: Path | None = None,
    overwrite: bool = False,
    trust: bool = False,
    run_dir: Path | None = None,
) -> Run:
    """Write what the decoder `model` does on the prompts of `task` as a program, and score it on held-out ones.

    Args:
        model: A name from `w2c list`, a folder, a Hub id, a pair (model, tokenizer), or from `w2c.configure`.
        task: The prompts, by name or as settings: `w2c.configure("task", "prompts", path=...)` names a file.
        program: A program of your own, such as an edited `program.py`. It is scored, and nothing is searched for.
        prompts: How many prompts to fit on, to choose by and to test on.
        size: The largest program to write.
        seed: Draws the split, the variations and the groups of heads.
        device: Where the model runs.
        checkpoint: An unfinished run to go on with.
        overwrite: Whether a run in `run_dir` may be replaced.
        trust: Whether a stored run's code may run without isolation, even if it is no plain program.
        run_dir: Where to write. By default, a new folder under `outputs/`.
    """
    source = model_source(model)
    behaviour: PromptTask = as_first_read(resolve("task", task, PromptTask), checkpoint)
    counts, limits = prompts or PromptCounts(), size or SizeLimits()
    given = program and read_text(program, _MAX_PROGRAM_BYTES, key=None)
    if isinstance(behaviour, PromptFile):
        behaviour.read(seed, list)  # A faulty file is refused before torch is imported, which takes seconds.
    config = {"model": source, "task": behaviour, "program": program, "prompts": counts, "size": limits}
    config |= {"seed": seed, "device": device}
    with (
        stored_code(None if given else checkpoint, trust),
        open_run("explain", config, FILES, run_dir=run_dir, checkpoint=checkpoint, overwrite=overwrite) as run,
    ):
        from w2c.explain import stages
        from w2c.explain.study import Sources
        from w2c.explain.write_up import write_up

        study = stages.prepare(run, source, behaviour, counts, seed, device)
        if not study.behaviour.shown:
            return write_up(study)
        own_heads = stages.heads_of_given(study, given, program) if given else []
        heads = stages.find_heads(study)
        sources = Sources(program=given, given=True) if given else stages.search(study, heads, limits)
        test = stages.record_test(study, heads, own_heads) if sources.program else None
        return write_up(study, heads, sources, test)
