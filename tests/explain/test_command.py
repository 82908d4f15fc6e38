import ast
import json
import re
import runpy
import subprocess

import numpy as np
import pytest
import transformers

from tests import tiny_models
from tests.explain import planted
from w2c.check.command import verify_run
from w2c.explain import study
from w2c.explain.record import ExplainRecord, HeldOutTrials
from w2c.explain.settings import SizeLimits
from w2c.runs.errors import UserError
from w2c.runs.source import RUFF

# The right answers with no help from any head.
OUTPUTS_ALONE = """\
HEADS = ["L0H0"]


def run(tokens, swap=None):
    return {tokens[tokens.index(tokens[-1]) + 1]: 6.0} if tokens.count(tokens[-1]) > 1 else {}
"""


def source():
    return (planted.run().path / "program.py").read_text(encoding="utf-8")


def score(tmp_path, code):
    (path := tmp_path / "mine.py").write_text(code, encoding="utf-8")
    return planted.explain(tmp_path / "run", program=path)


def test_the_planted_circuit_comes_back():
    record = ExplainRecord.of(planted.run())
    assert (planted.run().verdict, record.program.heads, record.program.lines) == ("explained", planted.HEADS, 2)
    assert min(record.program.response.correlation, record.program.swaps.correlation) > 0.99
    assert record.pathways.carried == pytest.approx(1, abs=0.01)
    assert record.pathways.through_mlps == pytest.approx(0, abs=0.01)
    assert "t.previous_token" in source()
    assert "fetched_query(previous)" in source()
    assert record.baseline.swaps.correlation < 0.95
    assert "it beats" in planted.run().metrics["explanation"]


def test_the_program_stands_alone():
    path = planted.run().path / "program.py"
    for check in (["check"], ["format", "--check"]):
        subprocess.run([*RUFF, *check, "--isolated", "--no-cache", path], check=True, capture_output=True)
    assert [node.module for node in ast.walk(ast.parse(source())) if hasattr(node, "module")] == ["w2c.circuitlib"]
    program = runpy.run_path(path)
    tokens, other = (
        ["<s>", *words, " kiwi"] for words in ([" kiwi", " fig", " nut", " yam"], [" nut", " fig", " kiwi", " yam"])
    )
    best = [max(scores, key=scores.get) for scores in (program["run"](tokens), program["run"](tokens, {"L0H1": other}))]
    assert best == [" fig", " yam"]
    assert program["HEADS"] == planted.HEADS
    assert program["trace"](tokens)["previous"]["token"][2:] == tokens[1:-1]


def test_no_test_sequence_was_seen_by_the_search():
    held_out = HeldOutTrials.read(planted.run().path / "trials.json")
    assert len(held_out.used) > len(held_out.trials) / 3 > 0
    assert {ids for trial in held_out.trials for ids in (trial.prompt, trial.variation)}.isdisjoint(held_out.used)


def test_a_users_copy_of_the_program_gets_the_same_metrics(tmp_path):
    run = score(tmp_path, source())
    assert run.metrics["program"] == planted.run().metrics["program"]
    assert "your program" in run.metrics["explanation"]
    assert verify_run(run.path, device="cpu").holds


@pytest.mark.parametrize(
    "wrong", [lambda: source().replace("L0H1", "L0H0").replace("L1H2", "L1H1"), lambda: OUTPUTS_ALONE]
)
def test_the_right_outputs_from_the_wrong_heads_are_outputs_only(tmp_path, wrong):
    run = score(tmp_path, wrong())
    assert run.verdict == "outputs only"
    assert run.metrics["headline"]["response"] > 0.9
    assert "its heads carry only 0%" in run.metrics["explanation"]


def test_a_program_that_ignores_its_input_says_so(tmp_path):
    run = score(tmp_path, "HEADS = []\n\ndef run(tokens, swap=None):\n    return {' cat': 1}\n")
    assert run.verdict == "failed"
    assert "ignores its input" in run.metrics["explanation"]


def test_a_program_that_leaves_out_the_spaces_is_told_so(tmp_path):
    run = score(tmp_path, OUTPUTS_ALONE.replace("+ 1]:", "+ 1].strip():"))
    assert run.verdict == "failed"
    assert "with their leading spaces" in run.metrics["explanation"]


