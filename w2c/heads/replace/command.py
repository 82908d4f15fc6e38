"""`replace-eval` replaces more and more heads with their programs, and measures what the model loses.

The stages, in order:

1. `open_library` reads the programs, and `draw_examples` draws the calibration and the test documents.
2. `measure` orders the heads on the calibration documents (`orders.py`).
3. It then replaces growing shares of them on the test documents (`curve.py`) and the questions (`questions.py`).
4. `replacement_metrics` averages the results, and `verdict.py` judges them.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from w2c.fit.rules.printing import is_surely_causal
from w2c.heads.programs import DEFAULT_SECONDS, HeadPrograms
from w2c.heads.record import DOCUMENTS, SCORES, write_programs
from w2c.heads.replace.documents import DocumentCounts
from w2c.heads.replace.library import open_library
from w2c.heads.replace.metrics import BASELINES, Baseline
from w2c.heads.replace.record import FILES, ReplaceRecord
from w2c.models.pretrained.record import keep_model
from w2c.models.pretrained.source import ModelArgument, model_source
from w2c.models.sites import parse_heads
from w2c.runs.catalog import resolve
from w2c.runs.devices import DeviceName
from w2c.runs.directory import default_or_stored, open_run
from w2c.runs.errors import UserError
from w2c.runs.journal import Journal
from w2c.runs.migrate.prompts import with_stored_reading
from w2c.runs.migrate.synth_heads import keep_spelling
from w2c.runs.settings import Seed, checked
from w2c.runs.store import Run
from w2c.sandbox import stored_code
from w2c.tasks.prompts.base import PromptTask
from w2c.tasks.questions import read_questions
from w2c.tasks.text import TextTask

if TYPE_CHECKING:
    from w2c.models.pretrained.model import LanguageModel

Fraction = Annotated[float, Field(ge=0, le=1)]

# The default shares of the heads to replace, for the curve and for the question sets.
SWEEP = (0.1, 0.25, 0.5, 0.75, 1.0)
QUESTION_SWEEP = (0.25, 0.4, 0.6)


@checked
def replace_eval(
    *,
    programs: Path | Run,
    model: ModelArgument = "from_programs",
    task: TextTask | PromptTask | str = "bundled_text",
    heads: list[str] | str | None = None,
    order: Literal["damage", "iou", "random"] = "damage",
    fractions: list[Fraction] | None = None,
    baselines: tuple[Baseline, ...] = BASELINES,
    documents: DocumentCounts | None = None,
    questions: list[str] | str | None = None,
    questions_dir: Path | None = None,
    question_count: Annotated[int, Field(ge=1, le=100_000)] = 200,
    question_fractions: list[Fraction] | None = None,
    program_seconds: Annotated[float, Field(gt=0, le=3600)] = DEFAULT_SECONDS,
    seed: Seed = 0,
    device: DeviceName = "auto",
    checkpoint: Path | None = None,
    overwrite: bool = False,
    trust: bool = False,
    run_dir: Path | None = None,
) -> Run:
    """Replace attention heads with programs, and measure what the model loses on text, prompts or question sets.

    Args:
        programs: A run of `synth_heads`, or a folder of files such as L4H11.py.
        model: As for `synth_heads`. By default, the run's.
        task: The text or the prompts: a name, or from `w2c.configure`.
        heads: Names such as "L4H11". By default, all that have a program.
        order: Which heads are replaced first: those that do least damage, that have the best IoU, or any.
        fractions: The shares of those heads at which the loss is measured.
        baselines: What else replaces heads, for comparison: the same heads, and those that it harms least.
        documents: How many documents to test on and to calibrate on.
        questions: Names of multiple-choice sets to score too.
        questions_dir: A folder with NAME.jsonl for each of them. By default, they come from the Hub.
        question_count: How many questions of each set to ask.
        question_fractions: The shares of the heads at which they are asked.
        program_seconds: The time limit for one call of a program.
        seed: Draws the documents, an encoder's masks and the random order.
        device: Where the model runs.
        checkpoint: An unfinished run to go on with.
        overwrite: Whether a run in `run_dir` may be replaced.
        trust: Whether a stored run's code may run without isolation, even if it is no plain program.
        run_dir: Where to write. By default, a new folder under `outputs/`.
    """
    programs, named = Path(programs), model_source(model)
    corpus: TextTask | PromptTask = with_stored_reading(resolve("task", task, TextTask | PromptTask), checkpoint)
    library = open_library(programs, parse_heads(heads))
    counts = documents or default_or_stored(DocumentCounts, "documents", checkpoint, "replace-eval")
    source = library.source(named)
    names = [questions] if isinstance(questions, str) else questions or []
    if questions_dir is not None and not names:
        raise UserError("questions_dir is set, but no question set is asked for. Add, say, questions=[piqa,copa].")
    asked = {name: read_questions(name, questions_dir, question_count) for name in names}
    if isinstance(corpus, TextTask):
        counts.draw(corpus, seed, library.made_from.used)  # Too small a text is refused before the model is loaded.
    config = {"programs": programs, "model": named, "task": corpus, "heads": heads, "order": order}
    config |= {"fractions": fractions, "baselines": baselines, "documents": counts, "questions": questions}
    config |= {"questions_dir": questions_dir, "question_count": question_count}
    config |= {"question_fractions": question_fractions, "program_seconds": program_seconds}
    config |= {"seed": seed, "device": device}
    with (
        stored_code(library.stored_in, trust),
        open_run("replace-eval", config, FILES, run_dir=run_dir, checkpoint=checkpoint, overwrite=overwrite) as run,
    ):
        # These import torch, which takes seconds: bad input has been refused by now.
        from w2c.heads.replace.examples import draw_examples
        from w2c.heads.replace.measure import ReplacementPlan, measure, replacement_metrics
        from w2c.heads.replace.replacement_setup import ReplacementSetup
        from w2c.models.pretrained.loading import start_with_bos

        network, journal = library.load_model(named, device), Journal(run)
        _check_outputs(network, asks_questions=bool(asked))
        source = source if isinstance(corpus, TextTask) else start_with_bos(network, source)
        shares, compared = _shares(fractions, SWEEP, heads_named=bool(heads)), list(dict.fromkeys(baselines))
        examples = draw_examples(network, corpus, counts, library, seed)
        test, calibration = examples.test, examples.calibration
        keep_spelling(network.tokenizer, journal)
        journal.bind(network.fingerprint, library.sources, test, calibration, asked)

        # Order the heads on the calibration documents, and replace growing shares of them on the test documents.
        asked_at = _shares(question_fractions, QUESTION_SWEEP, heads_named=bool(heads))
        shared = counts.baselines or len(test)
        plan = ReplacementPlan(order, shares, compared, shared, counts.damage_tokens, asked, asked_at, seed)
        with HeadPrograms(
            library.sources,
            causal=network.causal,
            seconds=program_seconds,
            cores=network.cores,
            surely_causal=is_surely_causal,
        ) as running:
            setup = ReplacementSetup(network, running, list(library.sources), calibration, test, journal)
            measured = setup.retrying(partial(measure, plan=plan))

        write_programs(run, {head: library.sources[head] for head in running.accepted})
        run.write_arrays(SCORES, measured.arrays())
        run.write_text(DOCUMENTS, examples.as_stored(library, asked).model_dump_json())
        return ReplaceRecord(
            **dict(replacement_metrics(measured, asked)),
            model=keep_model(run, source, network),
            text=examples.text,
            notes=examples.notes,
            ordered_by=order,
            rejected={str(head): reason for head, reason in running.rejected.items()},
        ).write(run)


def _shares(given: list[float] | None, sweep: Sequence[float], *, heads_named: bool) -> Sequence[float]:
    """Return the shares of the heads to replace. By default, heads that the user has named are replaced all at once."""
    if given is not None:
        return given
    return (1.0,) if heads_named else sweep


def _check_outputs(model: "LanguageModel", *, asks_questions: bool) -> None:
    if not model.predicts_tokens:
        raise UserError(f"{model.name} was saved without the layers that predict tokens, so it has no loss to measure.")
    if asks_questions and not model.causal:
        raise UserError(f"The question sets are scored by next-token likelihood, and {model.name} is an encoder.")
