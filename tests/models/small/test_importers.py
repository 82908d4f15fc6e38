"""Each way of saving a model gives the model's own logits, or a refusal that names the cause."""

import json
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch

from tests.decompile.toys import CPU, hugging_face, lens_weights, network
from w2c.models.small.batching import TokenBatch
from w2c.models.small.importers.loading import load_network
from w2c.runs.errors import UserError

IDS = torch.tensor([[3, 1, 4, 1, 5, 9, 2]])
POSITIONS = torch.arange(7)[None]


def logits(imported, ids=IDS):
    return imported.logits(TokenBatch(ids, POSITIONS, torch.ones_like(ids, dtype=torch.bool)), POSITIONS)


def saved(folder, content, **options):
    torch.save(content, folder / "model.pt")
    return load_network(folder / "model.pt", CPU, options)


@pytest.mark.parametrize("family", ["gpt2", "llama", "gpt_neox"])
@pytest.mark.parametrize("file", ["model.safetensors", "pytorch_model.bin"])
def test_a_folder_of_compiled_weights_loads(tmp_path, family, file):
    model = hugging_face(family)
    model.config.save_pretrained(tmp_path)
    weights = {f"_orig_mod.{name}": weight.clone() for name, weight in model.state_dict().items()}
    (torch.save if file.endswith("bin") else safetensors.torch.save_file)(weights, tmp_path / file)
    torch.testing.assert_close(logits(load_network(tmp_path, CPU)), model(IDS).logits)


@pytest.mark.parametrize("bias", [True, False])
def test_nanogpt_runs_as_the_equal_gpt2(tmp_path, bias):
    model = hugging_face("gpt2", activation_function="gelu")
    weights = {
        f"_orig_mod.{name}": weight.T if ".c_" in name and weight.ndim == 2 else weight
        for name, weight in model.state_dict().items()
        if bias or not name.endswith("bias") or weight.zero_().any()
    }
    whole = saved(tmp_path, {"model": weights, "model_args": {"n_head": 2}, "iter_num": 5})
    for imported in (whole, saved(tmp_path, weights, heads=2)):
        torch.testing.assert_close(logits(imported), model(IDS).logits)
    with pytest.raises(UserError, match=r"Give model\.heads"):
        saved(tmp_path, weights)


def as_lens(model):
    """A one-layer GPT-2 of two heads, in TransformerLens's layout."""
    body, block = model.transformer, model.transformer.h[0]
    weights = {"embed.W_E": body.wte.weight, "pos_embed.W_pos": body.wpe.weight, "unembed.W_U": model.lm_head.weight.T}
    for name, norm in (("blocks.0.ln1", block.ln_1), ("blocks.0.ln2", block.ln_2), ("ln_final", body.ln_f)):
        weights |= {f"{name}.w": norm.weight, f"{name}.b": norm.bias}
    for index, part in enumerate("QKV"):
        weights[f"blocks.0.attn.W_{part}"] = block.attn.c_attn.weight.view(8, 3, 2, 4)[:, index].transpose(0, 1)
        weights[f"blocks.0.attn.b_{part}"] = block.attn.c_attn.bias.view(3, 2, 4)[index]
    for name, layer in (
        ("attn.{}_O", block.attn.c_proj),
        ("mlp.{}_in", block.mlp.c_fc),
        ("mlp.{}_out", block.mlp.c_proj),
    ):
        weights |= {f"blocks.0.{name.format('W')}": layer.weight, f"blocks.0.{name.format('b')}": layer.bias}
    return weights | {"blocks.0.attn.W_O": block.attn.c_proj.weight.view(2, 4, 8)}


def test_both_layouts_of_transformer_lens_run_as_the_equal_gpt2(tmp_path):
    model = hugging_face("gpt2", activation_function="relu")
    today = as_lens(model)
    older = today | {"blocks.0.attn.W_O": today["blocks.0.attn.W_O"].flatten(0, 1)}
    older = {key: one.mT if ".W_" in key and not key.endswith(("W_pos", "W_U")) else one for key, one in older.items()}
    for content in (today, {"model": older, "epoch": 3}):
        torch.testing.assert_close(logits(saved(tmp_path, content)), model(IDS).logits)


def test_a_module_in_memory_is_held_against_its_own_forward_pass():
    model = hugging_face("gpt2", activation_function="gelu")

    class Hooked(torch.nn.Module):
        cfg = SimpleNamespace(act_fn="gelu", normalization_type="LN")

        def state_dict(self):
            return as_lens(model)

        def forward(self, ids):
            return model(ids).logits

    torch.testing.assert_close(logits(network(Hooked())), model(IDS).logits)
    Hooked.cfg.act_fn = "relu"
    with pytest.raises(UserError, match="own logits differ"):
        network(Hooked())


