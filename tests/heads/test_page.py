import shutil

import numpy as np

from tests.tiny_models import evaluate, heads_run, replace_run, source
from w2c.heads.replace.page import curve_table
from w2c.report.page import run_page
from w2c.runs.store import load_run, read_arrays

MARKUP = "</script><b>bold</b>"


def test_the_page_has_a_button_and_code_for_each_head_and_tokens_stay_text(tmp_path):
    folder = shutil.copytree(heads_run("bert").path, tmp_path / "run")
    example = read_arrays(folder / "example.npz")
    np.savez(folder / "example.npz", **example | {"tokens": [MARKUP] * len(example["tokens"])})
    with (folder / "programs" / "L0H0.py").open("a") as file:
        file.write(f"# {MARKUP}\n")
    page = run_page(load_run(folder))
    assert page.count("<button data-head") == page.count('<section class="head"') == 8
    assert "<b>bold" not in page


def test_the_curve_table_shows_the_programs_beside_every_baseline():
    run = replace_run("gpt2")
    table = curve_table(run)
    baselines = ["text-blind", "uniform", "first token", "head removed"]
    assert list(table.columns[4:]) == ["programs", *baselines, *(f"{name}, own order" for name in baselines)]
    assert table.rows[-1][2].startswith(f"{run.metrics['curve'][-1]['added_perplexity']:+.1%}")
    assert run_page(run).count('<img class="plot"') == 2


def test_a_run_whose_only_program_was_rejected_has_a_page(tmp_path):
    (tmp_path / "L0H0.py").write_text(f"raise ValueError({MARKUP!r})")
    page = run_page(evaluate(tmp_path, tmp_path / "run", model=source("gpt2")))
    assert "nothing replaced" in page
    assert "&lt;b&gt;bold" in page
