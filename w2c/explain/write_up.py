"""The end of a run: executing each program on the test trials, and writing the files."""

import textwrap
from collections.abc import Sequence

import numpy as np

from w2c.explain import record as files
from w2c.explain.experiment.behaviour import measure_pathways
from w2c.explain.output.parsing import rule_count
from w2c.explain.output.scoring import IMPORTS, CircuitProgram, gain_error
from w2c.explain.record import ExplainRecord, HeldOutTrials, ProgramFigures, PromptFigures
from w2c.explain.study import Sources, Study
from w2c.explain.trials import RankedHead, Recording
from w2c.models.pretrained.record import keep_model
from w2c.runs.errors import UserError
from w2c.runs.progress import track
from w2c.runs.source import docstring_text, format_source, without_docstring
from w2c.runs.store import Run
from w2c.sandbox import ProgramError, Sandbox

_PLOTTED_POINTS = 2000


def write_up(
    study: Study, heads: Sequence[RankedHead] = (), sources: Sources | None = None, test: Recording | None = None
) -> Run:
    """Finish the run. Without `sources` and `test` it has no program, and reports on the model alone."""
    run, plan, sources = study.run, study.plan, sources or Sources()
    trials = list(test.trials) if test else []
    record = ExplainRecord(
        model=keep_model(run, study.source, study.model),
        prompts=PromptFigures(
            name=study.task,
            usable=len(study.encoded.pairs),
            left_out=study.encoded.left_out,
            fit=len({one.pair.ids for one in plan.fitting}),
            choose=len({one.pair.ids for one in plan.choosing}),
            test=len({trial.prompt for trial in trials}),
            trials=len(trials),
            held_out=study.split.held_out,
        ),
        notes=study.encoded.notes,
        behaviour=study.behaviour,
        attribution=list(heads),
        given=sources.given,
        program=None,
        pathways=None,
        baseline=None,
        gain_standard_error=None,
        front=[],
    )
    if sources.program and test:
        try:
            record = _with_programs(record, study, sources.program, sources, test)
        except ProgramError as error:
            raise UserError(f"On a test prompt, the program {error.reason.rstrip('.')}.") from None
    held_out = HeldOutTrials(behaviour=study.checked, test=study.split.test, trials=trials, used=plan.used)
    run.write_text(files.TRIALS, held_out.model_dump_json())
    return record.write(run)


def _with_programs(record: ExplainRecord, study: Study, main: str, sources: Sources, test: Recording) -> ExplainRecord:
    code = {files.PROGRAM: main} | ({files.BASELINE: sources.baseline} if sources.baseline else {})
    code |= {f"{files.FRONT}/{rule_count(source)}.py": source for source in sources.others}
    figures, effects = {}, {}
    with Sandbox(IMPORTS) as box, track("Running the programs on the test prompts", len(code)) as progress:
        programs = {file: CircuitProgram(box, source, study.model) for file, source in code.items()}
        for file, program in programs.items():
            figures[file], effects[file] = program.measure(test, file)
            progress.advance()
        example = programs[files.PROGRAM].example(test.trials[0].prompt)
    if example:
        study.run.write_text(files.EXAMPLE, example.model_dump_json())
    own = effects[files.PROGRAM]
    shown = np.random.default_rng(0).permutation(len(own.prompt))[:_PLOTTED_POINTS]
    study.run.write_arrays(
        files.EFFECTS, {"real": own.real[:, shown].astype("f2"), "predicted": own.predicted[:, shown].astype("f4")}
    )
    measured = {
        "program": figures[files.PROGRAM],
        "baseline": figures.get(files.BASELINE),
        "front": [one for file, one in figures.items() if file.startswith(files.FRONT)],
        "gain_standard_error": gain_error(own, effects[files.BASELINE]) if sources.baseline else None,
        "pathways": measure_pathways(study.model, study.split.test, programs[files.PROGRAM].heads),
    }
    record = record.model_copy(update=measured)
    for file, source in code.items():
        study.run.write_text(file, _documented(source, figures[file], record))
    return record


def _documented(code: str, figures: ProgramFigures, record: ExplainRecord) -> str:
    """`code` under a new docstring. That leaves the rest of its syntax tree, and so its figures, as they are."""
    model, task = docstring_text(record.model.name), docstring_text(record.prompts.name)
    verdict = f"Verdict: {record.verdict}. " * (figures is record.program)
    opening = "The first token must be the tokenizer's BOS. " * record.model.adds_bos
    details = (
        f"{verdict}On {record.prompts.test} held-out prompts, its changes correlate "
        f"{figures.response.correlation:.2f} with the model's when the prompt is varied, and "
        f"{figures.swaps.correlation:.2f} when heads are swapped. {opening}"
        "Attention on the first token is a head at rest."
    )
    title = f"A hypothesis about {model} on {task}." if record.given else f"What {model} does on {task}."
    wrapped = textwrap.fill(details, 88, break_long_words=False, break_on_hyphens=False)
    return format_source(f'"""{title}\n\n{wrapped}\n"""\n\n{without_docstring(code)}')