def test_a_model_in_memory_is_left_as_it_was():
    model = hugging_face("llama").train().requires_grad_(True).double()
    network(model)
    assert model.training and all(one.requires_grad and one.dtype == torch.float64 for one in model.parameters())


def test_later_tokens_count_if_attention_goes_both_ways_but_masked_ones_do_not(tmp_path):
    weights = lens_weights()
    changed = weights | {"embed.W_E": weights["embed.W_E"] * (1 - 2 * (torch.arange(11) == 2))[:, None]}

    def first_logits_change(**options):
        return not torch.allclose(*(logits(saved(tmp_path, one, **options))[0, 0] for one in (weights, changed)))

    assert [first_logits_change(), first_logits_change(causal=False)] == [False, True]
    assert not first_logits_change(causal=False, pad_token=2)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_file_with_objects_is_refused_and_runs_nothing(tmp_path):
    with pytest.raises(UserError, match="not a file of tensors and plain data"):
        saved(tmp_path, {"model": lens_weights(), "extra": Trap(tmp_path / "ran")})
    hugging_face("gpt2").config.save_pretrained(tmp_path)
    (tmp_path / "model.pt").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(UserError, match=r"pytorch_model\.bin of .* is not a file of tensors"):
        load_network(tmp_path, CPU)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda old: {"encoder.weight": torch.ones(2)}, "not understood: encoder.weight"),
        (lambda old: old | {"blocks.0.attn.gate": torch.ones(2)}, r"not understood: blocks\.0\.attn\.gate\.$"),
        (lambda old: {"net": old, "ema": old}, "not understood: net, ema"),
        (lambda old: [1], "holds no state dict"),
        (
            lambda old: {key: one for key, one in old.items() if "W_V" not in key},
            r"lacks the weight blocks\.0\.attn\.W_V",
        ),
        (lambda old: old | {"unembed.W_U": torch.ones(3, 11)}, "cannot be run"),
        (lambda old: old | {"unembed.b_U": torch.full((11,), torch.nan)}, "not finite"),
    ],
)
def test_other_files_are_refused_by_cause(tmp_path, change, cause):
    with pytest.raises(UserError, match=cause):
        saved(tmp_path, change(lens_weights()))


def test_a_cut_file_is_named(tmp_path):
    saved(tmp_path, lens_weights())
    (tmp_path / "model.pt").write_bytes((tmp_path / "model.pt").read_bytes()[:200])
    with pytest.raises(UserError, match=r"model\.pt cannot be read"):
        load_network(tmp_path / "model.pt", CPU)


def test_published_toys_load_as_saved(shared):
    toys = shared / "toy-models"
    addition = load_network(toys / "mod113_addition.pth", CPU)
    ids, positions = torch.tensor([[100, 50, 113]]), torch.arange(3)[None]
    assert addition.logits(TokenBatch(ids, positions, ids >= 0), positions)[0, -1].argmax() == 37
    brackets = load_network(toys / "brackets_model_state_dict.pt", CPU, {"causal": False, "pad_token": 1})
    for text, balanced in json.loads((toys / "brackets_data.json").read_text())[:20]:
        ids = torch.tensor([[0, *(3 + (char == ")") for char in text), 2] + [1] * (40 - len(text))])
        positions = torch.arange(42)[None]
        assert brackets.logits(TokenBatch(ids, positions, ids >= 0), positions)[0, 0].argmax() == balanced


def test_a_window_is_read_from_the_mask(tmp_path):
    weights, causal = lens_weights(), torch.ones(12, 12, dtype=torch.bool).tril()
    local = saved(tmp_path, weights | {"blocks.0.attn.mask": causal.triu(-2)})
    assert local.description.blocks[0].attention.window == 3
    changed = (logits(local) - logits(local, IDS.index_fill(1, torch.tensor(0), 7))).abs().amax(-1)[0] > 1e-6
    assert changed.tolist() == [True] * 3 + [False] * 4
    with pytest.raises(UserError, match="neither a causal mask nor a window"):
        saved(tmp_path, weights | {"blocks.0.attn.mask": causal.T})


def test_an_object_in_a_folders_weights_is_named_and_not_loaded(tmp_path):
    model = hugging_face("gpt2")
    model.config.save_pretrained(tmp_path)
    torch.save(model.state_dict() | {"args": SimpleNamespace()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(UserError, match=r"plain data: it holds a types\.SimpleNamespace"):
        load_network(tmp_path, CPU)


def test_a_last_norm_without_a_bias_is_an_rms_norm(tmp_path):
    weights = lens_weights()
    del weights["ln_final.b"]
    description = saved(tmp_path, weights).description
    assert (description.blocks[0].attention.norm.kind, description.final_norm.kind) == ("layer", "rms")
