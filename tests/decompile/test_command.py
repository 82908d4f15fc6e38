import itertools
import json
import re
import runpy
import shutil
import subprocess
import sys

import pytest
import torch

from tests.decompile.planted import BOS, gpt2, planted_induction, planted_rotary, planted_twins, write_repeats
from tests.decompile.toys import lens_weights
from w2c.check.command import verify_run
from w2c.decompile import extraction
from w2c.decompile.backends import Pruner
from w2c.decompile.command import decompile_model
from w2c.decompile.prune.staged import Attempt
from w2c.decompile.training import Trainer
from w2c.report.page import run_page
from w2c.runs import journal
from w2c.runs.catalog import configure
from w2c.runs.errors import UserError
from w2c.runs.settings import settings

SMALL = {"fit_sequences": 96, "validation_sequences": 96, "test_sequences": 60}


def decompile(folder, model, backend="greedy", special=(BOS,), vocab=None, sequences=360, **options):
    if not (folder / "model").exists():
        model.save_pretrained(folder / "model")
    data = write_repeats(folder / "data.jsonl", sequences)
    task = configure("task", "sequences", path=data, special=special, vocab=vocab)
    source = configure("model", "small_gpt2", path=str(folder / "model"))
    return decompile_model(task, source, backend, **{"run_dir": folder / "run"} | SMALL | options)


def code(run):
    return (run.path / "program.py").read_text()


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return decompile(tmp_path_factory.mktemp("planted"), planted_induction())


def test_a_planted_program_comes_back(planted):
    assert (planted.verdict, planted.metrics["match"], planted.metrics["program_accuracy"]) == ("symbolic", 1, 1)
    assert planted.metrics["program"]["lines"] == 5
    assert planted.metrics["program"]["heads"] == {"previous_token": ["L0H0"], "matching_token": ["L1H0"]}
    assert planted.metrics["swap_agreement"] == planted.metrics["headline"]["swap agreement"] > 0.8
    assert f"Its swap agreement is {planted.metrics['swap_agreement']:.2f}" in " ".join(code(planted).split())
    assert "# Head L1H0. Fetch token" in code(planted)
    assert "(k == q - 1)" in code(planted)
    assert "select(q=token, k=previous_token" in code(planted)


def test_a_symbolic_program_stands_alone_and_passes_ruff(planted, tmp_path):
    shutil.copy(planted.path / "program.py", tmp_path)
    assert runpy.run_path(str(tmp_path / "program.py"))["run"]([BOS, 3, 1, 2, 3], 4)[-1].argmax() == 1
    for check in (["check", "--select=E4,E7,E9,F,I"], ["format", "--check"]):
        command = [sys.executable, "-m", "ruff", *check, "--isolated", "--no-cache", "program.py"]
        assert subprocess.run(command, cwd=tmp_path, check=False).returncode == 0


def test_the_program_follows_the_network_and_not_the_labels(tmp_path):
    run = decompile(tmp_path, planted_induction(shift=2), backend="gates")
    assert (run.verdict, run.metrics["match"], run.metrics["program_accuracy"]) == ("symbolic", 1, 0)
    assert "(k == q - 2)" in code(run)


def test_a_search_out_of_time_ends_with_its_front_and_no_success(tmp_path):
    model = gpt2(spread=0.6, vocab_size=14, n_positions=16, n_layer=3, n_head=2, n_embd=16)
    run = decompile(tmp_path, model, max_minutes=1e-6)
    assert (run.verdict, run.metrics["failed_stage"], run.metrics["program"]) == ("failed", "pruning", None)
    assert run.metrics["front"][-1]["match"] == 1  # The exact translation.
    assert verify_run(run.path).holds
    assert "ran out of time" in run_page(run)
    circuit = run.metrics["circuit"]
    assert (circuit["match"], circuit["file"]) == (1, None)
    assert "L2H1 query" in circuit["edges"] and "L2H1 query" in run_page(run)


