"""The tables of `synth-heads`: IoU on GPT-2 beside the paper's, a comparison of models, and the language-model loop."""

from functools import cache

import huggingface_hub

from scripts.reproduce.jobs import Job, Results, Setup
from w2c.report.heads import maps_figure
from w2c.report.plots import to_png
from w2c.report.table import Cell, Table
from w2c.runs.catalog import entry

MODELS = {
    "distilgpt2": "DistilGPT-2",
    "bert_base": "BERT-base",
    "gpt2": "GPT-2",
    "smollm2_135m": "SmolLM2-135M",
    "tinyllama": "TinyLlama-1.1B",
    "llama_3b": "Llama-3.2-3B",
}
PAPER_IOU = {"gpt2": 0.69, "tinyllama": 0.74, "llama_3b": 0.79}
SENTENCES = "heads/gpt2/sentences"
LLM_LOOP = "heads/gpt2/llm"
LLM_HEADS = ("L0H1", "L4H11", "L5H5")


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
        return Job(name, "synth-heads", [f"model={model}", *arguments], not_run=unavailable(model))

    found = [synth(stories_job(model), model, *text_arguments(setup)) for model in (MODELS if setup.full else ["gpt2"])]
    if "task=text" in (sentences := text_arguments(setup, "sentences.txt")):
        found.append(synth(SENTENCES, "gpt2", *sentences))
    if setup.full:
        loop = ["backend=llm", "backend.provider=local", f"backend.model={entry('model', 'smollm2_135m')['path']}"]
        loop += ["backend.prompt_tokens=1000", "backend.max_tokens=300", "backend.temperature=0.3"]
        loop += [f"backend.cache_dir={setup.directory(LLM_LOOP) / 'replies'}", f"heads=[{','.join(LLM_HEADS)}]"]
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
        rows.append([*row, round(metrics["cpu_seconds"]), metrics["peak_memory_mb"]])
    columns = ["model", "kind", "parameters (M)", "heads", "IoU", "text-blind", "IoU without first column"]
    columns += ["text-blind without first column", "median rules", "CPU seconds", "peak MB"]
    note = f"On {', '.join(sorted(texts))} at 64 tokens, default settings, seed 0, one thread."
    return Table("Head programs across models", columns, rows, [" ".join([note, *missing])])


def _llm(results: Results) -> Table:
    loop, search = results.run(LLM_LOOP), results.run(SENTENCES) or results.run(stories_job("gpt2"))
    title, columns = "The language-model loop on GPT-2", ["head", "replies", "valid", "IoU", "IoU of the search"]
    if loop is None:
        return Table(title, columns, [], [f"{results.why_missing(LLM_LOOP).capitalize()}."])
    rows: list[list[Cell]] = []
    backend = loop.metrics["backend"]
    for head in LLM_HEADS:
        attempts = [attempt for attempt in backend["attempts"] if attempt["head"] == head]
        scores = [run and run.metrics["heads"].get(head, {}).get("iou") for run in (loop, search)]
        valid = sum(attempt["problem"] is None for attempt in attempts)
        rows.append([head, len(attempts), valid, *(round(score, 3) if score else None for score in scores)])
    text, seconds = loop.metrics["text"]["name"], loop.metrics["cpu_seconds"]
    note = f"Written by {backend['model']}, on {text}, in {seconds:.0f} CPU seconds."
    return Table(title, columns, rows, [note])
