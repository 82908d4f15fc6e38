from dataclasses import replace

import pytest

from tests.tiny_models import heads_run
from w2c import replace_eval, verify_run
from w2c.heads.replace import workload
from w2c.heads.replace.documents import DocumentCounts
from w2c.heads.replace.workload import LEAN, SuitedCounts, Workload, lean_note
from w2c.runs.journal import Journal
from w2c.tasks.text import BundledText

GPT2 = {"parameters": 124_000_000, "tokens": 64, "baselines": 4, "counts": DocumentCounts()}


def test_only_a_heavy_job_gets_fewer_documents_and_given_counts_stand():
    whole, few_heads = Workload(heads=144, points=5, **GPT2), Workload(heads=3, points=1, **GPT2)
    assert SuitedCounts().suited_to(few_heads) == DocumentCounts()
    assert SuitedCounts().suited_to(whole) == LEAN
    mixed = SuitedCounts(test=100).suited_to(whole)
    assert (mixed.test, mixed.baselines) == (100, LEAN.baselines)


def test_the_note_offers_only_what_the_text_has():
    assert lean_note(LEAN, replace(LEAN, test=5)) is None
    assert lean_note(LEAN, replace(LEAN, test=70)).endswith("add documents.test=70.")


@pytest.mark.parametrize("documents", [None, {"calibration": 4}])
def test_a_run_keeps_the_counts_that_it_settled_on(tmp_path, monkeypatch, capsys, documents):
    def interrupt(journal, key, value):
        if key.endswith("admitted"):
            raise KeyboardInterrupt
        put(journal, key, value)

    put, lean = Journal.put, DocumentCounts(test=5, baselines=3, calibration=4, damage_tokens=1)
    settings = {"programs": heads_run("gpt2").path, "task": BundledText(max_tokens=16), "fractions": [1.0]}
    settings["documents"] = documents
    with monkeypatch.context() as heavy, pytest.raises(KeyboardInterrupt):
        heavy.setattr(workload, "HEAVY", 0)
        heavy.setattr(workload, "LEAN", lean)
        heavy.setattr(Journal, "put", interrupt)
        replace_eval(**settings, run_dir=tmp_path / "run")
    assert "heavy job" in capsys.readouterr().err

    run = replace_eval(**settings, checkpoint=tmp_path / "run")
    totals = run.metrics["documents"]
    assert (totals["test"], totals["baselines"], totals["calibration"]) == (5, 3, 4)
    assert run.config["documents"]["damage_tokens"] == 1
    assert verify_run(run.path).holds