@pytest.mark.parametrize("in_memory", [False, True])
def test_the_model_may_be_a_folder_or_in_memory(tmp_path, in_memory):
    folder = planted.model().path
    pair = tuple(
        kind.from_pretrained(folder) for kind in (transformers.AutoModelForCausalLM, transformers.AutoTokenizer)
    )
    run = planted.explain(
        tmp_path / "run", model=pair if in_memory else folder, program=planted.run().path / "program.py"
    )
    assert run.metrics["program"] == planted.run().metrics["program"]
    assert run.metrics["attribution"] == planted.run().metrics["attribution"]
    assert verify_run(run.path, device="cpu").holds


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def run(:", "syntax error on line 1"),
        ("def run(tokens, swap=None): return {}", "defines no list HEADS"),
        (OUTPUTS_ALONE.replace("L0H0", "L7H0"), "names 'L7H0' in HEADS"),
        (OUTPUTS_ALONE.replace("return", "return [] and"), "other than a dict"),
    ],
)
def test_a_broken_program_is_refused_and_leaves_no_run(tmp_path, code, message):
    with pytest.raises(UserError, match=f"mine.py .*{message}"):
        score(tmp_path, code)
    assert not (tmp_path / "run").exists()


def test_answers_drawn_at_random_give_no_success(tmp_path):
    random = np.random.default_rng(0)
    rows = [
        row | dict(zip(("answer", "wrong"), random.permutation([row["answer"], row["wrong"]]), strict=True))
        for row in planted.rows()
    ]
    run = planted.explain(tmp_path / "run", task=planted.task(tmp_path, rows))
    assert run.verdict == "failed"
    assert re.match(r"planted does not show this behaviour.*prompts.jsonl, line \d+", run.metrics["explanation"])
    assert not (run.path / "program.py").exists()
    assert verify_run(run.path, device="cpu").holds


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_an_untrained_model_gives_no_success(tmp_path, family):
    letters = "abcdefghilmnoprstw"
    rows = [
        {"prompt": f"{a} {b} {a}", "counterfactual": f"{a} {c} {a}", "answer": b, "wrong": c}
        for a, b, c in (np.random.default_rng(seed).choice(list(letters), 3, replace=False) for seed in range(200))
    ]
    run = planted.explain(tmp_path / "run", model=tiny_models.source(family), task=planted.task(tmp_path, rows))
    assert run.verdict == "failed"
    assert "does not show this behaviour" in run.metrics["explanation"]


def test_an_encoder_is_refused(tmp_path):
    with pytest.raises(UserError, match="does not predict the next token"):
        planted.explain(tmp_path / "run", model=tiny_models.source("bert"))


def test_the_limits_on_size_hold(tmp_path):
    run = planted.explain(tmp_path / "run", size=SizeLimits(heads=1, rules=2))
    assert (run.metrics["headline"]["heads"], run.metrics["headline"]["rules"]) == (1, 2)


def test_a_stopped_run_goes_on_to_the_same_program(tmp_path, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    expected = source()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(study, "thin_out", stop)
        planted.explain(tmp_path / "run")
    for finished in ("rank_heads", "search_front"):
        monkeypatch.setattr(study, finished, stop)
    run = planted.explain(None, checkpoint=tmp_path / "run")
    assert (run.path / "program.py").read_text(encoding="utf-8") == expected
    assert not (run.path / "progress").exists()


def test_a_sweep_from_the_command_line(cli, tmp_path):
    (tmp_path / "my guess (1).py").write_text(source(), encoding="utf-8")
    settings = [f"checkpoint={planted.run().path}", "program=my guess (1).py", "seed=0,1", "hydra.sweep.dir=out"]
    result = cli("explain", "-m", *settings)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Verdict: explained") == 2
    assert json.loads((tmp_path / "out/0/metrics.json").read_text())["program"] == planted.run().metrics["program"]
    assert "fetched_query" in (tmp_path / "out/1/report.html").read_text(encoding="utf-8")