def test_a_random_network_has_a_front_but_no_short_program(tmp_path, monkeypatch):
    monkeypatch.setattr(extraction, "MAX_LINES", 5)
    monkeypatch.setattr(extraction, "draft_programs", lambda *_: [])
    monkeypatch.setattr(Attempt, "advance", lambda self, state: iter(()))
    model = gpt2(spread=0.9, vocab_size=14, n_positions=16, n_layer=1, n_head=2, n_embd=4)
    run = decompile(tmp_path, model, finetune_steps=0)
    assert run.verdict == "failed"
    assert run.metrics["front"][0]["lines"] <= run.metrics["program"]["lines"] <= 6
    assert run.metrics["details"][0].startswith("The best match found at each number of lines: ")
    circuit = run.path / run.metrics["circuit"]["file"]
    scored = decompile(tmp_path, model, program=circuit, run_dir=tmp_path / "scored")
    assert scored.metrics["match"] > 0.9 > run.metrics["match"]


@pytest.mark.parametrize(("layers", "lines"), [(1, 3), (2, 5)])
def test_a_planted_rotary_circuit_comes_back_from_memory(tmp_path, layers, lines):
    task = configure("task", "sequences", path=write_repeats(tmp_path / "data.jsonl"))
    run = decompile_model(task, planted_rotary(layers), run_dir=tmp_path / "run", **SMALL)
    assert (run.verdict, run.metrics["match"], run.metrics["program"]["lines"]) == ("symbolic", 1, lines)
    assert re.search(r"at_previous = select\(k=distance, op=lambda k: \d+ \* \(k == 1\)\)", code(run))
    assert ("select(q=token, k=previous_token" in code(run)) == (layers == 2)
    assert verify_run(run.path).holds


def test_a_file_with_two_way_attention_and_few_outputs_is_decompiled_verified_and_shown(tmp_path):
    """Its one head takes the mean over all but the padding, and the logits say whether 2 or 3 is the commoner."""
    weights = {name: 0 * one for name, one in lens_weights(heads=1, norm="", mlp=False, outputs=2).items()}
    weights["embed.W_E"][[1, 2, 3], 0] = torch.tensor([9.0, 1.0, -1.0])
    weights["blocks.0.attn.W_V"][0, 0, 0] = weights["blocks.0.attn.W_O"][0, 0, 1] = 1
    weights["unembed.W_U"][1, 1] = 30
    torch.save(weights, tmp_path / "toy.pt")
    words = [[0, *word, 1, 1] for size in (5, 7) for word in itertools.product((2, 3), repeat=size)]
    records = [
        {"input_ids": ids, "target": [int(ids.count(2) > ids.count(3))] + [None] * (len(ids) - 1)} for ids in words
    ]
    (tmp_path / "data.json").write_text(json.dumps(records))
    model = configure("model", "small_gpt2", path=str(tmp_path / "toy.pt"), causal=False, pad_token=1)
    run = decompile_model(configure("task", "sequences", path=tmp_path / "data.json"), model, run_dir=tmp_path / "run")
    assert (run.verdict, run.metrics["match"], run.metrics["model_accuracy"]) == ("symbolic", 1, 1)
    assert all(text in code(run) for text in ("aggregate(v=token, both_ways=True)", "outputs=2", "padding=1"))
    (tmp_path / "toy.pt").unlink()
    assert verify_run(run.path).holds
    assert "both_ways" in run_page(run)

    # The logits are read at the first token, so an input that is cut off there would show no difference.
    (run.path / "program.py").write_text(code(run).replace(", both_ways=True", ""))
    shown = verify_run(run.path).counterexample
    assert (shown["input_ids"] in words, shown["position"]) == (True, 0)
    assert shown["model"] != shown["program"]


