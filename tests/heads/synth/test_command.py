import json
import re
import subprocess
import sys
from dataclasses import dataclass
from itertools import product
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from tests.tiny_models import FAMILIES, PREVIOUS_TOKEN, heads_run, model_folder, plain_network, synthesise, tiny_model
from w2c.heads.evidence import Synthesis
from w2c.heads.record import read_programs
from w2c.heads.search.backend import RuleSearch
from w2c.heads.synth.documents import DocumentCounts, split_documents
from w2c.models.pretrained.model import LanguageModel
from w2c.runs.errors import UserError
from w2c.runs.journal import Journal
from w2c.tasks.text import BundledText, TextFile


@pytest.mark.parametrize("family", FAMILIES)
def test_the_reported_iou_is_that_of_the_emitted_file_against_transformers(family):
    run = heads_run(family)
    documents = json.loads((run.path / "documents.json").read_text())["scored"]
    attentions = [plain_network(family)(torch.tensor([ids]), output_attentions=True).attentions for ids in documents]
    for layer, head in product(range(2), range(4)):
        name, namespace, scores = f"L{layer}H{head}", {}, []
        exec((run.path / "programs" / f"{name}.py").read_text(), namespace)
        for ids, attention in zip(documents, attentions, strict=True):
            actual = attention[layer][0, head].numpy()
            predicted = namespace["attend"](tiny_model(family).tokenizer.strings(ids))
            scores.append(np.minimum(predicted, actual).sum() / np.maximum(predicted, actual).sum())
        figures = run.metrics["heads"][name]
        assert figures["iou"] == pytest.approx(np.mean(scores), abs=1e-5)
        assert namespace["__doc__"].startswith(figures["summary"])
    assert (len(run.metrics["heads"]), run.metrics["rejected"]) == (8, {})
    assert run.metrics["long_test"]["mean_tokens"] == 40


@dataclass(frozen=True)
class OwnBackend:
    def synthesise(self, evidence, seed, journal):
        good, broken, _ = evidence.heads
        return Synthesis(
            {good: f'"""Mine."""; from __future__ import annotations\n{PREVIOUS_TOKEN}', broken: "("}, {}, {}
        )


def test_a_back_end_of_ones_own_gives_files_that_run_and_a_reason_for_every_other_head(tmp_path):
    run = synthesise("gpt2", tmp_path, backend=OwnBackend(), heads=["L0H0", "L0H1", "L1H0"])
    (code,) = read_programs(run.path / "programs").values()
    compile(code, "L0H0.py", "exec")
    assert "Mine." not in code
    assert list(run.metrics["rejected"]) == ["L0H1", "L1H0"]
    assert "2 of 3 heads" in run.metrics["explanation"]
    assert re.search("L0H1 has a syntax error.* L1H0 got no program", run.metrics["cautions"][-1])


def test_emitted_files_pass_ruff():
    for command in (["check"], ["format", "--check"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--isolated", "--no-cache", heads_run("gpt2").path / "programs"]
        assert subprocess.run(ruff, capture_output=True, check=False).returncode == 0


@pytest.mark.parametrize(("size", "expected"), [(7, (4, 1, 2)), (60, (30, 9, 21))])
def test_a_small_text_is_split_into_separate_documents(size, expected):
    task, tokenizer = BundledText(max_tokens=16), tiny_model("gpt2").tokenizer
    texts = task.sample(size, 0)
    split = split_documents([*texts, texts[0] + " The same start.", "a"], task, DocumentCounts(), tokenizer, 40)
    parts = (split.fitting, split.choosing, split.test)
    assert tuple(map(len, parts)) == expected
    assert len({ids[:16] for part in parts for ids in part}) == size


@pytest.mark.parametrize("stop", ["rules-L0H2", "test-0"])
def test_an_interrupted_run_goes_on_to_the_same_programs(tmp_path, monkeypatch, stop):
    expected, put, written = heads_run("gpt2"), Journal.put, []

    def interrupt(journal, key, value):
        put(journal, key, value)
        written.append(key)
        if key == stop:
            raise KeyboardInterrupt

    monkeypatch.setattr(Journal, "put", interrupt)
    with pytest.raises(KeyboardInterrupt):
        synthesise("gpt2", tmp_path)
    run = synthesise("gpt2", None, checkpoint=tmp_path, documents=None)  # It keeps its counts, whatever the defaults.
    assert read_programs(run.path / "programs") == read_programs(expected.path / "programs")
    assert run.metrics["test"] == pytest.approx(expected.metrics["test"])
    assert len(written) == len(set(written))


def test_a_resumed_run_keeps_the_settings_of_its_search(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "put", Mock(side_effect=KeyboardInterrupt))
        synthesise("gpt2", tmp_path, backend=RuleSearch(max_rules=1))
    assert synthesise("gpt2", None, checkpoint=tmp_path).metrics["max_rules"] == 1


def test_two_cores_find_the_same_programs_as_one(tmp_path, monkeypatch):
    found = []
    for cores in (1, 2):
        monkeypatch.setattr(LanguageModel, "cores", cores)
        found.append(read_programs(synthesise("gpt2", tmp_path / str(cores)).path / "programs"))
    assert found[0] == found[1]


def test_bad_input_is_refused_and_leaves_nothing(tmp_path):
    (tmp_path / "short.txt").write_text("One line.\n" * 50)
    with pytest.raises(UserError, match="too little text"):
        synthesise("gpt2", tmp_path / "run", task=TextFile(path=tmp_path / "short.txt"))
    with pytest.raises(UserError, match="no head L2H0"):
        synthesise("gpt2", tmp_path / "run", heads=["L2H0"])
    assert not (tmp_path / "run").exists()


def test_both_commands_from_the_command_line(cli, tmp_path):
    text = tmp_path / "my text (1).txt"
    text.write_text("\n".join(BundledText().sample(12, 0)))
    task = ("task=text", f"task.path={text}", "task.max_tokens=12")
    made = cli("synth-heads", f"model.path={model_folder('gpt2')}", *task, "heads=[L0H1,L1H0]", "hydra.run.dir=made")
    assert made.returncode == 0, made.stderr
    assert "def attend(tokens" in made.stdout
    swapped = cli(
        "replace-eval", "programs=made", *task, "fractions=[0.5]", "baselines=[uniform]", "hydra.run.dir=used"
    )
    assert swapped.returncode == 0, swapped.stderr
    assert sorted(json.loads((tmp_path / "used" / "metrics.json").read_text())["order"]) == ["L0H1", "L1H0"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu(tmp_path):
    on_gpu = synthesise("llama", tmp_path, device="cuda").metrics["test"]
    assert on_gpu["text_blind"] == pytest.approx(heads_run("llama").metrics["test"]["text_blind"], abs=1e-3)
