"""`device` in the commands whose own tests leave it out. `train-discrete` and `synth-heads` have theirs."""

from pathlib import Path

import pytest
import torch

import w2c
from tests.tiny_models import evaluate, heads_run, replace_run

FIXTURES = Path(__file__).parents[1] / "fixtures" / "runs"
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("route", ["discrete", "decompile", "heads", "replace", "explain"])
def test_verify_refuses_a_device_that_is_not_there(route, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(w2c.UserError, match="cuda is not available"):
        w2c.verify_run(FIXTURES / route, device="cuda")


def test_extraction_alone_refuses_it_too(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(w2c.UserError, match="cuda is not available"):
        w2c.train_discrete("xor", checkpoint=FIXTURES / "discrete", device="cuda", run_dir=tmp_path)


@pytest.mark.parametrize("route", ["discrete", "decompile", "heads", "replace", "explain"])
@needs_gpu
def test_runs_from_a_cpu_hold_on_a_gpu(route):
    assert w2c.verify_run(FIXTURES / route, device="cuda").holds


@needs_gpu
def test_replace_eval_measures_the_same_on_a_gpu(tmp_path):
    runs = evaluate(heads_run("llama").path, tmp_path, device="cuda"), replace_run("llama")
    on_gpu, on_cpu = (run.metrics["curve"][-1]["perplexity"] for run in runs)
    assert on_gpu == pytest.approx(on_cpu, rel=1e-3)


@needs_gpu
def test_a_model_decompiled_on_a_gpu_holds_on_a_cpu(tmp_path):
    model = w2c.configure("model", "small_gpt2", path=str(FIXTURES / "decompile"))
    sizes = {"fit_sequences": 96, "validation_sequences": 96, "test_sequences": 60}
    task = w2c.configure("task", "tomita4", max_length=24)
    run = w2c.decompile_model(task, model, **sizes, device="cuda", run_dir=tmp_path)
    assert run.metrics["program"] is not None
    assert w2c.verify_run(run.path, device="cpu").holds
