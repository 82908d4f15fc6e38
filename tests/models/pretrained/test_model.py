import json
import shutil

import numpy as np
import pytest
import torch
import transformers

from tests.tiny_models import FAMILIES, model_folder, plain_network, sequences, source, tiny_model
from w2c.models.pretrained.batches import chunks, packed, padded
from w2c.models.pretrained.checkpoints import loading
from w2c.models.pretrained.kernels import use_fast_kernels
from w2c.models.pretrained.loading import load_model
from w2c.models.pretrained.source import Pretrained
from w2c.models.sites import Head, parse_heads
from w2c.runs.errors import UserError


@pytest.mark.parametrize("family", FAMILIES)
def test_batched_capture_equals_transformers_on_single_sequences(family):
    model, texts = tiny_model(family), sequences(family)
    for ids, captured in zip(texts, model.attention(texts, model.heads), strict=True):
        expected = torch.cat(plain_network(family)(torch.tensor([ids]), output_attentions=True).attentions, dim=1)[0]
        np.testing.assert_allclose(captured, expected, atol=1e-5)
        assert np.triu(captured, 1).any() != model.causal


def test_some_heads_can_be_captured_alone():
    model, texts = tiny_model("llama"), sequences("llama", [9])
    (every,), (some,) = model.attention(texts, model.heads), model.attention(texts, [Head(0, 3), Head(0, 1)])
    np.testing.assert_array_equal(some, every[[3, 1]])


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_packed_sequences_share_their_prefix_and_do_not_see_each_other(family):
    model, texts = tiny_model(family), [[5, 6, 7, 8], [5, 6, 9], [10, 6, 7], [5, 6]]
    batch = packed(texts)
    assert batch.shape == (1, 8)
    hidden = model.hidden(batch)[0]
    for ids, span in zip(texts, batch.spans, strict=True):
        torch.testing.assert_close(hidden[span.columns], model.hidden(padded([ids], causal=True))[0], atol=1e-4, rtol=0)


def test_chunks_cover_every_sequence_once_within_the_budget():
    texts = [[0] * length for length in (600, 3, 200, 200, 200, 5)]
    assert [(chunk.start, chunk.stop) for chunk in chunks(texts)] == [(0, 1), (1, 3), (3, 5), (5, 6)]


@pytest.mark.parametrize("cpu", ["AMD EPYC", "Intel Xeon"])
def test_fast_kernels_keep_outputs_and_gradients(monkeypatch, cpu):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": cpu}, raising=False)
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=600, n_embd=192, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    network = transformers.GPT2LMHeadModel(config).eval().requires_grad_(False)
    inputs = torch.randn(2, 24, 192, requires_grad=True)

    def run():
        logits = network(inputs_embeds=inputs).logits
        return logits, torch.autograd.grad(logits.square().mean(), inputs)[0]

    before = run()
    use_fast_kernels(network)
    torch.testing.assert_close(run(), before, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("family", "joined"),
    [
        ("gpt2", "The fox ran, quixotically."),
        ("llama", "<s> The fox ran, quixotically."),
        ("bert", "[CLS] the fox ran , quixotically .[SEP]"),
    ],
)
def test_token_strings_mark_the_starts_of_words(family, joined):
    tokenizer = tiny_model(family).tokenizer
    assert "".join(tokenizer.strings(tokenizer.encode("The fox ran, quixotically."))) == joined


def test_special_tokens_survive_truncation_and_bos_is_never_doubled():
    bert, llama = tiny_model("bert").tokenizer, tiny_model("llama").tokenizer
    assert bert.strings(bert.encode("the " * 20, 4)) == ["[CLS]", " the", " the", "[SEP]"]
    assert llama.encode("<s> the").count(1) == 1
    assert 1 not in load_model(Pretrained(path=source("llama").path, bos="never"), "cpu").tokenizer.encode("the")
    assert load_model(Pretrained(path=source("gpt2").path, bos="always"), "cpu").tokenizer.encode("the")[0] == 0


