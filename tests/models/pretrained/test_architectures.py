"""Tiny random models of many architectures, with large weights and a small window, against their own eager pass."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from transformers.models.gemma2 import modeling_gemma2

from tests.tiny_models import PREVIOUS_TOKEN, evaluate, save_architecture, synthesise
from w2c.check.command import verify_run
from w2c.heads.programs import HeadPrograms
from w2c.heads.replace.replacements import replacing
from w2c.heads.replace.swapped import swapped
from w2c.models.pretrained.batches import padded
from w2c.models.pretrained.checkpoints import quiet
from w2c.models.pretrained.loading import load_model
from w2c.models.sites import Head, Site
from w2c.runs.errors import UserError

WINDOW = 4
GROUPED = {"num_key_value_heads": 2, "head_dim": 8}
MIXED = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"], **GROUPED}
DECODERS = {
    "gpt_neox": {},
    "gpt_neo": {"attention_types": [[["local", "global"], 1]], "window_size": WINDOW, "num_layers": 2},
    "opt": {"ffn_dim": 32, "word_embed_proj_dim": 8, "init_std": 0.4},
    "qwen2": {"use_sliding_window": True, **MIXED},
    "qwen3": GROUPED,
    "mistral": {"sliding_window": WINDOW, **GROUPED},
    "gemma2": {"attn_logit_softcapping": 1.0, "final_logit_softcapping": 2.0, "query_pre_attn_scalar": 3, **MIXED},
    "gemma3_text": {"final_logit_softcapping": 2.0, "query_pre_attn_scalar": 3, **MIXED},
    "falcon": {"alibi": True, "multi_query": False, "parallel_attn": False},
    "granite": {"logits_scaling": 3.0, "num_key_value_heads": 2},
}
ENCODERS = {"roberta": {}, "distilbert": {"hidden_dim": 32}}
TEXTS = [list(range(20, 33)), [7, 8, 9, 7, 8, 9], [7, 8, 40]]
CLOSE = {"atol": 1e-4, "rtol": 0}


@cache
def loaded(kind):
    plain, source = save_architecture(kind, (DECODERS | ENCODERS)[kind])
    return plain, load_model(source, "cpu"), source


@pytest.mark.parametrize("kind", [*DECODERS, *ENCODERS])
def test_attention_and_logits_are_those_of_the_eager_pass_and_a_heads_own_attention_changes_nothing(kind):
    plain, model, _ = loaded(kind)
    layouts = [padded(TEXTS, causal=model.causal), *([model.sharing_prefixes(TEXTS)] if model.causal else [])]
    for index, (ids, captured) in enumerate(zip(TEXTS, model.attention(TEXTS, model.heads), strict=True)):
        own = plain(torch.tensor([ids]), output_attentions=True)
        expected = own.logits[0].log_softmax(-1)
        np.testing.assert_allclose(captured, torch.cat(own.attentions, dim=1)[0], **CLOSE)
        for batch in layouts:
            hidden = model.hidden(batch)[batch.spans[index].row, batch.spans[index].columns]
            torch.testing.assert_close(model.log_probabilities(hidden), expected, **CLOSE)
        replacements = dict(zip(model.heads, torch.tensor(model.confine(captured, model.heads))[:, None], strict=True))
        hidden = model.run(padded([ids], causal=model.causal), replacing(replacements)).output[0]
        torch.testing.assert_close(model.log_probabilities(hidden), expected, **CLOSE)


@pytest.mark.parametrize("kind", [*DECODERS, *ENCODERS])
def test_gradients_reach_what_every_layer_fetched(kind):
    model, sites = loaded(kind)[1], [Site("head", 0), Site("head", 1)]
    batch = padded(TEXTS, causal=model.causal)
    hidden, fetched = model.run(batch, dict.fromkeys(sites, torch.Tensor.requires_grad_), sites)
    gradients = torch.autograd.grad(model.log_probabilities(hidden)[0, -1, 5], list(fetched.values()))
    assert [tuple(gradient.shape[:3]) for gradient in gradients if gradient.any()] == [(3, 4, 13)] * 2


def test_windows_and_positions_are_found():
    windows = {kind: loaded(kind)[1].windows for kind in ("gpt_neo", "mistral", "gemma2", "qwen3")}
    assert windows == {"gpt_neo": [4, None], "mistral": [4, 4], "gemma2": [4, None], "qwen3": [None, None]}
    assert [loaded(kind)[1].max_positions for kind in ("roberta", "opt")] == [62, 64]
    assert loaded("opt")[1].sharing_prefixes(TEXTS).shape[0] == 1


@pytest.mark.parametrize("kind", ["gpt_neo", "gemma2", "opt"])
def test_a_swapped_program_keeps_to_the_window_with_and_without_the_cache(kind):
    model, ids = loaded(kind)[1], torch.tensor([TEXTS[0]])
    sources = {Head(0, 1): PREVIOUS_TOKEN.replace("return matrix", "return matrix + 1"), Head(1, 1): PREVIOUS_TOKEN}
    options = {"max_new_tokens": 5, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    with HeadPrograms(sources, causal=True) as programs, swapped(model, programs), quiet():
        last_row = model.network(ids, output_attentions=True).attentions[0][0, 1, -1]
        cached, uncached = (model.network.generate(ids, use_cache=use, **options).logits for use in (True, False))
    assert (last_row.count_nonzero(), last_row.sum()) == (model.windows[0] or 13, pytest.approx(1))
    torch.testing.assert_close(cached, uncached, **CLOSE)


@pytest.mark.parametrize("kind", ["gemma2", "roberta"])
def test_both_commands_run_and_hold(kind, tmp_path):
    made = synthesise("", tmp_path / "made", model=loaded(kind)[2], heads=["L0H0", "L1H1"])
    for run in (made, evaluate(made.path, tmp_path / "swapped")):
        assert not run.metrics["rejected"]
        assert verify_run(run.path, device="cpu").holds


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("bloom", {}, "no attention that goes through"),
        ("gpt_oss", {"num_local_experts": 2, "num_experts_per_tok": 1, **MIXED}, "has attention sinks"),
        ("gpt2", {"initializer_range": 1e30}, "not finite"),
    ],
)
def test_what_w2c_cannot_reproduce_is_refused_with_the_reason(kind, options, message):
    with pytest.raises(UserError, match=f"a {kind} model: .*{message}"):
        load_model(save_architecture(kind, options)[1], "cpu")


def test_a_window_that_is_only_in_the_mask_is_refused_once_a_text_reaches_it():
    options = {"use_sliding_window": True, "num_experts": 4, "moe_intermediate_size": 8, **MIXED, "sliding_window": 24}
    model = load_model(save_architecture("qwen2_moe", options | {"shared_expert_intermediate_size": 8})[1], "cpu")
    with pytest.raises(UserError, match="see 24 of 30 keys"):
        next(model.attention([range(30)], model.heads))


MILD = {"initializer_range": 0.02}  # With weights this small, what attention adds is within bfloat16's rounding.


def test_alibi_is_kept_in_bfloat16_and_rows_are_not_packed():
    plain, source = save_architecture("falcon", DECODERS["falcon"] | MILD)
    model = load_model(replace(source, dtype="bfloat16"), "cpu")
    own = torch.cat(plain(torch.tensor(TEXTS[:1]), output_attentions=True).attentions, dim=1)[0]
    assert own[0, -1, -1] > 2 * own[0, -1, 0]  # ALiBi prefers near keys, where the scores alone are flat.
    np.testing.assert_allclose(next(model.attention(TEXTS, model.heads)), own, atol=3e-3)
    assert model.sharing_prefixes(TEXTS).shape[0] == len(TEXTS)


def test_rows_are_packed_in_bfloat16_too():
    model = load_model(replace(loaded("qwen3")[2], dtype="bfloat16"), "cpu")
    assert model.sharing_prefixes(TEXTS).shape[0] == 1


def test_faint_sinks_are_refused_in_bfloat16():
    plain, source = save_architecture("gpt_oss", {"num_local_experts": 2, "num_experts_per_tok": 1, **MIXED, **MILD})
    for layer in plain.model.layers:
        layer.self_attn.sinks.fill_(-4)
    plain.save_pretrained(source.path)
    with pytest.raises(UserError, match="attention sinks"):
        load_model(replace(source, dtype="bfloat16"), "cpu")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_soft_cap_that_is_not_declared_is_refused_however_small_the_scores(monkeypatch, dtype):
    source = replace(save_architecture("gemma2", {"attn_logit_softcapping": None, **MIXED, **MILD})[1], dtype=dtype)
    load_model(source, "cpu")
    own = modeling_gemma2.eager_attention_forward
    monkeypatch.setattr(
        modeling_gemma2, "eager_attention_forward", lambda *args, **options: own(*args, **options | {"softcap": 5.0})
    )
    with pytest.raises(UserError, match="its attention is not a softmax of"):
        load_model(source, "cpu")
