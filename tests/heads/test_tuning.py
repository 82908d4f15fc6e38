import numpy as np
import pytest

from tests.tiny_models import heads_run, sequences, synthesise, tiny_model
from w2c.fit.rules.printing import from_source, to_source
from w2c.fit.rules.rules import FIRST_TOKEN, LOG_DISTANCE, Condition, Rule
from w2c.heads.evidence import Evidence
from w2c.heads.programs import HeadPrograms
from w2c.heads.record import read_programs
from w2c.heads.replace.losses import Example, ReferenceBatch
from w2c.heads.replace.replacements import program_replacements
from w2c.heads.tuning.objective import TuningObjective
from w2c.models.sites import Head
from w2c.runs.errors import UserError
from w2c.runs.journal import Journal

RULES = {
    Head(0, 1): [Rule(2.0, (FIRST_TOKEN,)), Rule(-0.7, (LOG_DISTANCE, Condition("query_is", ("noun", "word_piece"))))],
    Head(1, 2): [Rule(1.5, (Condition("back", (2,)),)), Rule(0.9, (Condition("key_in", ('"', "the")),))],
}


def test_the_tuned_quantity_is_the_kl_of_the_emitted_programs_and_its_gradient_is_its_slope():
    model, group = tiny_model("llama"), tuple(map(tuple, sequences("llama")))
    objective = TuningObjective(Evidence(model, list(RULES), list(group), [], 20), RULES)
    trial = ReferenceBatch(model, [Example(ids, tuple(range(len(ids))), ids) for ids in group])
    with HeadPrograms({head: to_source(rules, True) for head, rules in RULES.items()}, causal=True) as programs:
        kl = trial.token_losses(program_replacements(model, programs, trial.batch, list(RULES)))[1].mean()
    assert objective.kl(objective.weights, group) == pytest.approx(kl.item(), rel=1e-4)
    steps = 0.02 * np.eye(4)
    sides = [[objective.kl(objective.weights + sign * step, group) for step in steps] for sign in (1, -1)]
    slopes = np.log(np.divide(*sides)) / 0.04
    np.testing.assert_allclose(
        objective.gradients(objective.weights, group, list(RULES)).of_weights, slopes, rtol=0.02, atol=1e-3
    )


def test_tuning_lowers_the_kl_on_choosing_documents_changes_only_weights_and_goes_on_after_a_stop(
    tmp_path, monkeypatch
):
    put, saved = Journal.put, []

    def interrupt(journal, key, value):
        put(journal, key, value)
        if key == "tuning":
            saved.append(value["step"])
            if value["step"] == 10:
                raise KeyboardInterrupt

    monkeypatch.setattr(Journal, "put", interrupt)
    with pytest.raises(KeyboardInterrupt):
        synthesise("llama", tmp_path / "made", tune=True, tune_steps=20)
    run = synthesise("llama", None, tune=True, tune_steps=20, checkpoint=tmp_path / "made")
    assert saved == [5, 10, 15, 20]
    assert run.metrics["backend"]["tuning"]["kept"]
    assert "weights were tuned" in run.metrics["notes"][0]
    assert "were tuned" in " ".join((run.path / "programs" / "L0H0.py").read_text().split())
    plain, tuned = (read_programs(one.path / "programs").values() for one in (heads_run("llama"), run))
    for before, after in zip(plain, tuned, strict=True):
        assert {rule.term for rule in from_source(after, True)} <= {rule.term for rule in from_source(before, True)}
    assert [from_source(code, True) for code in plain] != [from_source(code, True) for code in tuned]


def test_an_encoder_cannot_be_tuned(tmp_path):
    with pytest.raises(UserError, match="needs a decoder"):
        synthesise("bert", tmp_path, tune=True)
