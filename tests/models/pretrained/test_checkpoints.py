"""The model that is loaded is the user's, with every tensor and adapter, or it is refused."""

import copy
import json
import shutil
import sys
from dataclasses import replace

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.tiny_models import model_folder, plain_network, synthesise, tiny_model
from w2c.check.command import verify_run
from w2c.decompile.inputs import find_model
from w2c.decompile.source import Gpt2
from w2c.models.pretrained.batches import padded
from w2c.models.pretrained.loading import load_model
from w2c.models.pretrained.source import Pretrained, model_source
from w2c.models.small.batching import TokenBatch
from w2c.runs.errors import UserError

IDS = torch.tensor([[5, 9, 200, 9, 31, 7]])


def by_language_model_commands(model, **settings):
    in_memory = isinstance(model, torch.nn.Module)
    given = (model, tiny_model("gpt2").tokenizer.backend) if in_memory else Pretrained(path=str(model), **settings)
    loaded = load_model(model_source(given), "cpu")
    return loaded.log_probabilities(loaded.hidden(padded(IDS.tolist(), causal=loaded.causal)))


def by_decompile(model, **settings):
    given = model if isinstance(model, torch.nn.Module) else Gpt2(path=str(model), **settings)
    positions = torch.arange(IDS.shape[1])[None]
    network = find_model(given, None, None, "cpu").load()
    return network.logits(TokenBatch(IDS, positions, torch.ones_like(IDS).bool()), positions).log_softmax(-1)


@pytest.fixture(params=[by_language_model_commands, by_decompile])
def read(request):
    """A function from a folder or a model in memory to the log-probabilities that w2c computes for it."""
    return request.param


@pytest.fixture
def peft():
    return pytest.importorskip("peft")


def assert_same(found, model):
    with torch.no_grad():
        torch.testing.assert_close(found, model(IDS).logits.log_softmax(-1), atol=2e-4, rtol=0)


def edited(family, folder, added=None, rename=str, **config):
    shutil.copytree(model_folder(family), folder)
    tensors = {rename(key): value.clone() for key, value in load_file(folder / "model.safetensors").items()}
    save_file(tensors | (added or {}), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | config))
    return folder


def adapted(peft, family="llama", targets=("q_proj", "v_proj"), **options):
    torch.manual_seed(0)
    config = peft.LoraConfig(r=2, lora_alpha=6, target_modules=list(targets), **options)
    model = peft.get_peft_model(copy.deepcopy(plain_network(family)), config).eval()
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.2 * torch.randn_like(weight)
    assert not torch.allclose(model(IDS).logits, plain_network(family)(IDS).logits, atol=0.1)
    return model


@pytest.mark.parametrize(
    ("family", "key"),
    [
        ("llama", "model.layers.0.self_attn.q_norm.weight"),
        ("llama", "final_map.weight"),
        ("gpt2", "transformer.h.0.attn.bias_table"),
        ("gpt2", "transformer.h.2.attn.c_attn.bias"),
    ],
)
def test_a_tensor_that_would_be_dropped_is_named(read, tmp_path, family, key):
    with pytest.raises(UserError, match=f"has no place: {key}"):
        read(edited(family, tmp_path / "model", {key: torch.ones(4)}))


def test_old_buffers_and_a_prefix_on_every_name_change_nothing(read, tmp_path):
    masks = {"bias": torch.ones(1, 1, 8, 8).tril(), "masked_bias": torch.tensor(-1e4)}
    added = {f"net._orig_mod.transformer.h.0.attn.{name}": value for name, value in masks.items()}
    assert_same(read(edited("gpt2", tmp_path / "a", added, "net._orig_mod.{}".format)), plain_network("gpt2"))
    added = {"model.model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(2)}
    assert_same(read(edited("llama", tmp_path / "b", added, "model.{}".format)), plain_network("llama"))


def test_an_encoders_other_heads_are_not_in_the_way(tmp_path):
    added = {key: torch.ones(2) for key in ("bert.pooler.dense.bias", "cls.seq_relationship.bias", "classifier.bias")}
    folder = edited("bert", tmp_path / "model", added, architectures=["BertForSequenceClassification"])
    assert_same(by_language_model_commands(folder), plain_network("bert"))


def test_an_output_layer_is_used_even_if_the_config_says_that_it_is_tied(read, tmp_path):
    model = copy.deepcopy(plain_network("gpt2"))
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.flip(0))
    assert_same(read(edited("gpt2", tmp_path / "model", {"lm_head.weight": model.lm_head.weight.data})), model)
    assert_same(read(model), model)


