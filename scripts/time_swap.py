"""Time a forward pass with every head replaced, programs included, against plain eager attention."""

import argparse
import json
import resource
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

from w2c.heads.programs import HeadPrograms
from w2c.heads.replace.library import Library, open_library
from w2c.heads.replace.swapped import swapped
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.source import Pretrained
from w2c.runs.writing import write_atomic
from w2c.tasks.text import BundledText

SHAPES = ((1, 64), (8, 64), (1, 256))
PASSES = 3


def median_seconds(network: Any, batches: torch.Tensor) -> float:
    seconds = []
    for ids in batches:
        start = time.process_time()
        network(ids, use_cache=False)
        seconds.append(time.process_time() - start)
    return statistics.median(seconds[1:])


def worker_seconds(library: Library, model: LanguageModel, work: Callable[[], object]) -> float:
    """Return the CPU time of a sandbox during `work`. It can be read only once the process has ended."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with HeadPrograms(library.sources, causal=model.causal, bubblewrap=False) as programs, swapped(model, programs):
        work()
    return float(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)


def measure(library: Library, model: LanguageModel, plain: Any, batches: torch.Tensor) -> dict[str, Any]:
    own: list[float] = []
    start_up = worker_seconds(library, model, lambda: None)
    programs = worker_seconds(library, model, lambda: own.append(median_seconds(model.network, batches))) - start_up
    return {
        "shape": f"{batches.shape[1]} × {batches.shape[2]}",
        "heads": len(library.sources),
        "plain": median_seconds(plain, batches),
        "same_kernels": median_seconds(model.network, batches),
        "swapped": own[0] + programs / len(batches),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    library = open_library(options.programs, None)
    model = library.load_model(Pretrained(), "cpu")
    path = str(library.source(Pretrained()).path)
    plain = transformers.AutoModelForCausalLM.from_pretrained(path, attn_implementation="eager").requires_grad_(False)
    ids = torch.tensor(model.tokenizer.encode(" ".join(BundledText().sample(100, 0))))
    rows = [measure(library, model, plain, ids[: (PASSES + 1) * b * n].view(-1, b, n)) for b, n in SHAPES]
    write_atomic(options.out / "result.json", json.dumps({"rows": rows}, indent=2))


if __name__ == "__main__":
    main()
