"""The criteria of the mechanism, against wrong programs for the planted model."""

import json
import re
from functools import cache

import pytest

import w2c
from tests.explain import planted
from tests.tiny_models import scratch
from w2c.models.pretrained.record import ModelEntry
from w2c.report.page import run_page

PROGRAM = """\
from w2c.circuitlib import *


def circuit(t):
    previous = t.head({"L0H1": 1}, 12 * t.previous_token)
    induction = t.head({"L1H2": 1}, 6 * t.first_token + 12 * fetched_query(previous))
    scores = 5.5 * copy(induction)
    return locals()


def run(tokens, swap=None):
    return run_circuit(circuit, tokens, swap)


def trace(tokens, swap=None):
    return trace_circuit(circuit, tokens, swap)


HEADS = heads_of(circuit)
"""
IDLE = '    idle = t.head({"L0H0": 1}, 12 * t.previous_token)\n    induction ='
UNIFORM = {"12 * t.previous_token": "0.0", "6 * t.first_token + 12 * fetched_query(previous)": "0 * key_has(previous)"}
LADDER = {f" {word}": 9.0 * at for at, word in enumerate(planted.WORDS)}
EDITS = {
    "sound": {},
    "idle group": {"    induction =": IDLE, "12 * fetched_query(": "6 * fetched_query(idle) + 6 * fetched_query("},
    "uniform": UNIFORM,
    "false trace": UNIFORM
    | {
        "def run(": PROGRAM[PROGRAM.index("def circuit") : PROGRAM.index("def run")].replace("circuit", "shown")
        + "def run(",
        "trace_circuit(circuit, tokens, swap)": "trace_circuit(shown, tokens, swap) | {'scores': run(tokens, swap)}",
    },
    "padded": {'{"L0H1": 1}': '{"L0H1": 1, "L0H0": 1e-6, "L0H2": 1e-6}'},
    "constant error": {"5.5 * copy(induction)": f"5.5 * copy(induction) + {LADDER}"},
    "run apart from its circuit": {"run_circuit(circuit, tokens, swap)": "run_circuit(circuit, tokens, swap and {})"},
    "no circuit": {"def circuit": "def hidden", "(circuit": "(hidden"},
    "bag of words": {"copy(induction)": "copy(induction) + 7 * copy(t.anywhere)"},
    "backwards": {"L0H1": "L1Hx", "L1H2": "L0H1", "L1Hx": "L1H2"},
    "backwards in a function": {"L0H1": "L1Hx", "L1H2": "L0H1", "L1Hx": "L1H2", "t.head(": "getattr(t, 'head')("},
    "a group left out of the trace": {"    return locals()": "    del previous\n    return locals()"},
    "one group": {
        '    previous = t.head({"L0H1": 1}, 12 * t.previous_token)\n': "",
        '{"L1H2": 1}': '{"L0H1": 1, "L1H2": 1}',
        "fetched_query(previous)": "t.induction",
    },
    "broken": {"def run": "def (run"},
}


def written(name):
    code = PROGRAM
    for old, new in EDITS[name].items():
        assert old in code
        code = code.replace(old, new)
    (path := scratch() / f"{name}.py").write_text(code, encoding="utf-8")
    return path


@cache
def scores():
    return dict(zip(EDITS, w2c.score_programs(planted.run(), list(map(written, EDITS)), run_model=True), strict=True))


def outcomes(score, passed):
    return {one.name for one in score.criteria if one.passed is passed}


def test_the_sound_program_passes_with_its_one_edge():
    score = scores()["sound"]
    [edge] = score.metrics["mechanism_tests"]["edges"]
    assert (score.verdict, edge["source"], edge["reader"], edge["holds"]) == (
        "explained",
        "previous",
        "induction",
        True,
    )
    assert all(one.standard_error is not None for one in score.criteria[-5:])