def test_shards_are_read(read, tmp_path):
    plain_network("llama").save_pretrained(tmp_path, max_shard_size="40KB")
    tiny_model("llama").tokenizer.backend.save_pretrained(tmp_path)
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    assert_same(read(tmp_path), plain_network("llama"))


def test_a_models_own_code_is_named_and_not_passed_over(read, tmp_path):
    folder = edited("llama", tmp_path / "model", auto_map={"AutoModelForCausalLM": "modeling_mine.Mine"})
    with pytest.raises(UserError, match=r"its own code .*modeling_mine\.Mine"):
        read(folder)
    assert_same(by_language_model_commands(folder, ignore_custom_code=True), plain_network("llama"))


def test_a_revision_is_that_of_every_file(read, monkeypatch, tmp_path):
    from huggingface_hub.errors import EntryNotFoundError

    def download(name, file, revision=None):
        if not (path := model_folder("gpt2", {"early": 0, None: 1}[revision]) / file).exists():
            raise EntryNotFoundError(file)
        return path

    def redirect(own):
        return lambda name, revision, **options: own(download(name, "config.json", revision).parent, **options)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    for loader in (transformers.AutoConfig, transformers.AutoTokenizer):
        monkeypatch.setattr(loader, "from_pretrained", redirect(loader.from_pretrained))
    model = plain_network("gpt2")
    assert_same(read("someone/model", revision="early"), model)
    network = find_model(Pretrained(path="someone/model", revision="early"), None, None, "cpu").load()
    assert torch.equal(network.description.embedding, model.transformer.wte.weight)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_rslora": True, "use_dora": True, "modules_to_save": ["lm_head"]},
        {"family": "gpt2", "targets": ["c_attn", "wte"], "fan_in_fan_out": True},  # Its output layer is tied to wte.
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapter_is_merged_wherever_it_is(read, peft, tmp_path, options):
    model, base = adapted(peft, **options), model_folder(options.get("family", "llama"))
    before = model(IDS).logits
    assert_same(read(model), model)
    assert torch.equal(model(IDS).logits, before)
    model.peft_config["default"].base_model_name_or_path = "../base"
    for name in ("base", "both"):
        shutil.copytree(base, tmp_path / name)
    for name in ("alone", "both"):
        model.save_pretrained(tmp_path / name)
        assert_same(read(tmp_path / name), model)


def test_an_adapter_that_transformers_injected_is_merged(read, peft, tmp_path):
    expected, model = adapted(peft), copy.deepcopy(plain_network("llama"))
    expected.save_pretrained(tmp_path)
    model.load_adapter(str(tmp_path))
    assert_same(read(model), expected)