def test_swaps_bring_back_the_heads_that_the_outputs_do_not_need(tmp_path, monkeypatch):
    task = configure("task", "sequences", path=write_repeats(tmp_path / "data.jsonl"))

    monkeypatch.setattr("w2c.decompile.circuit.scoring.HEAVY", 0)
    monkeypatch.setattr(extraction, "read_exactly", lambda *_, **__: None)  # As for a trained model.

    def run_on(cores, **options):
        monkeypatch.setattr(torch, "get_num_threads", lambda: cores)
        monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
        return decompile_model(task, planted_twins(), run_dir=tmp_path / str(cores), overwrite=True, **SMALL | options)

    outputs_only = run_on(1, min_swap_agreement=0)
    assert (outputs_only.metrics["match"], outputs_only.metrics["program"]["lines"]) == (1, 3)
    assert outputs_only.metrics["swap_agreement"] < 0.5
    assert "It reproduces the outputs only" in " ".join(code(outputs_only).split())
    faithful = run_on(1, min_swap_agreement=0.8)
    assert faithful.verdict != "failed"
    assert [(swap["changed"], len(swap["aggregates"])) for swap in faithful.metrics["swaps"]] == [(0, 1)] * 3
    assert code(run_on(2, min_swap_agreement=0.8)) == code(faithful)


def test_a_small_llama_is_trained_and_tested_on_other_tokens(tmp_path):
    task = configure("task", "bin_majority", max_length=12)
    model = configure("model", "small_llama", layers=1, width=8, max_steps=6, batch_size=6)
    run = decompile_model(task, model, max_minutes=1e-6, run_dir=tmp_path, **SMALL)
    assert json.loads((run.path / "config.json").read_text())["model_type"] == "llama"
    assert run.config["task"]["random_offsets"] is False
    assert run.metrics["model"]["trained"]


def test_a_killed_search_goes_on_without_the_original_model(tmp_path, monkeypatch, planted):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(journal, "SECONDS_BETWEEN_SAVES", -1)
        patch.setattr(extraction, "draft_programs", interrupt)
        decompile(tmp_path, planted_induction())
    for file in (tmp_path / "model").iterdir():
        file.unlink()
    monkeypatch.setattr(Attempt, "start", interrupt)
    run = decompile(tmp_path, None, checkpoint=tmp_path / "run")
    assert run.metrics["resumed"]
    assert code(run) == code(planted)
    assert not (run.path / "progress").exists()


def test_a_killed_run_does_not_go_on_with_other_sequences(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Attempt, "start", interrupt)
    with pytest.raises(KeyboardInterrupt):
        decompile(tmp_path, planted_induction())
    held_out = (tmp_path / "run/test.jsonl").read_text()
    with pytest.raises(UserError, match="sequences have changed"):
        decompile(tmp_path, None, sequences=361, checkpoint=tmp_path / "run")
    assert (tmp_path / "run/test.jsonl").read_text() == held_out


def test_killed_training_ends_with_the_same_weights(tmp_path, monkeypatch):
    task = configure("task", "tomita4", max_length=9)
    model = configure("model", "small_gpt2", layers=1, width=8, max_steps=12, batch_size=6)
    options = {"finetune_steps": 0, "max_minutes": 1e-6, **SMALL}
    monkeypatch.setattr("w2c.decompile.training.ROUND_STEPS", 4)
    whole = decompile_model(task, model, run_dir=tmp_path / "whole", **options)
    train_round = Trainer.train_round

    def dies_later(trainer):
        if trainer.step:
            raise KeyboardInterrupt
        return train_round(trainer)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "train_round", dies_later)
        decompile_model(task, model, run_dir=tmp_path / "killed", **options)
    resumed = decompile_model(task, model, checkpoint=tmp_path / "killed", **options)
    assert json.loads((resumed.path / "training.json").read_text())["steps"] == 12
    for name in ("training.json", "model.safetensors"):
        assert (resumed.path / name).read_bytes()[-2000:] == (whole.path / name).read_bytes()[-2000:]


