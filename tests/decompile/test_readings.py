"""A run studies the model that its targets and its named files describe, and says what it assumed."""

import json

import pytest
import torch

from tests.decompile.gpts import Gpt
from tests.decompile.toys import CPU, lens_weights
from tests.models.small.test_importers import logits
from w2c import decompile_model
from w2c.check.command import verify_run
from w2c.decompile import torch_settings
from w2c.decompile.inputs import draw_inputs, find_model
from w2c.decompile.readings import best_reading
from w2c.models.pretrained.source import Pretrained
from w2c.models.small.architecture import ASSUMED, NOTES
from w2c.models.small.batching import TokenBatch
from w2c.models.small.importers.loading import load_network, open_state_dict
from w2c.runs.catalog import configure
from w2c.runs.errors import UserError
from w2c.tasks.tokens.base import SplitSizes


def write_case(folder, weights, labels_from=None, **truth):
    """Save the bare weights, and sequences whose targets are the predictions of the model with the options `truth`."""
    torch.save(weights, folder / "model.pt")
    ids = torch.randint(11, (150, 8), generator=torch.Generator().manual_seed(0))
    tokens = TokenBatch(ids, torch.arange(8).expand_as(ids), ids >= 0)
    teacher = open_state_dict(labels_from or weights, CPU, truth).build({})
    targets = teacher.logits(tokens, tokens.positions).argmax(-1)
    records = [{"input_ids": row, "target": target} for row, target in zip(ids.tolist(), targets.tolist(), strict=True)]
    (folder / "data.json").write_text(json.dumps(records))
    task = configure("task", "sequences", path=folder / "data.json")
    return task, configure("model", "small_gpt2", path=str(folder / "model.pt"))


def read(task, source, spoil_test=False):
    origin = find_model(source, task, None, "cpu")
    inputs = draw_inputs(task, origin, SplitSizes(50, 50, 50), 0)
    if spoil_test:
        inputs.splits.test[:] = [None]
    return best_reading(origin.saved, inputs)


def sharp(**shape):
    return {key: 3 * one if ".W_" in key else one for key, one in lens_weights(**shape).items()}


@pytest.mark.parametrize(
    ("shape", "truth"),
    [
        ({}, {}),
        ({}, {"attention_scale": 1.0}),
        ({}, {"causal": False}),
        ({}, {"window": 3}),
        ({"layers": 2}, {"inverse_layer_scale": True}),
        ({"norm": ""}, {"norm": "layer", "parallel": True}),
    ],
)
def test_the_reading_that_fits_the_targets_is_found_without_the_test(tmp_path, shape, truth):
    found = read(*write_case(tmp_path, sharp(**shape), **truth), spoil_test=True)
    assert logits(found).equal(logits(load_network(tmp_path / "model.pt", CPU, truth)))
    assert truth.items() <= found.config[ASSUMED].items()
    assert bool(found.config[NOTES]) == bool(truth)


def test_a_poor_model_keeps_its_usual_reading(tmp_path):
    found = read(*write_case(tmp_path, sharp(), labels_from=sharp(seed=1)))
    assert logits(found).equal(logits(load_network(tmp_path / "model.pt", CPU)))


def test_targets_give_the_number_of_heads_only_if_they_fit(tmp_path):
    weights = {key: one * (4 if ".attn." in key else 1) for key, one in Gpt("min", bias=False).state_dict().items()}
    assert read(*write_case(tmp_path, weights, heads=4)).config["n_head"] == 4
    with pytest.raises(UserError, match=r"Give model\.heads"):
        read(*write_case(tmp_path, weights, labels_from=sharp()))


def test_targets_that_need_shortformer_positions_refuse_the_model(tmp_path):
    with pytest.raises(UserError, match=r"model\.positions=shortformer the model is right on 100%.*cannot translate"):
        read(*write_case(tmp_path, sharp(), positions="shortformer"))


def test_a_run_states_its_reading_and_judges_the_files_that_are_named(tmp_path, capsys):
    task, source = write_case(tmp_path, weights := sharp(mlp=False, heads=1), attention_scale=1.0)
    quick = {"max_minutes": 1e-6, "finetune_steps": 0}
    run = decompile_model(task, source, run_dir=tmp_path / "run", **quick)
    assert run.metrics["model_accuracy"] == 1
    assert run.metrics["model"]["assumed"]["attention_scale"] == 1
    for text in (capsys.readouterr().err, " ".join(run.metrics["cautions"])):
        assert "were assumed: model.attention_scale=1.0 model.causal=true" in text
    assert verify_run(run.path).holds

    write_case(tmp_path, weights, labels_from=sharp(seed=1))
    again = decompile_model(task, source, checkpoint=run.path, run_dir=tmp_path / "again", **quick)
    assert again.metrics["model_accuracy"] == 0
    torch.save(weights | {"embed.W_E": weights["embed.W_E"].roll(1, 0)}, tmp_path / "model.pt")
    with pytest.raises(UserError, match=r"model\.pt has changed since the run"):
        find_model(source, task, run.path, "cpu")
    (tmp_path / "model.pt").unlink()
    assert find_model(source, task, run.path, "cpu").load().config["temperature"] == 1

    (run.path / "metrics.json").unlink()
    assert find_model(weights, task, run.path, "cpu").stored == run.path
    with pytest.raises(UserError, match="has changed since the run"):
        find_model({"model": weights, "config": {"attention_dir": "bidirectional"}}, task, run.path, "cpu")


def test_the_revision_that_is_asked_for_is_the_one_that_is_fetched(monkeypatch):
    def fetch(*_, revision=None, **__):
        raise OSError(f"no {revision}")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", fetch)
    with pytest.raises(UserError, match="no step8"):
        find_model(Pretrained(path="lab/toy", revision="step8"), configure("task", "dyck2"), None, "cpu")


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_deterministic_algorithms_are_on_for_cuda_during_a_run(monkeypatch, device):
    calls = []
    monkeypatch.setattr(torch_settings, "pick_device", torch.device)
    monkeypatch.setattr(torch, "use_deterministic_algorithms", lambda on, **_: calls.append(on))
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":16:8")
    with torch_settings.torch_settings(device):
        assert calls == [True] * (device == "cuda")
    assert calls == [True, False] * (device == "cuda")