def test_an_adapter_that_is_not_whole_or_has_no_base_is_refused(read, peft, tmp_path, monkeypatch):
    model = adapted(peft)
    model.save_pretrained(tmp_path)
    file = tmp_path / "adapter_model.safetensors"
    tensors = {key: value.clone() for key, value in load_file(file).items()}
    for changed, message in [
        (dict(list(tensors.items())[1:]), "lacks 1 of its weights"),
        (tensors | {"base_model.model.gate.weight": torch.ones(2)}, "fit no layer .*gate.weight"),
    ]:
        save_file(changed, file)
        with pytest.raises(UserError, match=message):
            read(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(UserError, match="'lora' extra"):
        patch.setitem(sys.modules, "peft", None)
        read(tmp_path)
    model.peft_config["default"].base_model_name_or_path = str(tmp_path / "gone")
    model.save_pretrained(tmp_path, save_embedding_layers=False)
    with pytest.raises(UserError, match=r"is a LoRA adapter, and its base model .*gone"):
        read(tmp_path)


def test_factors_among_the_weights_need_their_scale(read, peft, tmp_path):
    torch.manual_seed(0)
    down, up, layer = torch.randn(2, 16), 0.1 * torch.randn(48, 2), "transformer.h.1.attn.c_attn"
    folder = edited("gpt2", tmp_path / "model", {f"{layer}.lora_A": down, f"{layer}.lora_B": up})
    with pytest.raises(UserError, match=rf"{layer}\.lora_A.*model\.lora_alpha"):
        read(folder)
    model = copy.deepcopy(plain_network("gpt2"))
    assert_same(read(folder, lora_alpha=0), model)
    model.get_submodule(layer).weight += 3 / 2 * (up @ down).T
    assert_same(read(folder, lora_alpha=3), model)


def test_the_whole_state_of_a_peft_model_is_read(read, peft, tmp_path):
    model, folder = adapted(peft), edited("llama", tmp_path / "model")
    save_file(model.state_dict(), folder / "model.safetensors")
    assert_same(read(folder, lora_alpha=6), model)


@pytest.mark.parametrize("target", ["v_proj", "lm_head"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_verify_covers_the_adapter(peft, tmp_path, target):
    adapted(peft, targets=[target]).save_pretrained(tmp_path / "adapter")
    run = synthesise("llama", tmp_path / "run", model=tmp_path / "adapter", heads=["L1H0"])
    assert verify_run(run.path, device="cpu").holds
    with pytest.raises(UserError, match="made for another model"):
        verify_run(run.path, model=str(model_folder("llama")), device="cpu")


class Reversed(transformers.LlamaForCausalLM):
    def forward(self, *args, **kwargs):
        output = super().forward(*args, **kwargs)
        return replace(output, logits=output.logits.flip(-1))


class Renamed(transformers.LlamaForCausalLM):
    pass


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_model_in_memory_is_compared_with_its_own_forward_pass(read, dtype):
    def load(kind):
        return kind.from_pretrained(model_folder("llama"), dtype=dtype)

    hooked, patched = load(Renamed), load(Renamed)
    hooked.model.layers[0].mlp.register_forward_hook(lambda _, __, output: 0.9 * output)
    patched.model.layers[1].mlp.forward = torch.zeros_like
    for model in (load(Reversed), hooked, patched):
        with pytest.raises(UserError, match="hook"):
            read(model)
    assert read(load(Renamed)).isfinite().all()


def test_the_cases_with_lora_give_the_next_number_after_the_previous_token(peft, shared):
    ids, positions = torch.tensor([[3, 0, 5, 2, 2, 4]]), torch.arange(6)[None]
    for name, settings in [("lora_inside", {"lora_alpha": 6}), ("adapter_only", {})]:
        network = find_model(Gpt2(path=str(shared / "cases/models" / name), **settings), None, None, "cpu").load()
        found = network.logits(TokenBatch(ids, positions, torch.ones_like(ids).bool()), positions).argmax(-1)
        assert found[0, 1:].tolist() == ((ids[0, :-1] + 1) % 6).tolist()


@pytest.mark.parametrize("change", ["masks a token", "differs late", "gives NaN"])
def test_a_forward_pass_that_seldom_differs_is_refused(read, change):
    class Own(transformers.GPT2LMHeadModel):
        def forward(self, input_ids, **options):
            mask = (input_ids != 77) if change == "masks a token" else None
            output = super().forward(input_ids, attention_mask=mask)
            output.logits[:, 60:] *= {"masks a token": 1, "differs late": -1, "gives NaN": float("nan")}[change]
            return output

    torch.manual_seed(0)
    size = {"vocab_size": 400, "n_positions": 64, "n_embd": 16, "n_layer": 1, "n_head": 2, "initializer_range": 0.3}
    with pytest.raises(UserError, match="own logits differ"):
        read(Own(transformers.GPT2Config(**size)).eval())


@pytest.mark.parametrize("field", [{"use_alibi": True}, {"residual_multiplier": 0.2}])
def test_a_config_field_that_transformers_would_not_read_is_named(read, tmp_path, field):
    with pytest.raises(UserError, match=next(iter(field))):
        read(edited("gpt2", tmp_path / "model", **field))


def test_an_adapter_without_its_config_is_not_passed_over(read, tmp_path):
    save_file({"a": torch.zeros(1)}, edited("gpt2", tmp_path / "model") / "adapter_model.safetensors")
    with pytest.raises(UserError, match="adapter without its"):
        read(tmp_path / "model")
