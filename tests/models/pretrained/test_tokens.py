"""Tokenizers and checkpoints as they are really saved."""

import json
import shutil

import pytest
import safetensors.torch
import transformers
from tokenizers import processors

from tests.tiny_models import evaluate, heads_run, model_folder, synthesise, tiny_model
from w2c.models.pretrained.loading import load_model
from w2c.models.pretrained.source import Pretrained
from w2c.runs.errors import UserError
from w2c.tasks.chat import chat_document, chat_messages
from w2c.tasks.text import BundledText, TextFile

CHAT = [
    {"role": "user", "content": "Who ran?"},
    {"role": "assistant", "content": [{"type": "text", "text": "The fox."}]},
]


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(model_folder("gpt2"), tmp_path / "model")


def load(folder, **settings):
    return load_model(Pretrained(path=str(folder), **settings), "cpu")


def jsonl(path, records):
    path.write_text("\n".join(map(json.dumps, records)))
    return TextFile(path=path, max_tokens=16)


def test_the_weights_of_a_compiled_model_load(folder):
    weights = safetensors.torch.load_file(model_folder("gpt2") / "model.safetensors")
    renamed = {f"_orig_mod.{name}": weight for name, weight in weights.items()}
    safetensors.torch.save_file(renamed, folder / "model.safetensors", {"format": "pt"})
    assert load(folder).fingerprint == tiny_model("gpt2").fingerprint


def test_an_added_token_without_weights_matters_only_in_a_text_that_holds_it(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"pad_token": "[PAD]"})
    tokenizer.save_pretrained(folder)
    words = load(folder).tokenizer
    assert words.encode("The fox") == tiny_model("gpt2").tokenizer.encode("The fox")
    with pytest.raises(UserError, match=r"'\[PAD\]', for which the model has no weights"):
        words.encode("The [PAD]")


def test_a_decoder_starts_a_text_as_its_tokenizer_does(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_folder("bert"))
    marks = [(name, tokenizer.convert_tokens_to_ids(name)) for name in ("[CLS]", "[SEP]")]
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", special_tokens=marks)
    tokenizer.save_pretrained(folder)
    for bos, expected in {"auto": ["[CLS]", " the"], "always": ["[CLS]", " the"], "never": [" the"]}.items():
        words = load(folder, bos=bos).tokenizer
        assert words.strings(words.encode("the")) == expected


def test_a_conversation_goes_through_the_chat_template(folder, tmp_path):
    (document,) = jsonl(tmp_path / "chat.jsonl", [{"messages": CHAT}]).sample(5, 0)
    with pytest.raises(UserError, match="no chat template"):
        tiny_model("gpt2").tokenizer.encode(document)
    (folder / "chat_template.jinja").write_text(
        "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}|{% endfor %}"
        "{% if messages[0].role != 'user' %}{{ raise_exception('Users speak first.') }}{% endif %}"
    )
    words = load(folder, bos="always").tokenizer
    assert "".join(words.strings(words.encode(document))) == "<|endoftext|>user: Who ran?|assistant: The fox.|"
    with pytest.raises(UserError, match="Users speak first"):
        words.encode(*jsonl(tmp_path / "chat.jsonl", [{"messages": CHAT[::-1]}]).sample(5, 0))
    with pytest.raises(UserError, match=r'line 2: "messages" must be'):
        jsonl(tmp_path / "chat.jsonl", [{"messages": CHAT}, {"messages": ["Hello"]}]).sample(5, 0)


def test_a_chat_template_does_not_see_the_clock(folder, tmp_path):
    (document,) = jsonl(tmp_path / "chat.jsonl", [{"messages": CHAT}]).sample(5, 0)
    (folder / "chat_template.jinja").write_text("{{ strftime_now('%d %b %Y %H:%M') }} {{ messages[0].content }}")
    words = load(folder).tokenizer
    assert "".join(words.strings(words.encode(document))) == "26 Jul 2024 00:00 Who ran?"


def test_the_text_of_any_part_is_kept_and_a_call_of_a_tool_needs_no_content():
    parts = [{"type": "input_text", "text": "Who "}, {"type": "image_url"}, {"type": "text", "text": "ran?"}]
    messages = [{"role": "user", "content": parts}, {"role": "assistant", "tool_calls": []}]
    assert [message["content"] for message in chat_messages(chat_document(messages, "here"))] == ["Who ran?", ""]


def test_documents_that_differ_too_late_are_refused_with_the_key_to_change(tmp_path):
    opening, *others = BundledText().sample(12, 0)
    task = jsonl(tmp_path / "same.jsonl", [{"text": f"{opening} {other}"} for other in others])
    message = r"11 documents of same\.jsonl all share their first 16 tokens.*task\.max_tokens"
    with pytest.raises(UserError, match=message):
        synthesise("gpt2", tmp_path / "run", task=task)
    with pytest.raises(UserError, match=message):
        evaluate(heads_run("gpt2").path, tmp_path / "run", task=task)
