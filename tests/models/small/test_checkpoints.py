"""All that a checkpoint holds is used or named: its tensors, its config, and the prefix of its keys."""

import argparse
import copy
import json
import sys

import numpy as np
import pytest
import torch

from tests.decompile.gpts import Gpt
from tests.decompile.toys import CPU, hugging_face, lens_weights, network
from tests.models.small.test_importers import IDS, logits, saved
from w2c.models.small.architecture import ASSUMED, NOTES
from w2c.models.small.importers.checkpoint import config_fields
from w2c.models.small.importers.loading import load_network
from w2c.models.small.importers.saved_options import config_options
from w2c.runs.errors import UserError


@pytest.mark.parametrize("style", ["nano", "min"])
@pytest.mark.parametrize(
    "options",
    [{}, {"bias": False, "heads": 4}, {"mask": True, "activation": "tanh"}, {"layers": 6, "heads": 6, "width": 12}],
)
def test_nanogpt_and_mingpt_give_their_own_logits(tmp_path, style, options):
    model = Gpt(style, **options)
    own = model(IDS, everywhere=True)[0]
    activation = "gelu_new" if "activation" in options else "gelu"
    for imported in (saved(tmp_path, model.state_dict(), heads=model.heads, activation=activation), network(model)):
        torch.testing.assert_close(logits(imported), own, atol=2e-5, rtol=0)


@pytest.mark.parametrize("prefix", ["model.", "net.backbone.", "module.model._orig_mod.", "transformer."])
def test_a_prefix_that_all_keys_share_is_dropped(tmp_path, prefix):
    for weights in (lens_weights(), Gpt().state_dict()):
        wrapped = {"net": {prefix + key: one for key, one in weights.items()}, "hyper_parameters": {"n_head": 2}}
        assert logits(saved(tmp_path, wrapped)).equal(logits(saved(tmp_path, weights, heads=2)))


def test_attention_only_blocks_may_have_their_own_name(tmp_path):
    weights = lens_weights(mlp=False)
    renamed = {key.replace("blocks", "attn_blocks"): one for key, one in weights.items()}
    assert logits(saved(tmp_path, renamed)).equal(logits(saved(tmp_path, weights)))


def test_the_linear_layers_of_transformer_lens_4_are_split_into_heads(tmp_path):
    model, names = Gpt("min"), {"tok_emb": "embed", "head": "unembed", "ln_f": "ln_final", "mlp.0": "mlp.in"}
    names |= {"mlp.2": "mlp.out", "query": "q", "key": "k", "value": "v", "proj": "o", "pos_emb": "pos_embed.weight"}
    weights = {}
    for key, one in model.state_dict().items():
        for old, new in names.items():
            key = key.replace(old, new)
        weights[key] = one.squeeze(0)
    torch.testing.assert_close(logits(saved(tmp_path, weights, heads=2, activation="gelu")), model(IDS)[0])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda old: old | {"blocks.0.attn.lora_A.weight": torch.ones(2, 8)}, "LoRA weights.*lora_A"),
        (lambda old: {"model": old, "lora": {"A": torch.ones(2, 8)}}, r"LoRA weights.*lora\.A"),
        (lambda old: {"model": old, "probe": torch.ones(2, 8)}, "would not use: probe"),
        (lambda old: old | {"blocks.0.attn.rotary_sin": torch.ones(12, 4)}, "would not use: .*rotary_sin"),
        (lambda old: old | {"blocks.3.ln1.w": torch.ones(8)}, r"would not use: blocks\.3\.ln1\.w"),
        (lambda old: {"model": old, "cfg": {"normalization_type": None}}, "would not use: ln_final"),
        (lambda old: {"model": old, "cfg": {"attn_scores_soft_cap": 5.0}}, "attn_scores_soft_cap=5.0"),
        (lambda old: {"model": old, "cfg": {"positional_embedding_type": "alibi"}}, "alibi positions"),
        (lambda old: {"model": old, "cfg": {"positional_embedding_type": "rotary"}}, "positions=rotary does not fit"),
        (lambda old: {"model": old, "args": {"use_rope": True}}, "use_rope=True"),
        (lambda old: {"model": Gpt().state_dict(), "args": {"n_head": 2, "window_size": 3}}, "window=3 does not fit"),
        (lambda old: {"model": old, "cfg": {"act_fn": "solu"}}, "activation solu"),
        (lambda old: {"model": old, "cfg": {"n_heads": 3}}, "heads=3 does not fit .* has 2"),
        (lambda old: {"model": old, "cfg": {"n_layers": 2}}, "n_layers=2"),
        (lambda old: {"model": old, "cfg": {"layer_norm_eps": "small"}}, "'small' for model.epsilon"),
    ],
)
def test_what_cannot_be_used_is_named(tmp_path, content, cause):
    with pytest.raises(UserError, match=cause):
        saved(tmp_path, content(lens_weights()))