def test_token_names_stay_text_on_the_page(tmp_path):
    vocab = ("</script>", "$x$", '"""', *map(str, range(10)), "<b>\nbos")
    run = decompile(tmp_path, planted_induction(), vocab=vocab)
    assert run.verdict == "symbolic"
    assert "</script>" not in run_page(run)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "llama"}, "num_hidden_layers as None"),
        ({"model_type": "bert"}, "can be decompiled are gpt2, gpt_neo"),
        ({"model_type": "gpt2", "architectures": ["GPT2ForSequenceClassification"]}, "needs a GPT2LMHeadModel"),
        ({"model_type": "gpt2"}, "too large to decompile: it has 12 layers"),
        ({"model_type": "gpt2", "n_layer": "two"}, "not a size"),
        ({"model_type": "gpt2", "n_layer": 1, "n_embd": 24, "vocab_size": 9}, "vocabulary of 9 tokens"),
    ],
)
def test_unsuitable_models_are_refused_before_any_weight_is_read(tmp_path, config, cause):
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "model.safetensors").write_text("not read")
    with pytest.raises(UserError, match=cause):
        decompile_model("dyck2", configure("model", "small_gpt2", path=str(tmp_path)), run_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_damaged_weights_and_a_missing_model_are_refused(tmp_path):
    gpt2(vocab_size=6, n_positions=152).save_pretrained(tmp_path)
    (tmp_path / "model.safetensors").write_text("cut off")
    with pytest.raises(UserError, match="is damaged or cut short"):
        decompile_model(
            "dyck2", configure("model", "small_gpt2", path=str(tmp_path)), run_dir=tmp_path / "run", **SMALL
        )
    with pytest.raises(UserError, match=r"Give model\.path"):
        decompile_model(configure("task", "sequences", path=write_repeats(tmp_path / "data.jsonl")))


def test_a_published_dyck_model_shows_its_depth_threshold(shared, tmp_path):
    model = configure("model", "small_gpt2", path=str(shared / "models/dyck2-1l1h16d"))
    run = decompile_model("dyck2", model, min_swap_agreement=0, run_dir=tmp_path / "run", **SMALL)
    assert "reproduces the outputs only" in run.metrics["explanation"]
    assert run.verdict == "symbolic"
    assert "# a may follow if count(a) - count(b) < " in code(run)
    after = runpy.run_path(str(run.path / "program.py"))["run"]([2, 0, 0, 1])
    assert (after[:, 0] > 0).tolist() == [True, True, False, True]


def test_a_constant_model_is_called_so_whatever_outputs_its_config_asks_for(tmp_path):
    model = gpt2(vocab_size=14, n_positions=16, tie_word_embeddings=False)
    model.transformer.ln_f.weight.zero_()
    model.transformer.ln_f.bias.fill_(1)
    model.lm_head.weight[3] += 1
    model.save_pretrained(tmp_path / "model")
    config = tmp_path / "model/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"output_attentions": True, "return_dict": False}))
    run = decompile(tmp_path, None)
    assert run.verdict == "constant"
    assert "model.activation, model.causal, model.heads" in run.metrics["cautions"][0]
    assert run.metrics["explanation"].startswith("The model always predicts the same, 3, on all the 60 test sequences")
    assert "It ignores its input." in " ".join(code(run).split())
    assert verify_run(run.path).holds


def test_a_config_value_of_the_wrong_type_is_refused(tmp_path):
    gpt2(vocab_size=14, n_positions=16).save_pretrained(tmp_path / "model")
    config = tmp_path / "model/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"layer_norm_epsilon": "small"}))
    with pytest.raises(UserError, match="layer_norm_epsilon"):
        decompile(tmp_path, None)


def test_extraction_is_given_no_target(tmp_path, monkeypatch):
    def inspect(run, inputs, *_):
        raise LookupError({example.target for example in (*inputs.fit, *inputs.validation)})

    monkeypatch.setattr("w2c.decompile.candidates.extract", inspect)
    with pytest.raises(LookupError, match=r"^{None}"):
        decompile(tmp_path, planted_induction())


def test_a_pruner_written_for_the_first_release_is_given_what_it_imports(tmp_path):
    from w2c.decompile.circuit import Circuit
    from w2c.decompile.search import Search

    @settings
    class Inspect(Pruner):
        def prune(self, circuit, search, floor):
            raise LookupError(
                isinstance(circuit, Circuit) and isinstance(search, Search) and search.match(circuit) > floor
            )

    with pytest.raises(LookupError, match="True"):
        decompile(tmp_path, planted_induction(), backend=Inspect(), min_swap_agreement=0)
