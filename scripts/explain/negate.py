"""Negates what the neurons of an `explain` run's program write, and compiles that edit into the model.

Run it as `python -m scripts.explain.negate RUN --other TEXT --out FOLDER`.
"""

import argparse
import json
import math
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import w2c
from w2c.runs.writing import write_atomic
from w2c.tasks.text import TextFile, TextTask

_PARAGRAPH = 300  # Shorter lines, such as headings, are left out.
_DOCUMENTS = 64  # The cost on the other text is measured on this many.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--other", type=Path, required=True, help="a text on which to measure the edit's cost as well")
    options = parser.parse_args()
    source = (options.run / "program.py").read_text(encoding="utf-8")
    write_atomic(edit := options.out / "negated.py", source.replace("+ neurons", "- neurons"))
    other = TextFile(path=options.other, min_characters=_PARAGRAPH)
    run = w2c.compile_program(edit, base=options.run, run_dir=options.out / "run", overwrite=True)
    before, after = (
        _loss(path, other) for path in (w2c.load_run(options.run).config["model"]["path"], run.path / "model")
    )
    write_atomic(options.out / "result.json", json.dumps(run.metrics | {"added_elsewhere": math.expm1(after - before)}))


def _loss(model_path: str | Path, text: TextTask) -> float:
    """Return the mean loss per token of a model on some documents, by stock transformers alone."""
    model, tokenizer = AutoModelForCausalLM.from_pretrained(model_path), AutoTokenizer.from_pretrained(model_path)
    documents = [torch.tensor([tokenizer.encode(one)[: text.max_tokens]]) for one in text.sample(_DOCUMENTS, 0)]
    with torch.no_grad():
        total = sum(float(model(ids, labels=ids).loss) * (ids.shape[1] - 1) for ids in documents)
    return total / sum(ids.shape[1] - 1 for ids in documents)


if __name__ == "__main__":
    main()
