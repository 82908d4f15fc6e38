"""`replace-eval`: programs -> damage head by head -> an order -> the replacement curve -> question scores."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, get_args

from pydantic import Field

from w2c.lm.journal import Journal
from w2c.lm.names import parse_heads
from w2c.lm.programs import DEFAULT_SECONDS, HeadPrograms
from w2c.lm.record import DOCUMENTS, SCORES, keep_model, write_programs
from w2c.lm.source import Pretrained
from w2c.lm.tokens import ids_fingerprint
from w2c.replace.documents import DocumentCounts, check_enough
from w2c.replace.library import open_library
from w2c.runs.catalog import resolve
from w2c.runs.devices import DeviceName
from w2c.runs.directory import open_run
from w2c.runs.errors import UserError
from w2c.runs.settings import Seed, checked
from w2c.runs.store import Run
from w2c.tasks.questions import read_questions
from w2c.tasks.text import TextTask

if TYPE_CHECKING:
    from w2c.lm.model import LanguageModel

Fraction = Annotated[float, Field(ge=0, le=1)]
Baseline = Literal["text_blind", "uniform", "first_token", "removed"]

SWEEP = (0.1, 0.25, 0.5, 0.75, 1.0)
QUESTION_SWEEP = (0.25, 0.4)
_OBJECTIVE_FRACTION = 0.25


@checked
def replace_eval(
    *,
    programs: Path,
    model: Pretrained | str = "from_programs",
    task: TextTask | str = "bundled_text",
    heads: list[str] | str | None = None,
    order: Literal["damage", "iou", "random"] = "damage",
    fractions: list[Fraction] | None = None,
    baselines: tuple[Baseline, ...] = get_args(Baseline),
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
    run_dir: Path | None = None,
) -> Run:
    """Swap programs in for attention heads, and measure what the model loses on text and on question sets."""
    named: Pretrained = resolve("model", model, Pretrained)
    corpus: TextTask = resolve("task", task, TextTask)
    library, counts = open_library(programs, parse_heads(heads)), documents or DocumentCounts()
    source = library.source(named)
    if overwrite and run_dir is not None and programs.expanduser().resolve().is_relative_to(run_dir.resolve()):
        raise UserError(f"{run_dir} holds the programs themselves. Choose another run directory.")
    names = [questions] if isinstance(questions, str) else questions or []
    if questions_dir is not None and not names:
        raise UserError("questions_dir is set, but no question set is asked for. Add, say, questions=[piqa,copa].")
    asked = {name: read_questions(name, questions_dir, question_count) for name in names}
    texts = counts.draw(corpus, seed, library.used)
    config = {"programs": programs, "model": named, "task": corpus, "heads": heads, "order": order}
    config |= {"fractions": fractions, "baselines": baselines, "documents": counts, "questions": questions}
    config |= {"questions_dir": questions_dir, "question_count": question_count}
    config |= {"question_fractions": question_fractions, "program_seconds": program_seconds}
    config |= {"seed": seed, "device": device}
    with open_run("replace-eval", config, run_dir=run_dir, checkpoint=checkpoint, overwrite=overwrite) as run:
        # These import torch, which takes seconds: bad input has been refused by now.
        from w2c.replace.evaluation import Plan, evaluate
        from w2c.replace.figures import headline, judge
        from w2c.replace.losses import make_example

        network = library.load_model(named, device)
        network.check_heads(list(library.sources), corpus.max_tokens)
        _check_outputs(network, asks_questions=bool(asked))
        parts = _ids(network, corpus, texts, set(library.used_tokens))
        test, calibration = ([make_example(network, ids, seed) for ids in part] for part in parts)
        plan = Plan(
            order=order,
            fractions=((1.0,) if heads else SWEEP) if fractions is None else fractions,
            baselines=list(dict.fromkeys(baselines)),
            documents=counts,
            questions=asked,
            question_fractions=((1.0,) if heads else QUESTION_SWEEP)
            if question_fractions is None
            else question_fractions,
            seed=seed,
        )
        journal = Journal(run)
        journal.bind(network.fingerprint, library.sources, test, calibration, asked)
        with HeadPrograms(library.sources, causal=network.causal, seconds=program_seconds) as running:
            result = evaluate(network, running, calibration, test, plan, journal)
        write_programs(run, {head: library.sources[head] for head in running.accepted})
        run.write_arrays(SCORES, result.arrays)
        scored = [example.ids for example in calibration]
        used = {"used": library.used, "used_tokens": library.used_tokens}
        run.write_json(DOCUMENTS, {"scored": scored, "test": list(map(asdict, test)), **used})
        curve = result.figures["curve"]
        verdict, explanation = judge(curve, running.rejected)
        nearest = min(curve[1:], key=lambda point: abs(point["fraction"] - _OBJECTIVE_FRACTION), default=None)
        finished = run.finish(
            verdict=verdict,
            explanation=explanation,
            objective=float("nan") if nearest is None else nearest["added_perplexity"],
            headline=headline(curve, result.figures["questions"]),
            figures={
                "model": keep_model(run, source, network).model_dump(),
                "text": {"name": corpus.name, "max_tokens": corpus.max_tokens},
                **result.figures,
            },
        )
        journal.discard()
        return finished


def _check_outputs(model: "LanguageModel", *, asks_questions: bool) -> None:
    if not model.predicts_tokens:
        raise UserError(f"{model.name} was saved without the layers that predict tokens, so it has no loss to measure.")
    if asks_questions and not model.causal:
        raise UserError(f"The question sets are scored by next-token likelihood, and {model.name} is an encoder.")


def _ids(
    model: "LanguageModel", corpus: TextTask, texts: tuple[list[str], list[str]], used: set[str]
) -> tuple[list[tuple[int, ...]], list[tuple[int, ...]]]:
    """Test and calibration documents as ids. Those that the model reads as the same tokens count as one document."""
    fewest = model.tokenizer.fewest
    encoded = [[tuple(model.tokenizer.encode(text, corpus.max_tokens)) for text in part] for part in texts]
    test = [ids for ids in dict.fromkeys(encoded[0]) if len(ids) >= fewest and ids_fingerprint(ids) not in used]
    calibration = [ids for ids in dict.fromkeys(encoded[1]) if len(ids) >= fewest and ids not in test]
    check_enough(len(test), len(calibration), corpus)
    return test, calibration
