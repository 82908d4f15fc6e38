"""The tables of `synth-heads`: IoU on GPT-2 beside the paper's, a comparison of models, and the language-model loop."""

from functools import cache
from pathlib import Path
from statistics import mean

import huggingface_hub

from scripts.reproduce.jobs import TIMED, Job, Results, Setup
from w2c.heads.synth.page import maps_figure
from w2c.heads.synth.record import HeadsRecord
from w2c.report.plots import to_png
from w2c.report.table import Cell, Table
from w2c.runs.catalog import entry

MODELS = {
    "pythia_70m": "Pythia-70m",
    "gpt2": "GPT-2",
    "roberta_base": "RoBERTa-base",
    "tinyllama": "TinyLlama-1.1B",
    "llama_3b": "Llama-3.2-3B",
}
PAPER_IOU = {"gpt2": 0.69, "tinyllama": 0.74, "llama_3b": 0.79}
SENTENCES = "heads/gpt2/sentences"
LLM_LOOP = "heads/gpt2/llm"
LLM_HEADS = tuple(f"L{layer}H{5 * layer % 12}" for layer in range(12))  # One of each layer, by a rule fixed beforehand.


def stories_job(model: str) -> str:
    return f"heads/{model}/stories"


def text_arguments(setup: Setup, file: str = "tinystories.txt") -> list[str]:
    """The local copy of a text, or else the bundled one."""
    path = None if setup.data is None else setup.data / "text" / file
    return ["task=text", f"task.path={path}"] if path and path.is_file() else ["task=bundled_text"]


@cache
def unavailable(model: str) -> str | None:
    path = entry("model", model)["path"]
    if isinstance(huggingface_hub.try_to_load_from_cache(path, "config.json"), str):
        return None
    try:
        huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(path, "config.json"), timeout=10)
    except Exception:  # The Hub client and its HTTP library share no base class.
        return "the model could not be downloaded"
    return None


def jobs(setup: Setup) -> list[Job]:
    def synth(name: str, model: str, *arguments: str) -> Job:
        return Job(name, TIMED, ["synth-heads", f"model={model}", *arguments], not_run=unavailable(model))

    stories, others = text_arguments(setup), [model for model in MODELS if model != "gpt2" and setup.full]
    found = [synth(stories_job("gpt2"), "gpt2", *stories)]
    found += [synth(stories_job(model), model, *stories) for model in others]
    if "task=text" in (sentences := text_arguments(setup, "sentences.txt")):
        found.append(synth(SENTENCES, "gpt2", *sentences))
    if setup.full and "task=text" in sentences:  # The stored replies are to prompts about these sentences.
        loop = ["backend=llm", "backend.provider=folder", f"backend.folder={Path(__file__).with_name('replies')}"]
        loop += ["backend.candidates=1", f"heads=[{','.join(LLM_HEADS)}]"]
        found.append(synth(LLM_LOOP, "gpt2", *sentences, *loop))
    return found


def tables(setup: Setup, results: Results) -> dict[str, Table | bytes]:
    outputs: dict[str, Table | bytes] = {"heads-iou": _iou(results)}
    if run := results.run(stories_job("gpt2")):
        outputs["heads-map"] = to_png(maps_figure(run))
    if setup.full:
        outputs |= {"heads-models": _models(results), "heads-llm": _llm(results)}
    return outputs


def _iou(results: Results) -> Table:
    rows: list[list[Cell]] = []
    for job, part, paper in (
        (SENTENCES, "test", 0.69),
        *((stories_job("gpt2"), p, None) for p in ("test", "long_test")),
    ):
        if (run := results.run(job)) and (test := run.metrics[part]):
            keys = ("iou", "text_blind", "iou_without_first", "text_blind_without_first", "uniform")
            rules = f"{run.metrics['median_rules']:g} / {run.metrics['max_rules']}"
            text = [run.metrics["text"]["name"], test["documents"], round(test["mean_tokens"])]
            rows.append([*text, paper, *(round(test[key], 3) for key in keys), rules])
    columns = ["text", "test documents", "mean tokens", "paper", "programs", "text-blind"]
    columns += ["programs, without first column", "text-blind, without first column", "uniform", "rules, median / most"]
    note = (
        "All 144 heads of GPT-2, no BOS, default settings, seed 0. The paper's programs come from a language model "
        "and TinyStories, and average 70 lines; ours are fitted on other documents of the text that they are tested on."
    )
    return Table("Mean IoU of head programs on GPT-2", columns, rows, [note])


def _models(results: Results) -> Table:
    rows: list[list[Cell]] = []
    missing, texts = [], set()
    for model, label in MODELS.items():
        if (run := results.run(stories_job(model))) is None:
            paper = f" (paper: {PAPER_IOU[model]})" if model in PAPER_IOU else ""
            missing.append(f"{label}{paper}: {results.why_missing(stories_job(model))}.")
            continue
        metrics, about = run.metrics, run.metrics["model"]
        texts.add(metrics["text"]["name"])
        keys = ("iou", "text_blind", "iou_without_first", "text_blind_without_first")
        row: list[Cell] = [label, "decoder" if about["causal"] else "encoder", round(about["parameters"] / 1e6)]
        row += [len(metrics["heads"]), *(round(metrics["test"][key], 3) for key in keys), metrics["median_rules"]]
        rows.append([*row, metrics["peak_memory_mb"]])
    columns = ["model", "kind", "parameters (M)", "heads", "IoU", "text-blind", "IoU without first column"]
    columns += ["text-blind without first column", "median rules", "peak MB"]
    note = f"On {', '.join(sorted(texts))} at 64 tokens, with the default settings."
    return Table("Head programs across models", columns, rows, [" ".join([note, *missing])])


def _llm(results: Results) -> Table:
    runs, title = [results.run(job) for job in (LLM_LOOP, SENTENCES)], "The language-model loop on GPT-2"
    columns = ["head", "valid replies", "distance, first", "refined", "IoU", "IoU of the search", "text-blind"]
    if None in runs:
        return Table(title, columns, [], [f"{results.why_missing(LLM_LOOP).capitalize()}."])
    loop, search = (HeadsRecord.of(run) for run in runs if run)
    rows: list[list[Cell]] = []
    for head in LLM_HEADS:
        distances = [attempt["distance"] for attempt in loop.backend["attempts"] if attempt["head"] == head]
        valid = f"{sum(distance is not None for distance in distances)} of {len(distances)}"
        scores = [*distances, loop.heads[head].iou, search.heads[head].iou, search.heads[head].text_blind]
        rows.append([head, valid, *(score and round(score, 3) for score in scores)])
    means = (loop.test.iou, mean(search.heads[head].iou for head in LLM_HEADS), loop.test.text_blind)
    rows.append(["mean", None, None, None, *(round(value, 3) for value in means)])
    note = f"IoU on {loop.test.documents} test documents of {loop.text.name}; Jensen-Shannon distance on fitting ones."
    return Table(title, columns, rows, [note])
