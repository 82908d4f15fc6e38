"""The end of an `explain` run: it measures the programs, and writes them with their evidence."""

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np

from w2c.explain import record as files
from w2c.explain.experiment.activation_patching import draw_trials
from w2c.explain.experiment.evidence import RecordedEvidence
from w2c.explain.graph import eap_graph
from w2c.explain.measure import measure
from w2c.explain.metrics import ProgramMetrics, PromptMetrics
from w2c.explain.output.scoring import IMPORTS, CircuitProgram
from w2c.explain.record import ExplainRecord, HeldOutTrials
from w2c.explain.study import Study
from w2c.explain.trials import RankedHead
from w2c.models.pretrained.record import keep_model
from w2c.models.sites import Head
from w2c.runs.directory import RunDirectory
from w2c.runs.errors import UserError
from w2c.runs.journal import Journal
from w2c.runs.seeds import stream
from w2c.runs.source import docstring_text, format_source, without_docstring
from w2c.runs.store import Run
from w2c.sandbox import ProgramError, Sandbox

_PLOTTED_POINTS = 2000


def save_results(
    run: RunDirectory,
    study: Study,
    ranked: Sequence[RankedHead],
    sources: Mapping[str, str],
    patched: Sequence[Head],
    given: bool = False,
) -> Run:
    """Finish the run with these `sources`, by file name. Without any, it reports on the model alone.

    The random groups of the test trials are drawn from the `patched` heads.
    """
    plan, entry = study.plan, keep_model(run, study.source, study.model)
    trials = draw_trials(plan.test, patched, stream(study.seed, "test groups")) if sources else []
    distractors = [distractor.trial() for distractor in plan.distractors["test"] if sources]
    held_out = HeldOutTrials(
        behaviour=study.checked, test=study.split.test, trials=trials, used=plan.used, distractors=distractors
    )
    evidence = RecordedEvidence(study.model, patched, Journal(run))
    try:
        with Sandbox(IMPORTS) as box:
            programs = {file: CircuitProgram(box, source, study.model) for file, source in sources.items()}
            measured, effects = measure(evidence, held_out, programs, study.behaviour)
            example = programs[files.PROGRAM].example(trials[0].prompt) if programs else None
    except ProgramError as error:
        raise UserError(f"On a test prompt, the program {error.reason.rstrip('.')}.") from None
    prompts = PromptMetrics(
        name=study.task.name,
        usable=len(study.encoded.pairs),
        left_out=study.encoded.left_out,
        fit=len({variation.pair.ids for variation in plan.fitting}),
        choose=len({variation.pair.ids for variation in plan.choosing}),
        held_out=study.split.held_out,
        **held_out.counts,
    )
    record = ExplainRecord(
        model=entry,
        prompts=prompts,
        notes=study.encoded.notes,
        attribution=list(ranked),
        given=given,
        neuron_search=study.neuron_search,
        **dict(measured),
    )
    for metrics in record.programs:
        run.write_text(metrics.file, _documented(sources[metrics.file], metrics, record))
    if example:
        run.write_text(files.EXAMPLE, example.model_dump_json())
    if effects:
        shown = np.random.default_rng(0).permutation(len(effects[0].prompt))[:_PLOTTED_POINTS]
        real, predicted = np.array([(effect.real[shown], effect.predicted[shown]) for effect in effects]).swapaxes(0, 1)
        run.write_arrays(files.EFFECTS, {"real": real.astype("f2"), "predicted": predicted.astype("f4")})
        run.write_arrays(files.EVIDENCE, evidence.as_arrays())
        run.write_json(files.GRAPH, eap_graph(record, study.model, trials[0].prompt))
    run.write_text(files.TRIALS, held_out.model_dump_json())
    return record.write(run)


def _documented(code: str, metrics: ProgramMetrics, record: ExplainRecord) -> str:
    """Return `code` under a new docstring. The rest of its syntax tree, and so its metrics, stay as they are."""
    model, task = docstring_text(record.model.name), docstring_text(record.prompts.name)
    verdict = f"Verdict: {record.conclusion().verdict}. " if metrics.file == files.PROGRAM else ""
    opening = "The first token must be the tokenizer's BOS. " if record.model.adds_bos else ""
    details = (
        f"{verdict}On {record.prompts.test} held-out prompts, its changes correlate "
        f"{metrics.response.correlation:.2f} with the model's when the prompt is varied, and "
        f"{metrics.swaps.correlation:.2f} when heads are patched. {opening}"
        "The first token is an attention sink: a head that attends there fetches nothing."
    )
    if metrics.file == files.PROGRAM and record.mechanism_tests and (edges := record.mechanism_tests.unconfirmed):
        details += docstring_text(f" Path patching does not confirm that {', or that '.join(edges)}.")
    title = f"A hypothesis about {model} on {task}." if record.given else f"What {model} does on {task}."
    wrapped = textwrap.fill(details, 88, break_long_words=False, break_on_hyphens=False)
    return format_source(f'"""{title}\n\n{wrapped}\n"""\n\n{without_docstring(code)}')
