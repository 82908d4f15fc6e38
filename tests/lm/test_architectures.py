"""Tiny random models of many architectures, with large weights and a small window, against their own eager pass."""

import shutil
from functools import cache

import numpy as np
import pytest
import torch
import transformers

from tests.tiny_models import PREVIOUS_TOKEN, VOCABULARY, evaluate, model_folder, scratch, synthesise
from w2c.lm.batches import padded
from w2c.lm.loading import load_model, quiet
from w2c.lm.names import Head
from w2c.lm.programs import HeadPrograms
from w2c.lm.source import Pretrained
from w2c.replace.stand_ins import swapping
from w2c.replace.swapped import swapped
from w2c.runs.errors import UserError
from w2c.verify.pipeline import verify_run

WINDOW = 4
SIZES = {"vocab_size": VOCABULARY, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZES |= {"max_position_embeddings": 64, "initializer_range": 0.4, "intermediate_size": 32}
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
    "granite": {"logits_scaling": 3.0, "num_key_value_heads": 2},
}
ENCODERS = {"roberta": {}, "distilbert": {"hidden_dim": 32}}
TEXTS = [list(range(20, 33)), [7, 8, 9, 7, 8, 9], [7, 8, 40]]
CLOSE = {"atol": 1e-4, "rtol": 0}


def save(kind, options):
    """The network in transformers' own eager implementation, and the folder that it is saved in."""
    loader = transformers.AutoModelForMaskedLM if kind in ENCODERS else transformers.AutoModelForCausalLM
    folder = scratch() / f"architecture-{kind}"
    with quiet(), torch.random.fork_rng():
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(kind, **SIZES | options)
        network = loader.from_config(config, attn_implementation="eager")
        network.save_pretrained(folder)
    for path in model_folder("bert" if kind in ENCODERS else "gpt2").glob("tokenizer*"):
        shutil.copy(path, folder)
    return network.eval().requires_grad_(False), Pretrained(path=str(folder))


@cache
def loaded(kind):
    plain, source = save(kind, (DECODERS | ENCODERS)[kind])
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
        stand_ins = dict(zip(model.heads, torch.tensor(model.confine(captured, model.heads))[:, None], strict=True))
        hidden = model.hidden(padded([ids], causal=model.causal), swapping(stand_ins))[0]
        torch.testing.assert_close(model.log_probabilities(hidden), expected, **CLOSE)


@pytest.mark.parametrize("kind", [*DECODERS, *ENCODERS])
def test_gradients_reach_what_every_layer_fetched(kind):
    model, fetched = loaded(kind)[1], []
    hidden = model.hidden(
        padded(TEXTS, causal=model.causal), None, lambda _, out: fetched.append(out.requires_grad_()) or out
    )
    gradients = torch.autograd.grad(model.log_probabilities(hidden)[0, -1, 5], fetched)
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
        ("gpt_oss", {"num_local_experts": 2, "num_experts_per_tok": 1, **MIXED}, "differs from the model's own eager"),
        ("gpt2", {"initializer_range": 1e30}, "not finite"),
    ],
)
def test_what_w2c_cannot_reproduce_is_refused_with_the_reason(kind, options, message):
    with pytest.raises(UserError, match=f"a {kind} model: .*{message}"):
        load_model(save(kind, options)[1], "cpu")


def test_a_window_that_is_only_in_the_mask_is_refused_once_a_text_reaches_it():
    options = {"use_sliding_window": True, "num_experts": 4, "moe_intermediate_size": 8, **MIXED, "sliding_window": 24}
    model = load_model(save("qwen2_moe", options | {"shared_expert_intermediate_size": 8})[1], "cpu")
    with pytest.raises(UserError, match="see 24 of 30 keys"):
        next(model.attention([range(30)], model.heads))
