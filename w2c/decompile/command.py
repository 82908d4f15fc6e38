"""`w2c decompile`: translates a model into a circuit, prunes and names it, and emits and measures the program.

The stages, in order:

1. `draw_inputs` (`inputs.py`) splits the sequences, and `load_or_train` (`loading.py`) gives the model.
2. `decompile` (`candidates.py`) runs the search in `extraction.py`, which first tries to read the weights (`exact/`).
   Otherwise it translates the model (`circuit/`), prunes the circuit (`prune/`), names its MLPs and tensors
   (`naming/`), and chooses and repairs a program (`output/`). With `program=`, `adopt` takes the user's instead.
3. `measure` executes the emitted file on the test sequences, and tests its mechanism.
4. `Opponents.seek` (`counterexamples.py`) looks for counterexamples, and `criteria.py` gives the verdict.
"""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from w2c.decompile.backends import Pruner
from w2c.decompile.given import GivenProgram
from w2c.decompile.inputs import ModelOrigin, TaskInputs, draw_inputs, find_model
from w2c.decompile.metrics import Counterexample, FoundProgram
from w2c.decompile.options import SearchOptions
from w2c.decompile.record import FILES, PROGRAM, DecompileRecord
from w2c.runs.catalog import resolve
from w2c.runs.devices import DeviceName
from w2c.runs.directory import RunDirectory, open_run
from w2c.runs.errors import UserError
from w2c.runs.progress import say
from w2c.runs.seeds import stream
from w2c.runs.settings import Seed, checked
from w2c.runs.store import Run
from w2c.sandbox import ProgramError, stored_code
from w2c.tasks.tokens.base import SplitSizes, TokenTask

Sequences = Annotated[int, Field(ge=3, le=100_000)]
FREE_KEYS = ("max_minutes",)  # A resumed run may change these.


@checked
def decompile_model(
    task: TokenTask | str = "unique_copy",
    model: Any = "small_gpt2",
    backend: Pruner | str = "greedy",
    *,
    program: Path | None = None,
    output_position: int | None = None,
    min_match: Annotated[float, Field(gt=0, le=1)] = 0.9,
    min_swap_agreement: Annotated[float, Field(ge=0, le=1)] | None = None,
    max_minutes: Annotated[float, Field(gt=0)] = 10,
    finetune_steps: Annotated[int, Field(ge=0, le=100_000)] = 800,
    fit_sequences: Sequences = 1536,
    validation_sequences: Sequences = 450,
    test_sequences: Sequences = 1002,
    seed: Seed = 0,
    device: DeviceName = "auto",
    checkpoint: Path | None = None,
    overwrite: bool = False,
    trust: bool = False,
    run_dir: Path | None = None,
) -> Run:
    """Turn a small transformer into a D-RASP program, training one on the task first if `model` has no path.

    Args:
        task: The sequences on which the program must agree with the model, or the name of a built-in task.
        model: Settings from `configure("model", ...)`, the name of such an entry, or a torch model or state dict.
        backend: How to prune: `greedy`, `gates`, or a `Pruner`.
        program: D-RASP of your own, such as an edited `program.py`. It is scored, and nothing is searched for.
        output_position: Score only this one of each sequence's outputs: 0 is the first, and -1 the last.
        min_match: The share of sequences on which the program must predict as the model does.
        min_swap_agreement: The swap agreement that it must reach. None takes 0.8 where that costs few lines.
        max_minutes: After this much searching, the run ends with the best program so far.
        finetune_steps: The most steps of fine-tuning that may make up for linear norms.
        fit_sequences: How many sequences the program's numbers are fitted on.
        validation_sequences: How many sequences choose among programs.
        test_sequences: How many sequences measure the emitted file. They choose nothing.
        seed: Seeds the sequences, the training and the search.
        device: Where torch computes.
        checkpoint: An unfinished run to go on with, or a finished one whose model is decompiled again.
        overwrite: Whether a run in `run_dir` may be replaced.
        trust: Whether a stored run's code may run without isolation, even if it is no plain program.
        run_dir: Where to write the run; by default a new folder under `outputs/`.
    """
    token_task: TokenTask = resolve("task", task, TokenTask)
    pruner: Pruner = resolve("backend", backend, Pruner)
    origin = find_model(model, token_task, checkpoint, device)
    given = GivenProgram.read(program, checkpoint) if program else None
    if given and origin.load is None:
        raise UserError("program= is scored against a model that exists. Give checkpoint=RUN or model.path too.")
    sizes = SplitSizes(fit_sequences, validation_sequences, test_sequences)
    inputs = draw_inputs(token_task, origin, sizes, seed, output_position)
    options = SearchOptions(min_match, min_swap_agreement, finetune_steps, max_minutes, seed)
    config = {
        "task": inputs.task,
        "model": origin.source,
        "backend": pruner,
        "program": program,
        "output_position": output_position,
        **vars(options),
        "fit_sequences": fit_sequences,
        "validation_sequences": validation_sequences,
        "test_sequences": test_sequences,
        "device": device,
    }
    opened = open_run(
        "decompile",
        config,
        FILES,
        run_dir=run_dir,
        checkpoint=checkpoint,
        overwrite=overwrite,
        may_change=FREE_KEYS,
        atomic=given is not None,
    )
    with stored_code(None if given else checkpoint, trust), opened as run:
        try:
            return _run_stages(run, origin, inputs, given or pruner, options, device).write(run)
        except ProgramError as error:
            if given is None:
                raise
            raise given.refusal(error, run.path / PROGRAM) from None


