import numpy as np
import pytest
import torch
import transformers

import w2c
from tests.tiny_models import evaluate, heads_run, model_folder, synthesise
from w2c.heads.record import read_programs
from w2c.heads.synth.documents import DocumentCounts
from w2c.models.pretrained.checkpoints import quiet
from w2c.models.pretrained.source import model_source
from w2c.tasks.text import BundledText

COUNTS = DocumentCounts(fit=16, choose=4, test=6, long=2, long_tokens=40)
AS_THE_RUN = {"task": BundledText(max_tokens=16), "documents": COUNTS, "device": "cpu"}


@pytest.fixture(scope="module")
def pair():
    with quiet():
        loaders = transformers.AutoModelForCausalLM, transformers.AutoTokenizer
        return tuple(loader.from_pretrained(model_folder("gpt2")) for loader in loaders)


def test_a_model_in_memory_gives_the_same_programs_and_stays_as_it_was(pair, tmp_path):
    network, ids = pair[0].train(), torch.tensor([[5, 6, 7]])
    run = synthesise("gpt2", tmp_path / "made", model=pair, heads=["L0H1"])
    assert run.metrics["heads"]["L0H1"] == heads_run("gpt2").metrics["heads"]["L0H1"]
    assert w2c.verify_run(evaluate(run, tmp_path / "swapped", model=pair), model=pair, device="cpu").holds
    assert network.training
    assert all(weight.requires_grad for weight in network.parameters())
    assert network.config._attn_implementation == "sdpa"
    before = network.eval()(ids).logits
    with w2c.swapped_model(run, model=pair, device="cpu") as (swapped, _):
        assert not torch.allclose(swapped(ids).logits, before)
        assert torch.equal(network(ids).logits, before)


def test_a_model_with_a_users_hook_is_refused(pair, tmp_path):
    pair[0](torch.tensor([[5, 6]]), output_hidden_states=True)  # This leaves hooks of transformers' own.
    with pair[0].lm_head.register_forward_hook(lambda *_: None), pytest.raises(w2c.UserError, match="hook on lm_head"):
        synthesise("gpt2", tmp_path, model=pair)


def test_a_model_is_a_name_a_place_or_a_pair(pair):
    assert model_source("gpt2").path == "openai-community/gpt2"
    assert [model_source(given).path for given in ("someone/model", "roberta-large")] == [
        "someone/model",
        "roberta-large",
    ]
    for wrong, message in (
        ("gtp2", "Did you mean gpt2"),
        (pair[0], "needs its tokenizer"),
        (pair[::-1], "and then its"),
    ):
        with pytest.raises(w2c.UserError, match=message):
            model_source(wrong)


def test_a_program_can_be_called_on_text_or_tokens_and_scores_as_in_its_run():
    run, own = heads_run("gpt2"), {}
    program = w2c.load_program(run, "L0H1")
    exec(read_programs(run.path / "programs")[program.head], own)
    tokens = program.tokens("The fox ran home.")
    np.testing.assert_allclose(program("The fox ran home."), own["attend"](tokens), atol=1e-6)
    assert program(tokens[:3]).shape == (3, 3)
    for attend in (program, own["attend"]):
        scores = w2c.score_head(attend, "L0H1", model=model_folder("gpt2"), **AS_THE_RUN)
        stored = run.metrics["heads"]["L0H1"]
        assert (scores.iou, scores.text_blind) == pytest.approx((stored["iou"], stored["text_blind"]))
        assert repr(scores) == f"<IoU {scores.iou:.3f}, text-blind {scores.text_blind:.3f}, on 6 documents>"
    with pytest.raises(w2c.UserError, match="no program for L7H7"):
        w2c.load_program(run, "L7H7")


def test_a_runs_program_is_scored_on_its_own_model_and_never_on_what_it_was_made_from():
    program = w2c.load_program(heads_run("gpt2"), "L0H1")
    everything = AS_THE_RUN | {"documents": DocumentCounts(fit=1, choose=1, test=30)}
    assert w2c.score_head(program, "L0H1", **everything).documents == 30 - 16 - 4
    with pytest.raises(w2c.UserError, match="made for another model"):
        w2c.score_head(program, "L0H1", model=model_folder("llama"), **AS_THE_RUN)


@pytest.mark.parametrize(
    ("attend", "error", "message"),
    [
        (lambda tokens: np.eye(len(tokens)) + len(tokens), w2c.UserError, "looks at later tokens"),
        (lambda tokens: np.eye(2), w2c.UserError, "returned shape"),
        (lambda tokens: tokens[99], IndexError, "out of range"),
    ],
)
def test_a_faulty_function_is_refused_or_shows_its_own_error(pair, attend, error, message):
    with pytest.raises(error, match=message):
        w2c.score_head(attend, "L0H0", model=pair, **AS_THE_RUN)


def test_a_run_is_short_as_text_and_shows_its_page_in_a_frame(tmp_path):
    run = w2c.Run(tmp_path, heads_run("gpt2").metrics, {})
    assert repr(run) == f"<synth-heads run in {tmp_path}: {run.verdict}>"
    assert run._repr_html_() is None
    (tmp_path / "report.html").write_text('<p class="x">é</p>', encoding="utf-8")
    assert 'sandbox="allow-scripts" srcdoc="&lt;p class=&quot;x&quot;&gt;é' in run._repr_html_()
