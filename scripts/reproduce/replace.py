"""The tables of `replace-eval`: the curve with its baselines, other orders and models, and the question sets."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from scripts.reproduce import ioi_heads, tuned_heads
from scripts.reproduce.heads import MODELS, stories_job, text_arguments, unavailable
from scripts.reproduce.jobs import TIMED, Job, Results, Setup
from w2c.heads.replace.page import curve_figure, curve_table, percent, question_table
from w2c.heads.replace.record import ReplaceRecord
from w2c.report.plots import to_png
from w2c.report.table import Cell, Table
from w2c.tasks.questions import QUESTION_SETS

MAIN = tuned_heads.UNTUNED
TIMING = "replace/gpt2/timing"
QUESTIONS = "replace/gpt2/questions"
HARNESS = "replace/gpt2/lm_eval"

_BY_IOU = ("fractions=[0.25,0.5]", "order=iou", "baselines=[]")
_QUICK = ("baselines=[text_blind]", "documents.test=32", "documents.calibration=32", "documents.damage_tokens=64")


def jobs(setup: Setup) -> list[Job]:
    def replace(name: str, model: str, *arguments: str, not_run: str | None = None) -> Job:
        made = stories_job(model)
        arguments = ("replace-eval", f"programs={setup.directory(made)}", *text_arguments(setup), *arguments)
        return Job(name, TIMED, arguments, needs=[made], not_run=not_run)

    gpt2 = stories_job("gpt2")
    timing = Job(TIMING, "scripts.time_swap", [f"--programs={setup.directory(gpt2)}"], needs=[gpt2])
    if not setup.full:
        return [replace(MAIN, "gpt2", *_QUICK), timing]
    local = setup.data / "qa" if setup.data and (setup.data / "qa").is_dir() else None
    questions = [f"questions=[{','.join(QUESTION_SETS)}]", f"questions_dir={local}", "fractions=[]"]
    no_questions = "it needs local question sets" if local is None else None
    obstacle = no_questions or (None if find_spec("lm_eval") else "it needs lm-eval")
    return [
        replace(MAIN, "gpt2"),
        replace(QUESTIONS, "gpt2", *questions, not_run=no_questions),
        *tuned_heads.jobs(setup),
        *(replace(f"replace/{name}/stories", name, *_BY_IOU) for name in MODELS if name != "gpt2"),
        *ioi_heads.jobs(setup),
        timing,
        Job(HARNESS, "scripts.compare_lm_eval", [f"--questions={local}"], not_run=obstacle or unavailable("gpt2")),
    ]


def tables(setup: Setup, results: Results) -> dict[str, Table | bytes]:
    outputs: dict[str, Table | bytes] = {}
    if run := results.run(MAIN):
        outputs |= {"replace-curve": curve_table(run), "replace-plot": to_png(curve_figure(run))}
    if run := results.run(QUESTIONS):
        outputs["replace-questions"] = question_table(run)
    if timing := results.result(TIMING):
        outputs["replace-timing"] = _timing(timing)
    if harness := results.result(HARNESS):
        outputs["replace-lm-eval"] = _harness(harness)
    if setup.full:
        outputs |= {"replace-models": _models(results), "replace-prompts": ioi_heads.table(results)}
        outputs["replace-tuned"] = tuned_heads.table(results)
    return outputs


def _models(results: Results) -> Table:
    labels = {f"replace/{name}/stories": label for name, label in MODELS.items() if name != "gpt2"}
    rows: list[list[Cell]] = []
    notes = ["The paper orders by IoU, and reports 16% at 25% of the heads, averaged over its models."]
    notes.append("An encoder's perplexity is over masked tokens.")
    for job, label in labels.items():
        if (run := results.run(job)) is None:
            notes.append(f"{job.removeprefix('replace/')}: {results.why_missing(job)}.")
            continue
        metrics, points = run.metrics, {point.fraction: point for point in ReplaceRecord.of(run).curve}
        row: list[Cell] = [label, metrics["ordered_by"], metrics["text"]["max_tokens"], metrics["documents"]["test"]]
        row += [round(points[0].perplexity, 2), *(percent(points[fraction]) for fraction in (0.25, 0.5))]
        correlation = metrics["rank_correlation"]["head_by_head_kl"]
        rows.append([*row, round(points[0.5].kl, 3), correlation and round(correlation, 2)])
    columns = ["model", "order", "tokens", "test documents", "perplexity", "added at 25%", "added at 50%", "KL at 50%"]
    return Table(
        "Added perplexity across models and orders", [*columns, "IoU against KL, by head"], rows, [" ".join(notes)]
    )


def _timing(result: Mapping[str, Any]) -> Table:
    rows = [
        [row["shape"], row["heads"], *(round(row[key], 2) for key in ("plain", "same_kernels", "swapped"))]
        + [round(row["swapped"] / row[key], 2) for key in ("plain", "same_kernels")]
        for row in result["rows"]
    ]
    columns = ["batch × tokens", "heads swapped", "plain eager (s)", "eager, same kernels (s)", "swapped (s)"]
    note = "GPT-2, one thread, CPU seconds of both processes, the median of three passes on different tokens."
    return Table("Time of a forward pass", [*columns, "÷ plain", "÷ same kernels"], rows, [note])


def _harness(result: Mapping[str, Any]) -> Table:
    keys = ("set", "n", "acc", "harness_acc", "acc_norm", "harness_acc_norm", "largest_difference")
    columns = ["set", "questions", "acc", "lm-eval", "acc_norm", "lm-eval", "largest difference in log-likelihood"]
    note = (
        f"GPT-2 with no head replaced, against lm-eval {result['version']} with its own task files, on the same rows."
    )
    return Table(
        "Question scores against lm-eval", columns, [[row[key] for key in keys] for row in result["rows"]], [note]
    )