def _run_stages(
    run: RunDirectory,
    origin: ModelOrigin,
    inputs: TaskInputs,
    source: Pruner | GivenProgram,
    options: SearchOptions,
    device: str,
) -> DecompileRecord:
    """Get the model, search for its program or adopt the user's, measure that, and seek counterexamples."""
    # These import torch, which bad input should not have to wait for.
    from w2c.decompile.candidates import UntestedProgram, adopt, decompile
    from w2c.decompile.counterexamples import Opponents, domain_of
    from w2c.decompile.loading import load_or_train
    from w2c.decompile.measure import measure
    from w2c.decompile.output import artifacts, outcomes
    from w2c.decompile.torch_settings import torch_settings

    task, rule, alphabet, test = inputs.task, inputs.rule, inputs.alphabet, inputs.splits.test
    with torch_settings(device), outcomes.sandbox() as box:
        model, entry = load_or_train(run, origin, inputs, options.seed, device)
        artifacts.write_test(run, test)
        given = isinstance(source, GivenProgram)
        found: UntestedProgram | None
        if isinstance(source, GivenProgram):
            found, search = adopt(run, box, source, model, inputs)
        else:
            found, search = decompile(run, source, model, inputs, options)
        heads = found.heads if found else None
        measured = measure(run.path, box, model, test, rule, alphabet, heads, getattr(task, "max_length", None))
        program, counterexamples, proof = None, list[Counterexample](), None
        if found and measured.size and measured.program:
            program = FoundProgram(**dict(measured.size), validation_match=found.match, heads=found.heads, given=given)
            say("Seeking counterexamples")
            domain = domain_of(inputs.ruling_task, alphabet, test)
            opponents = Opponents(measured.program, model, domain, rule, alphabet)
            counterexamples, proof = opponents.seek(measured.outcomes, stream(options.seed, "counterexamples"))
    record = DecompileRecord(
        **dict(measured.metrics),
        **search._asdict(),
        model=entry,
        decision=rule,
        output_position=inputs.output_position,
        min_match=options.min_match,
        min_swap_agreement=options.min_swap_agreement,
        program=program,
        alphabet=alphabet,
        counterexamples=counterexamples,
        proof=proof,
    )
    if found and program:
        artifacts.write_checksums(run, measured.outcomes)
        artifacts.write_program(run, found.code, found.arrays, artifacts.describe_program(task.name, program, record))
    return record
