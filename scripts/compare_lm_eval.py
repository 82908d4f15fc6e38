"""Score the same question rows with w2c and with lm-evaluation-harness, on GPT-2 with no head replaced."""

import argparse
import json
from importlib import metadata
from pathlib import Path
from typing import Any
from unittest.mock import patch

import datasets
import lm_eval
import numpy as np
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

from w2c.heads.programs import HeadPrograms
from w2c.heads.replace.questions import accuracy, encode_choices, log_likelihoods, rows_of
from w2c.models.pretrained.loading import load_model
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.source import Pretrained
from w2c.runs.writing import write_atomic
from w2c.tasks.files import read_records
from w2c.tasks.questions import QUESTION_SETS, read_questions

MODEL = "openai-community/gpt2"
QUESTIONS = 20
# The harness reads HellaSwag's original fields only.
FILES = {"hellaswag": "hellaswag_original_fields.jsonl"}
HARNESS_NAMES = {"social_i_qa": "social_iqa"}


def harness_scores(name: str, rows: list[dict[str, Any]], model: Any, tasks: Any) -> tuple[dict[str, Any], list[float]]:
    """Return the scores and log-likelihoods of the harness's own task, with only its download replaced by `rows`."""
    task = HARNESS_NAMES.get(name, name)
    splits = datasets.DatasetDict(dict.fromkeys(("train", "validation", "test"), datasets.Dataset.from_list(rows)))
    with patch("datasets.load_dataset", return_value=splits):
        report = lm_eval.simple_evaluate(model=model, tasks=[task], task_manager=tasks, bootstrap_iters=1)
    samples = sorted(report["samples"][task], key=lambda sample: sample["doc_id"])
    return report["results"][task], [float(choice[0]) for sample in samples for choice in sample["filtered_resps"]]


def compare(name: str, folder: Path, out: Path, ours: LanguageModel, theirs: Any, tasks: Any) -> dict[str, Any]:
    rows = [row for _, row in read_records(folder / FILES.get(name, f"{name}.jsonl"))[:QUESTIONS]]
    write_atomic(out / f"{name}.jsonl", "\n".join(map(json.dumps, rows)))
    questions = read_questions(name, out, QUESTIONS)
    with HeadPrograms[Any]({}, causal=True) as none:
        packed = rows_of([encode_choices(ours, question) for question in questions])
        likelihoods = [value for row in packed for value in log_likelihoods(ours, none, row, [[]])[0]]
    scores, expected = harness_scores(name, rows, theirs, tasks)
    return {
        "set": name,
        **accuracy(questions, likelihoods),
        **{f"harness_{key}": scores.get(f"{key},none") for key in ("acc", "acc_norm", "acc_stderr")},
        "largest_difference": float(f"{np.abs(np.subtract(likelihoods, expected)).max():.1g}"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    ours, theirs = load_model(Pretrained(path=MODEL), "cpu"), HFLM(MODEL, device="cpu", dtype="float32", batch_size=4)
    tasks = TaskManager()
    rows = [compare(name, options.questions, options.out, ours, theirs, tasks) for name in QUESTION_SETS]
    write_atomic(options.out / "result.json", json.dumps({"version": metadata.version("lm_eval"), "rows": rows}))


if __name__ == "__main__":
    main()