@pytest.mark.parametrize(
    ("name", "missed", "said"),
    [
        ("idle group", {"group patching"}, "the heads of `idle`"),
        ("uniform", {"source attention"}, ""),
        ("false trace", {"source attention"}, ""),
        ("padded", {"working heads"}, "patching L0H0, L0H2 hardly moves the model"),
        ("constant error", {"worst construction"}, "does not give the model's answers"),
        ("run apart from its circuit", {"group patching", "source attention", "layer order"}, ""),
        ("bag of words", {"distractors"}, ""),
        ("backwards", {"layer order"}, "`induction` cannot read `previous`"),
        ("backwards in a function", {"layer order"}, "`induction` cannot read `previous`"),
        ("no circuit", {"group patching", "source attention", "layer order"}, "cannot be tested"),
        ("a group left out of the trace", {"group patching", "source attention", "layer order"}, "cannot be tested"),
    ],
)
def test_a_wrong_program_misses_its_criterion(name, missed, said):
    score = scores()[name]
    assert score.verdict != "explained"
    assert outcomes(score, False) >= missed
    assert said in " ".join([score.explanation, *score.metrics["details"]])


def test_a_false_edge_is_marked_and_a_run_agrees_with_the_scores(tmp_path):
    run = planted.explain(tmp_path / "run", program=written("idle group"))
    assert run.metrics["criteria"] == scores()["idle group"].metrics["criteria"]
    assert {edge["source"]: edge["holds"] for edge in run.metrics["mechanism_tests"]["edges"]} == {
        "previous": True,
        "idle": False,
    }
    assert "not confirm that `induction` reads `idle`" in " ".join((run.path / "program.py").read_text().split())
    assert ">NO<" in run_page(run)
    graph = json.loads((run.path / "graph.json").read_text())
    assert graph["cfg"] == {"n_layers": 2, "n_heads": 3, "parallel_attn_mlp": False, "d_model": planted.WIDTH}
    inside = {name for name, edge in graph["edges"].items() if edge["in_graph"]}
    # `Graph.from_json` looks up every name among the edges that lead forward in the model.
    order = ["input", "a0", "m0", "a1", "m1", "logits"]
    for name in graph["edges"]:
        source, reader, port = re.fullmatch(r"([^.]+)(?:\.h[0-2])?->([^.]+)(\.h[0-2]<[qkv]>)?", name).groups()
        assert order.index(source) < order.index(reader) and bool(port) == reader.startswith("a")
    assert inside >= {"input->a0.h1<v>", "a0.h1->a1.h2<k>", "a0.h1->m0", "m0->a1.h2<q>", "a1.h2->logits"}
    assert inside.isdisjoint({"a0.h0->a1.h2<k>", "a1.h2->m0", "m1->a1.h2<q>", "a1.h1->logits"})


def test_without_the_model_what_was_not_recorded_never_passes(monkeypatch):
    names, expected = ["sound", "uniform", "one group", "broken"], scores()
    monkeypatch.delattr(ModelEntry, "load")
    sound, uniform, regrouped, broken = w2c.score_programs(planted.run(), list(map(written, names)))
    assert (sound.criteria, uniform.criteria) == (expected["sound"].criteria, expected["uniform"].criteria)
    assert (regrouped.verdict, outcomes(regrouped, None)) == ("undecided", {"group patching"})
    assert (broken.verdict, "syntax error" in broken.explanation) == ("failed", True)


def test_a_construction_that_the_program_gets_wrong_is_named(tmp_path):
    rows = [row | {"group": "long" if row["prompt"].count(" ") == 7 else "short"} for row in planted.rows()]
    code = PROGRAM.replace("5.5 *", "(-5.5 if len(t.tokens) == 9 else 5.5) *")
    (tmp_path / "mine.py").write_text(code, encoding="utf-8")
    run = planted.explain(tmp_path / "run", task=planted.task(tmp_path, rows), program=tmp_path / "mine.py")
    long, short = run.metrics["constructions"]
    assert [(one["model_accuracy"], one["program_accuracy"]) for one in (long, short)] == [(1, 0), (1, 1)]
    assert long["disagreements"][0]["model"] > 0 > long["disagreements"][0]["program"]
    assert run.verdict == "failed"
    assert "'long', the program is right on 0%" in run.metrics["cautions"][0]
