import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.tiny_models import FAMILIES, heads_run, tiny_model
from w2c.models.pretrained.record import ModelEntry
from w2c.runs.errors import UserError
from w2c.runs.journal import MemoryJournal
from w2c.runs.migrate.synth_heads import keep_spelling
from w2c.runs.store import load_run

FORMAT_1 = Path(__file__).parents[2] / "fixtures" / "runs" / "heads"


def _shift_ids(tokenizer):
    vocabulary = tokenizer["model"]["vocab"]
    first, *others = vocabulary
    tokenizer["model"]["vocab"] = dict(zip([first, *others[1:], others[0]], vocabulary.values(), strict=True))


def _drop_a_merge(tokenizer):
    del tokenizer["model"]["merges"][-1]


def _lower_case(tokenizer):
    tokenizer["normalizer"] = {"type": "Lowercase"}


def with_tokenizer(run, change, folder):
    path = shutil.copytree(run, folder / "run") / "model" / "tokenizer.json"
    tokenizer = json.loads(path.read_text(encoding="utf-8"))
    change(tokenizer)
    path.write_text(json.dumps(tokenizer), encoding="utf-8")
    return load_run(folder / "run")


@pytest.mark.parametrize("family", FAMILIES)
def test_a_kept_model_comes_back_with_the_same_tokenizer(family):
    run = heads_run(family)
    assert ModelEntry.of(run).reopen(run, "cpu").tokenizer.fingerprint == tiny_model(family).tokenizer.fingerprint


@pytest.mark.parametrize(
    ("released", "change"), [(False, _shift_ids), (False, _drop_a_merge), (False, _lower_case), (True, _shift_ids)]
)
def test_a_changed_tokenizer_is_refused(tmp_path, released, change):
    run = with_tokenizer(FORMAT_1 if released else heads_run("gpt2").path, change, tmp_path)
    with pytest.raises(UserError, match="another tokenizer"):
        ModelEntry.of(run).load(run, "cpu")


def test_a_new_run_cannot_do_without_its_tokenizer_fingerprint():
    run = heads_run("gpt2")
    with pytest.raises(UserError, match="tokenizer_fingerprint"):
        ModelEntry.of(run).model_copy(update={"tokenizer_fingerprint": None}).load(run, "cpu")


def test_distinct_tokens_are_distinct_strings_but_a_released_run_keeps_its_spelling():
    words, run = tiny_model("gpt2").tokenizer, load_run(FORMAT_1)
    assert len(set(words.strings(range(len(words.backend))))) == len(words.backend)
    assert words.strings(words.encode("中")) == ["<0xE4>", "<0xB8>", "<0xAD>"]
    assert ModelEntry.of(run).load(run, "cpu").tokenizer.strings(words.encode("中")) == ["\ufffd"] * 3


@pytest.mark.parametrize("begun_before", [False, True])
def test_a_run_that_the_release_began_goes_on_with_its_spelling(begun_before):
    model, journal = SimpleNamespace(tokenizer=SimpleNamespace(names_bytes=True)), MemoryJournal()
    for _ in range(2):
        if begun_before:
            journal.bind("the inputs")
        keep_spelling(model.tokenizer, journal)
        journal.bind("the inputs")
    assert model.tokenizer.names_bytes != begun_before
