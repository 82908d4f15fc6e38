"""`w2c compile`: turns a D-RASP program into a GPT-2, or writes an edit into a language model, and measures it.

The stages for a D-RASP program, in order:

1. `open_program` (`source.py`) loads it into a sandbox, and `draw_inputs` (`inputs.py`) draws the test inputs.
2. `SourceProgram.compiled` turns its statements into weights (`lowering/`), and `write_model` saves them.
3. `ModelAndProgram` (`measure.py`) seeks counterexamples and runs the test inputs, and `record.py` gives the verdict.

With `base`, the stages are those of `edit/stages.py`.
"""

import json
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from w2c.compile.edit.record import FILES as EDIT_FILES
from w2c.compile.inputs import CompileInputs, draw_inputs, task_of_run
from w2c.compile.measure import ModelAndProgram, smallest_differences, summarise
from w2c.compile.model import StockModel, write_model
from w2c.compile.record import BUILT_FILES, LEARNT, PROGRAM, TEST, CompileRecord, Dtype
from w2c.compile.source import SourceProgram, open_program, program_file
from w2c.runs.catalog import resolve
from w2c.runs.devices import DeviceName, check_device
from w2c.runs.directory import RunDirectory, open_run
from w2c.runs.errors import UserError
from w2c.runs.progress import say
from w2c.runs.seeds import stream
from w2c.runs.settings import Seed, checked
from w2c.runs.store import Run, is_finished, refuse_outside_links
from w2c.sandbox import ProgramError, stored_code
from w2c.tasks.text import TextTask
from w2c.tasks.tokens.base import TokenTask


@checked
def compile_program(
    program: Path | Run,
    task: TokenTask | TextTask | str | None = None,
    *,
    base: Path | Run | None = None,
    dtype: Dtype | Literal["auto"] = "auto",
    test_sequences: Annotated[int, Field(ge=3, le=100_000)] = 1000,
    seed: Seed = 0,
    device: DeviceName = "auto",
    checkpoint: Path | None = None,
    overwrite: bool = False,
    trust: bool = False,
    run_dir: Path | None = None,
) -> Run:
    """Turn a D-RASP program into `model/` in a new run directory, which stock `transformers` loads.

    Args:
        program: A D-RASP file, or a run that holds one. With `base`, an edited copy of that run's circuit program.
        task: The inputs to measure on. None takes those of the run in which the program lies, or else any tokens.
            With `base`, it is a text, by default the bundled one. Part of it tunes the edit, and the rest measures it.
        base: A run of `explain`. The edit is then written into a copy of its language model.
        dtype: The type of the weights. `auto` takes float32 unless a prediction would come too close to changing.
        test_sequences: How many fresh inputs measure the model. They choose nothing.
        seed: Seeds those inputs, and the search for counterexamples.
        device: Where torch computes.
        checkpoint: An unfinished run to do again in its folder, or a finished one whose settings are used.
        overwrite: Whether a run in `run_dir` may be replaced.
        trust: Whether a stored run's code may run without isolation, even if it is no plain program.
        run_dir: Where to write the run; by default a new folder under `outputs/`.
    """
    path = program_file(program.path if isinstance(program, Run) else program)
    if in_run := is_finished(path.parent):
        refuse_outside_links(path.parent, (path.name, LEARNT, TEST))
    check_device(device)
    config = {"program": path, "dtype": dtype, "test_sequences": test_sequences, "seed": seed, "device": device}
    new_run = partial(open_run, "compile", run_dir=run_dir, checkpoint=checkpoint, overwrite=overwrite, atomic=True)
    try:
        if base is not None:
            from w2c.compile.edit.stages import edit_model, open_base

            explained = open_base(base.path if isinstance(base, Run) else base)
            text: TextTask = resolve("task", task or "bundled_text", TextTask)
            with new_run(config | {"task": text, "base": explained.path}, EDIT_FILES) as run:
                return edit_model(run, path, explained, text, seed, device, trust).write(run)
        token_task: TokenTask | None = task_of_run(path.parent) if task is None else resolve("task", task, TokenTask)
        with stored_code(path.parent if in_run else None, trust), open_program(path) as source:
            inputs = draw_inputs(token_task, source.shape, test_sequences, seed)
            with new_run(config | {"task": token_task, "base": None}, BUILT_FILES) as run:
                return _run_stages(run, path, source, inputs, dtype, seed, device).write(run)
    except ProgramError as error:
        raise UserError(f"The program {path} {error}.") from None


def _run_stages(
    run: RunDirectory, path: Path, source: SourceProgram, inputs: CompileInputs, dtype: str, seed: int, device: str
) -> CompileRecord:
    """Compile in the first type of weights in which rounding decides no prediction, and measure that model."""
    starts = [inputs.domain.case(example) for example in inputs.validation]
    for number, attempt in enumerate(("float32", "float64") if dtype == "auto" else (dtype,)):
        say(f"Compiling in {attempt}, and searching for counterexamples")
        compiled = source.compiled(attempt)  # Its refusals come first, since they name the statement.
        if number == 0:
            source.check_runs([*inputs.validation, *inputs.test])
        size = write_model(run, compiled, source.shape, inputs.alphabet)
        del compiled  # The weights are not held twice.
        comparison = ModelAndProgram(source, StockModel(run.path, source.shape, device), inputs.rule, inputs.alphabet)
        searched = comparison.search(inputs.domain, starts, size.parameters, stream(seed, "compile search"))
        if all(outcome.is_safe for outcome in searched if outcome):
            break
    run.write_text(PROGRAM, source.text)
    if "Learnt" in source.text and path.with_name(LEARNT).is_file():
        run.write_bytes(LEARNT, path.with_name(LEARNT).read_bytes())
    run.write_text(TEST, "".join(json.dumps(example.record(), separators=(",", ":")) + "\n" for example in inputs.test))
    say("Measuring on the test inputs")
    tested = comparison.outcomes(inputs.test)
    return CompileRecord(
        **dict(summarise(tested)),
        inputs=inputs.description,
        decision=inputs.rule,
        alphabet=inputs.alphabet,
        program=source.shape,
        model=size,
        search=summarise(searched),
        differences=smallest_differences([*searched, *tested]),
    )
