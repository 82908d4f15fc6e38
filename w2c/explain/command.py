"""`w2c explain`: finds the heads behind a behaviour, searches for a circuit program, and tests it by patching.

The stages, in order:

1. `Study` (`study.py`) loads the model, splits and varies the prompts, and checks that the model shows the behaviour.
2. `Study.rank_heads` ranks the heads by attribution patching (`experiment/heads.py`).
3. `Study.search` patches the best heads, fits a circuit to the results (`search/`), and adds neurons (`neurons/`).
4. `save_results` (`saving.py`) tests the emitted program (`measure.py`), and `verdict.py` gives the verdict.
"""

from pathlib import Path

from w2c.explain.record import FILES, MAX_PROGRAM_BYTES, PROGRAM
from w2c.explain.settings import PromptCounts, SizeLimits
from w2c.models.pretrained.source import ModelArgument, model_source
from w2c.runs.catalog import resolve
from w2c.runs.devices import DeviceName
from w2c.runs.directory import open_run
from w2c.runs.journal import Journal
from w2c.runs.migrate.prompts import with_stored_reading, with_stored_split
from w2c.runs.settings import Seed, checked
from w2c.runs.store import Run
from w2c.sandbox import stored_code
from w2c.tasks.files import read_text
from w2c.tasks.prompts.base import PromptTask
from w2c.tasks.prompts.file import PromptFile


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
        prompts: How many prompts to use for training, validation and testing, and any groups to hold out.
        size: The largest program to write.
        seed: Draws the split, the variations and the groups of heads.
        device: Where the model runs.
        checkpoint: An unfinished run to go on with.
        overwrite: Whether a run in `run_dir` may be replaced.
        trust: Whether a stored run's code may run without isolation, even if it is no plain program.
        run_dir: Where to write. By default, a new folder under `outputs/`.
    """
    source = model_source(model)
    behaviour: PromptTask = with_stored_reading(resolve("task", task, PromptTask), checkpoint)
    counts, limits = with_stored_split(prompts or PromptCounts(), checkpoint), size or SizeLimits()
    given = program and read_text(program, MAX_PROGRAM_BYTES, key=None)
    if isinstance(behaviour, PromptFile):
        behaviour.read(seed, list)  # A faulty file is refused before torch is imported, which takes seconds.
    config = {"model": source, "task": behaviour, "program": program, "prompts": counts, "size": limits}
    config |= {"seed": seed, "device": device}
    with (
        stored_code(None if given else checkpoint, trust),
        open_run("explain", config, FILES, run_dir=run_dir, checkpoint=checkpoint, overwrite=overwrite) as run,
    ):
        from w2c.explain.saving import save_results
        from w2c.explain.study import Study
        from w2c.explain.verdict import shows_behaviour

        study = Study(Journal(run), source, behaviour, counts, seed, device)
        if not shows_behaviour(study.behaviour):
            return save_results(run, study, [], {}, [])
        own_heads = study.heads_of(given, program) if given else []
        ranked = study.rank_heads()
        sources = {PROGRAM: given} if given else study.search(ranked, limits)
        # The ranked heads are patched as well as the program's own, so a head that it omits counts against it.
        patched = sorted({*(entry.head for entry in ranked), *own_heads})
        return save_results(run, study, ranked, sources, patched, given=bool(given))
