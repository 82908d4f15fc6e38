"""Compares the heads of a finished `explain` run with as many that EAP-IG chooses from the same prompts.

This is the method of Hanna et al. (arXiv 2403.17806) at the level of nodes, written on w2c's hooks, and not their
library. Run it as `python -m scripts.explain.eap_ig RUN --out FOLDER`.
"""

import argparse
import json
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from w2c.explain import record as files
from w2c.explain.experiment.behaviour import measure_pathways
from w2c.explain.record import ExplainRecord, HeldOutTrials
from w2c.models.pretrained.batches import chunks
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.pairs import PromptPair
from w2c.models.pretrained.prompts import run_prompts
from w2c.models.sites import Site
from w2c.runs.store import load_run
from w2c.runs.writing import write_atomic

STEPS = 5  # The number that the paper uses.


def head_scores(model: LanguageModel, pairs: Sequence[PromptPair]) -> np.ndarray:
    """Return each head's change of output times its mean gradient between the embeddings of the two texts."""
    pairs = sorted(pairs, key=lambda pair: len(pair.ids))
    inputs, sites = Site("embedding", 0), [Site("head", layer) for layer in range(len(model.blocks))]
    scores = np.zeros(len(model.heads))
    for batch in (pairs[chunk] for chunk in chunks([pair.ids for pair in pairs])):
        prompts = [pair.ids for pair in batch]
        own, other = (
            run_prompts(model, texts, record=[inputs, *sites]).activations
            for texts in (prompts, [pair.counterfactual for pair in batch])
        )
        change = torch.cat([own[site] - other[site] for site in sites], dim=1)
        for step in range(1, STEPS + 1):
            with torch.enable_grad():
                between = torch.lerp(other[inputs], own[inputs], step / STEPS).requires_grad_()
                logits, recorded = run_prompts(model, prompts, {inputs: between}, sites)
                differences = [
                    row[list(pair.answers)].mean() - row[list(pair.rivals)].mean()
                    for row, pair in zip(logits, batch, strict=True)
                ]
                gradients = torch.autograd.grad(torch.stack(differences).sum(), [recorded[site] for site in sites])
            scores += (change * torch.cat(gradients, dim=1)).sum(dim=(0, 2, 3)).cpu().numpy()
    return scores / (STEPS * len(pairs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    run = load_run(options.run)
    record, held_out = ExplainRecord.of(run), HeldOutTrials.read(run.path / files.TRIALS)
    if not (record.program and record.pathways):
        parser.error(f"{run.path} has no program.")
    model = record.model.reopen(run, "cpu")
    start = time.process_time()
    scores = head_scores(model, held_out.behaviour)
    seconds = time.process_time() - start
    heads = [model.heads[at] for at in np.argsort(-np.abs(scores))[: len(record.program.heads)]]
    result = {
        "heads": list(map(str, heads)),
        "recovered": measure_pathways(model, held_out.test, heads).carried,
        "cpu_seconds": seconds,
    }
    write_atomic(options.out / "result.json", json.dumps(result))


if __name__ == "__main__":
    main()