def test_the_fingerprint_follows_the_weights_and_not_their_type():
    halved = load_model(Pretrained(path=source("gpt2").path, dtype="bfloat16"), "cpu")
    assert halved.fingerprint == tiny_model("gpt2").fingerprint != load_model(source("gpt2", 1), "cpu").fingerprint


def _other_architecture(folder):
    (folder / "config.json").write_text(json.dumps({"model_type": "t5"}))


def _causal_bert(folder):
    (folder / "config.json").write_text(json.dumps({"model_type": "bert", "is_decoder": True}))


def configure(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


def _cut(name):
    return lambda folder: (folder / name).write_bytes((folder / name).read_bytes()[:100])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (_other_architecture, "is a t5 model. w2c takes"),
        (_causal_bert, "as an encoder only"),
        (lambda folder: configure(folder, n_layer=3), "lacks .* of its weights"),
        (lambda folder: configure(folder, n_layer="two"), "n_layer"),
        (_cut("tokenizer.json"), "tokenizer.json is damaged or cut short .* again"),
        (_cut("tokenizer_config.json"), "tokenizer_config.json is damaged"),
        (_cut("config.json"), "config.json is damaged"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "safetensors"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"junk"), "model.safetensors is damaged"),
        (lambda folder: [path.unlink() for path in folder.glob("tokenizer*")], "tokenizer"),
        (lambda folder: (folder / "tokenizer.json").write_text("{}"), "tokenizer.json is damaged"),
        (lambda folder: (folder / "config.json").unlink(), "config.json"),
        (shutil.rmtree, "not a folder"),
    ],
)
def test_a_bad_model_folder_is_refused(tmp_path, damage, message):
    folder = shutil.copytree(model_folder("gpt2"), tmp_path / "model")
    damage(folder)
    with pytest.raises(UserError, match=message):
        load_model(Pretrained(path=str(folder)), "cpu")


@pytest.mark.parametrize(
    "changes", [{"output_attentions": True}, {"return_dict": False}, {"scale_attn_by_inverse_layer_idx": True}]
)
def test_what_a_config_sets_is_honoured_or_harmless(tmp_path, changes):
    folder, (ids,) = shutil.copytree(model_folder("gpt2"), tmp_path / "model"), sequences("gpt2", [9])
    configure(folder, **changes)
    model = load_model(Pretrained(path=str(folder)), "cpu")
    plain = transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager", return_dict=True)
    expected = plain.requires_grad_(False)(torch.tensor([ids])).logits.log_softmax(-1)
    torch.testing.assert_close(model.log_probabilities(model.hidden(padded([ids], causal=True))), expected)


def test_a_repository_without_safetensors_is_refused_and_nobody_is_asked_to_convert_it(monkeypatch):
    asked = []
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    monkeypatch.setattr("transformers.modeling_utils.is_offline_mode", lambda: False)
    monkeypatch.setattr("transformers.modeling_utils.cached_file", lambda *_, **__: None)
    monkeypatch.setattr("transformers.modeling_utils.auto_conversion", lambda *names, **_: asked.append(names))
    with pytest.raises(UserError, match="safetensors"), loading("someone/model"):
        transformers.modeling_utils._get_resolved_checkpoint_files(
            "someone/model", None, None, True, None, False, download_kwargs={"revision": "main"}
        )
    assert not asked


def test_head_names():
    assert parse_heads(["L4H11", "l4h11", "L0H2"]) == [Head(4, 11), Head(0, 2)]
    with pytest.raises(UserError, match="Write L4H11"):
        parse_heads(["4.11"])
    with pytest.raises(UserError, match="L0H0 to L1H3"):
        tiny_model("gpt2").check_heads([Head(2, 0)], 8)
    with pytest.raises(UserError, match="64 positions"):
        tiny_model("gpt2").check_heads([Head(0, 0)], 65)
