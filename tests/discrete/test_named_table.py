"""With `checkpoint`, a table that is named is the one that is judged, and the verdict says how it was read."""

import shutil

import pytest

import w2c
from w2c.discrete.record import DiscreteRecord

MODEL = w2c.configure("model", "single", seeds=2, steps=20, offset_heads=1, sub_mlps=0)


def write(path, slope):
    rows = [f"{'Nord' if row < 40 else 'NORD'},{row * 7 % 11},{slope * (row * 7 % 11) - 4}\n" for row in range(80)]
    path.write_text("".join(["Relevé\n", "shop,x,y\n", *rows, "Source: us\n"]), encoding="cp1252")
    return w2c.configure("task", "table", path=path, target="y", sequence="shop")


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A finished run on y = 3 x - 4, whose file has since been replaced by y = 9 x - 4."""
    folder = tmp_path_factory.mktemp("named")
    run = w2c.train_discrete(write(folder / "t.csv", 3), model=MODEL, run_dir=folder / "run")
    return run, write(folder / "t.csv", 9)


@pytest.fixture
def unfinished(first, tmp_path):
    folder = shutil.copytree(first[0].path, tmp_path / "unfinished")
    for name in ("metrics.json", "emitted.json", "program.py"):
        (folder / name).unlink()
    return folder


def test_the_verdict_counts_skipped_lines_and_names_the_encoding(first):
    assert first[0].verdict == "exact"
    cautions = " ".join(first[0].metrics["cautions"])
    assert "skipped 2 lines" in first[0].metrics["explanation"] and "read as windows-1252" in cautions
    assert "NORD" not in cautions  # Near spellings matter only after a miss.


def test_verify_checks_the_count_of_skipped_lines(first, tmp_path):
    folder = shutil.copytree(first[0].path, tmp_path / "run")
    assert w2c.verify_run(folder).holds
    text = (folder / "metrics.json").read_text(encoding="utf-8")
    edited = text.replace('"skipped": 2', '"skipped": 3').replace("skipped 2 lines", "skipped 3 lines")
    (folder / "metrics.json").write_text(edited, encoding="utf-8")
    assert not w2c.verify_run(folder).holds


def test_a_run_that_stored_nothing_about_its_reading_keeps_its_explanation(first):
    old = DiscreteRecord.model_validate({key: value for key, value in first[0].metrics.items() if key != "reading"})
    assert old.conclusion().explanation == first[0].metrics["explanation"].partition(" Reading skipped")[0]


def test_a_finished_run_is_judged_on_the_file_that_is_named(first, tmp_path):
    run = w2c.train_discrete(first[1], checkpoint=first[0].path, run_dir=tmp_path)
    assert run.verdict == "failed" and run.metrics["table"]["wrong"] > 60
    assert "'NORD' and 'Nord'. task.exact_labels=false merges them" in " ".join(run.metrics["cautions"])


def test_an_unfinished_run_refuses_a_changed_file_and_goes_on_with_its_copy(first, unfinished):
    with pytest.raises(w2c.UserError, match=r"t\.csv does not read as it did.*without a task"):
        w2c.train_discrete(first[1], checkpoint=unfinished)
    assert w2c.train_discrete(checkpoint=unfinished).metrics["explanation"] == first[0].metrics["explanation"]


def test_an_unfinished_run_accepts_its_unchanged_file(first, unfinished):
    try:
        assert w2c.train_discrete(write(first[1].path, 3), checkpoint=unfinished).verdict == "exact"
    finally:
        write(first[1].path, 9)


def test_the_copy_stands_in_only_for_its_own_file_and_the_verdict_says_so(first, tmp_path):
    task = w2c.configure("task", "table", path=tmp_path / "other.csv", target="y", sequence="shop")
    with pytest.raises(w2c.UserError, match="does not exist"):
        w2c.train_discrete(task, checkpoint=first[0].path, run_dir=tmp_path / "run")
    first[1].path.unlink()
    try:
        run = w2c.train_discrete(first[1], checkpoint=first[0].path, run_dir=tmp_path / "run")
    finally:
        write(first[1].path, 9)
    assert "The file was not found" in " ".join(run.metrics["cautions"])


def test_only_a_table_is_taken_from_a_checkpoint():
    with pytest.raises(w2c.UserError, match="task must be given"):
        w2c.train_discrete()
