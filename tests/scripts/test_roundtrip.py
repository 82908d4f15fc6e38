"""The round trip's programs compile to what they say, and its judge tells a program from its look-alikes."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from scripts.roundtrip.__main__ import prepare
from scripts.roundtrip.draw import draw_program, load
from scripts.roundtrip.inputs import unusual_input
from scripts.roundtrip.judge import computes, judge
from w2c.runs.seeds import stream

SOURCE = """
from w2c.drasp import Program, aggregate, project, select, table, token
largest = aggregate([select(k=token, op=lambda k: 8 * k * (k < 4))], token)
result = project(largest, op=lambda v, out: 10 * (out == v))
program = Program([result], vocabulary=5, positions=32, names=globals())
"""
IDENTITY = "table({0: {0: 10}, 1: {1: 10}, 2: {2: 10}, 3: {3: 10}, 4: {4: 10}})"


@pytest.mark.parametrize("index", [4, 6])
def test_the_hidden_model_computes_the_drawn_program(tmp_path, index):
    drawn = prepare(0, index, tmp_path)
    assert drawn == draw_program(0, index)
    model, ids = AutoModelForCausalLM.from_pretrained(tmp_path / "model"), unusual_input(stream(0, "x"), drawn.letters)
    logits = model(torch.tensor([ids])).logits[0].detach().numpy()
    assert logits == pytest.approx(load(drawn.source).run(ids), abs=1e-2)
    assert (model.transformer.wte.weight != 0).all()
    assert computes(tmp_path / "model", load(drawn.source), 0)
    assert not computes(tmp_path / "model", load(drawn.source.replace("10 * (out ==", "10 * (out + 1 ==")), 0)


@pytest.mark.parametrize(
    ("edits", "faults"),
    [
        ({"largest": "top", "8 * k": "9 * k", "10 *": "3 *"}, []),
        ({"lambda v, out: 10 * (out == v)": IDENTITY}, ["a table"]),
        ({"8 * k * (k < 4)": "3 * k * (k < 4)"}, ["other attention"]),
        ({"[select(k=token, op=lambda k: 8 * k * (k < 4))]": "[]", "10 *": "100.0**v * (v < 4) *"}, ["another graph"]),
        ({"(out == v)": "(out == v) * (v > 0) + 10 * (v == 0) * (out == 1)"}, ["other predictions"]),
    ],
)
def test_the_judge_names_each_fault(tmp_path, edits, faults):
    text = SOURCE
    for old, new in edits.items():
        text = text.replace(old, new)
    (tmp_path / "program.py").write_text(text)
    assert judge(SOURCE, tmp_path / "program.py").faults == faults
