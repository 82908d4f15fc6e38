import runpy

import numpy as np
import pytest
import torch
import transformers

from tests.explain import planted
from w2c.explain.record import HeldOutTrials

TOKENS = ["<s>", *(f" {word}" for word in planted.WORDS)]


@torch.no_grad()
def model_logits(network, trial):
    """The logits of a trial's three runs, by plain hooks on the output projections."""
    projections, written = [block.attn.c_proj for block in network.transformer.h], {}

    def run(ids, hook):
        handles = [
            one.register_forward_pre_hook(lambda _, x, at=at: hook(at, x[0])) for at, one in enumerate(projections)
        ]
        logits = network(torch.tensor([ids])).logits[0, -1, list(trial.candidates)]
        for handle in handles:
            handle.remove()
        return logits.numpy()

    def patch(layer, outputs):
        patched = torch.tensor([f"L{layer}H{head}" in trial.group for head in range(3)])
        return torch.where(patched.repeat_interleave(planted.HEAD_SIZE), written[layer], outputs)

    return [run(trial.prompt, lambda *_: None), run(trial.variation, written.__setitem__), run(trial.prompt, patch)]


def program_logits(program, trial):
    prompt, variation = ([TOKENS[at] for at in ids] for ids in (trial.prompt, trial.variation))
    runs = [program(prompt), program(variation), program(prompt, dict.fromkeys(trial.group, variation))]
    return [[scores.get(TOKENS[at], 0) for at in trial.candidates] for scores in runs]


def changes(logits):
    centred = np.hstack([np.array(one) - np.mean(one, axis=1, keepdims=True) for one in logits])
    return centred[1:] - centred[0]


def test_the_metrics_match_a_plain_reference():
    run, network = planted.run(), transformers.AutoModelForCausalLM.from_pretrained(planted.model().path).eval()
    trials = HeldOutTrials.read(run.path / "trials.json").trials
    real = changes([model_logits(network, trial) for trial in trials])
    for key in ("program", "baseline"):
        program = runpy.run_path(run.path / f"{key}.py")["run"]
        predicted = changes([program_logits(program, trial) for trial in trials])
        for kind, x, y in zip(("response", "swaps"), real, predicted, strict=True):
            stored = run.metrics[key][kind]
            assert stored["correlation"] == pytest.approx(np.corrcoef(x, y)[0, 1], abs=1e-4)
            assert stored["r2"] == pytest.approx(1 - np.var(x - y) / np.var(x), abs=1e-4)
