"""The importer against TransformerLens itself, over its config options. It runs with version 3 or 4 installed."""

from importlib.metadata import version

import pytest
import torch

from tests.decompile.toys import CPU, network
from tests.models.small.test_importers import IDS, logits, saved
from w2c.models.small.importers.loading import load_network
from w2c.runs.errors import UserError

lens = pytest.importorskip("transformer_lens")
HOOKED = int(version("transformer_lens").split(".")[0]) < 4
SIZES = {"n_layers": 2, "d_model": 16, "d_head": 8, "n_heads": 4, "d_mlp": 12, "n_ctx": 12, "d_vocab": 11}
ROTARY = {"positional_embedding_type": "rotary"}
READ = [
    {},
    *({"act_fn": name} for name in ("gelu", "gelu_new", "silu")),
    *({"normalization_type": kind} for kind in ("LNPre", "RMS", "RMSPre", None)),
    *({"normalization_type": kind, "final_rms": True} for kind in ("LN", "LNPre", None)),
    {"attn_only": True},
    {"gated_mlp": True, "act_fn": "silu"},
    {"eps": 0.1},
    {"use_attn_scale": False},
    {"attn_scale": 1.7},
    {"scale_attn_by_inverse_layer_idx": True},
    {"attention_dir": "bidirectional"},
    {"use_local_attn": True, "window_size": 3, "attn_types": ["global", "local"]},
    {"use_local_attn": True, "window_size": 3, "attn_types": ["local"] * 2, "attention_dir": "bidirectional"},
    {"parallel_attn_mlp": True},
    {"n_key_value_heads": 2},
    {"d_vocab_out": 3},
    {"use_attn_result": True},
    {"dtype": torch.bfloat16},
    ROTARY,
    ROTARY | {"rotary_dim": 4, "rotary_base": 50},
    ROTARY | {"rotary_adjacent_pairs": True, "n_key_value_heads": 1},
    ROTARY | {"use_NTK_by_parts_rope": True},
]
REFUSED = [
    {"positional_embedding_type": "shortformer"},
    {"attn_scores_soft_cap": 2.0},
    {"output_logits_soft_cap": 2.0},
    {"act_fn": "solu_ln"},
    {"use_qk_norm": True},
    {"post_embedding_ln": True},
    {"use_normalization_before_and_after": True, "normalization_type": "RMS"},
]
if HOOKED:
    REFUSED += [{"positional_embedding_type": "alibi"}, {"clip_qkv": 0.5}, {"use_attention_sinks": True}]
    REFUSED += [ROTARY | {"use_yarn_rope": True, "yarn_attention_factor": 1.5}, {"act_fn": "relu2"}]


def build(options):
    fields = SIZES | {"act_fn": "relu", "device": "cpu"} | options
    if HOOKED:
        model = lens.HookedTransformer(lens.HookedTransformerConfig(**fields))
    else:
        from transformer_lens.config import TransformerBridgeConfig
        from transformer_lens.model_bridge import TransformerBridge

        model = TransformerBridge.boot_native(TransformerBridgeConfig(**fields), dtype=options.get("dtype"))
    torch.manual_seed(0)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data.normal_(0, 0.4)
    return model


def importers(model, folder):
    """The model in memory, and as a file with its config as a dictionary and as an object."""
    yield lambda: network(model)
    yield lambda: saved(folder, {"model": model.state_dict(), "config": model.cfg.to_dict()})
    yield lambda: saved(folder, {"model": model.state_dict(), "config": model.cfg})


@pytest.mark.parametrize("options", READ, ids=str)
def test_the_logits_are_the_librarys(tmp_path, options):
    model = build(options)
    dtypes = [model.cfg.dtype, *(weight.dtype for weight in model.parameters())]
    networks = [load() for load in importers(model, tmp_path)]
    assert dtypes == [model.cfg.dtype, *(weight.dtype for weight in model.parameters())]
    assert options.get("dtype", torch.float32) in dtypes
    if "dtype" in options:
        weights, model = model.state_dict(), build({})
        model.load_state_dict(weights)
    for imported in networks:
        torch.testing.assert_close(logits(imported), model(IDS), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("options", REFUSED, ids=str)
def test_what_cannot_be_translated_is_refused(tmp_path, options):
    for load in importers(build(options), tmp_path):
        with pytest.raises(UserError):
            load()


def test_a_model_with_folded_norms_is_read(tmp_path):
    model = build({})
    model.process_weights_() if HOOKED else model.process_weights()
    for load in importers(model, tmp_path):
        torch.testing.assert_close(logits(load()), model(IDS), atol=1e-4, rtol=1e-4)


@pytest.mark.skipif(HOOKED, reason="The file was saved by TransformerLens 4.")
def test_a_bare_file_of_version_4_gives_the_librarys_logits(shared):
    path = shared / "cases/models/lens4.pt"
    model = build({"n_layers": 1, "d_model": 32, "d_mlp": 64, "n_ctx": 24, "d_vocab": 20})
    model.load_state_dict(torch.load(path, weights_only=True))
    torch.testing.assert_close(logits(load_network(path, CPU, {"heads": 4})), model(IDS))
