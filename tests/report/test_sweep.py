from pathlib import Path

from w2c.report.sweep import group_by_setting, summary_table
from w2c.report.table import Spread
from w2c.runs.catalog import entry
from w2c.runs.store import FORMAT_VERSION, Run


def run(task, seed, score, verdict="exact", **keys):
    config = {"seed": seed, "task": {"name": task, "rule": f"rules.{task}", **keys}, "model": {"steps": 10}}
    metrics = {"format_version": FORMAT_VERSION, "command": "train-discrete", "verdict": verdict, "seconds": 1.0}
    return Run(Path(), metrics | {"headline": {"score": score}}, config)


def test_seeds_share_a_row_and_only_the_swept_keys_get_a_column():
    runs = [run("xor", 0, 1.0, length=5), run("xor", 1, 0.5, "inexact", length=5), run("xor", 0, 0.2, length=9)]
    table = summary_table("train-discrete", group_by_setting([*runs, run("ema", 0, None)]))
    assert table.columns == ["task", "task.length", "runs", "verdict", "score", "seconds"]
    assert [row[:5] for row in table.rows] == [
        ["xor", "5", 2, "exact (1 of 2); inexact (1 of 2)", Spread([1.0, 0.5])],
        ["xor", "9", 1, "exact", 0.2],
        ["ema", None, 1, "exact", None],
    ]


def test_a_figure_that_some_seeds_lack_says_so():
    table = summary_table("train-discrete", group_by_setting([run("xor", 0, 1.0), run("xor", 1, None)]))
    assert table.rows[0][table.columns.index("score")] == "1 (1 of 2)"


def test_a_resumed_seed_shares_the_row_of_the_others():
    whole, resumed = run("xor", 0, 1.0), run("xor", 1, 1.0)
    resumed.config["checkpoint"], resumed.metrics["resumed"] = "/sweep/1", True
    assert list(group_by_setting([whole, resumed])) == [(("task", "xor"),)]


def test_a_repeated_seed_is_not_passed_off_as_a_spread_across_seeds():
    (note,) = summary_table("train-discrete", group_by_setting([run("xor", 0, 1.0), run("xor", 0, 1.0)])).notes
    assert "same seed" in note


def test_paths_keep_only_what_tells_them_apart():
    groups = group_by_setting([run("table", 0, 1.0, path=f"/data/prices/{name}") for name in ("a.csv", "old/a.csv")])
    assert [dict(setting)["task.path"] for setting in groups] == ["…/prices/a.csv", "…/old/a.csv"]


def test_entries_go_by_the_names_that_users_type():
    runs = [run("xor", 0, 1.0), run("xor", 0, 1.0)]
    for one, name in zip(runs, ("greedy", "gates"), strict=True):
        one.config["backend"] = entry("backend", name)
    assert [dict(setting)["backend"] for setting in group_by_setting(runs)] == ["greedy", "gates"]