def test_training_state_is_passed_over_and_other_copies_are_named(tmp_path):
    weights = lens_weights()
    content = {"model": weights, "ema": lens_weights(1), "optimizer": {"state": {0: {"exp_avg": torch.ones(2, 2)}}}}
    imported = saved(tmp_path, content)
    assert logits(imported).equal(logits(saved(tmp_path, weights)))
    assert imported.config[NOTES] == ["The weights under `model` were read, and not the tensors under ema."]


class ToyConfig:
    def __setstate__(self, state):
        sys.exit("The class of a pickled config was run.")


def test_a_files_config_is_read_in_every_form_and_a_key_overrules_it_aloud(tmp_path):
    weights = lens_weights(layers=2)
    fields = {"attention_dir": "bidirectional", "act_fn": "gelu", "attn_scale": np.sqrt(2.0), "d_model": 8}
    fields |= {"scale_attn_by_inverse_layer_idx": True}
    keys = {"causal": False, "activation": "gelu", "attention_scale": 2**0.5, "inverse_layer_scale": True}
    wanted, pickled = logits(saved(tmp_path, weights, **keys)), ToyConfig()
    assert not torch.allclose(wanted, logits(saved(tmp_path, weights)))
    vars(pickled).update(fields)
    for rest in ({"cfg": pickled}, {"args": argparse.Namespace(**fields)}, {"hyper_parameters": {"config": fields}}):
        imported = saved(tmp_path, {"model": weights, **rest})
        assert logits(imported).equal(wanted)
        assert not keys.keys() & imported.config[ASSUMED].keys()
    overruled = saved(tmp_path, {"model": weights, "config": fields}, causal=True)
    assert overruled.description.causal
    assert overruled.config[NOTES] == ["model.causal=true was used, though the model's file says model.causal=false."]
    (tmp_path / "config.json").write_text(json.dumps(fields))
    assert logits(saved(tmp_path, weights)).equal(wanted)


def test_a_numpy_scalar_cannot_smuggle_an_object(tmp_path):
    class Smuggled:
        def __reduce__(self):
            return np.float64(1).__reduce__()[0], (np.dtype("O"), b"12345678")

    with pytest.raises(UserError):
        saved(tmp_path, {"model": lens_weights(), "config": {"eps": Smuggled()}})


def test_a_key_that_a_folder_cannot_follow_is_refused(tmp_path):
    hugging_face("llama").save_pretrained(tmp_path)
    for key, value in (("heads", 4), ("window", 3), ("norm", "layer")):
        with pytest.raises(UserError, match=f"model.{key}={value} does not fit"):
            load_network(tmp_path, CPU, {key: value})
    (note,) = load_network(tmp_path / "model.safetensors", CPU, {"activation": "relu"}).config[NOTES]
    assert note.endswith("says model.activation=silu.")


@pytest.mark.parametrize("make", [Gpt, lambda: hugging_face("gpt2")])
def test_a_module_with_a_hook_or_its_own_forward_is_refused(make):
    hooked, subclassed = make(), make()
    hooked.transformer.h[0].ln_2.register_forward_hook(lambda _, __, output: -output)

    class Shifted(type(subclassed)):
        def forward(self, input_ids):
            return super().forward((input_ids + 1) % 11)

    subclassed.__class__ = Shifted
    for model in (hooked, subclassed):
        with pytest.raises(UserError, match="own logits differ"):
            network(model)


def test_a_module_in_half_precision_is_read_and_left_as_it_was():
    model = Gpt().bfloat16().train()
    before, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    imported = network(model)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert model.training and torch.get_rng_state().equal(random_state)
    torch.testing.assert_close(logits(imported), model.float()(IDS, everywhere=True)[0])


def test_a_multiplier_in_a_config_that_was_saved_as_text_is_named():
    with pytest.raises(ValueError, match=r"logit_scale=0\.5"):
        config_options(config_fields({"config": '{"logit_scale": 0.5, "lr_mult": 2}'}), lens_4=False, rotary=False)
    assert config_options({"logit_scale": 1.0, "lr_mult": 2, "loss_scale": 128}, lens_4=False, rotary=False) == {}
