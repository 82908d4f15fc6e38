"""`program=`: a user's own file is scored against a model that `compile` built from it."""

import itertools
import json

import pytest

import w2c

PREVIOUS = '''"""Copies the previous token."""

from w2c.drasp import Program, aggregate, pos, project, select, token

previous = aggregate(select(q=pos, k=pos, op=lambda q, k: 20 * (k == q - 1)), token)
copy = project(previous, op=lambda v, out: 1 * (out == v))
program = Program([copy], vocabulary=4, positions=6, names=globals())
'''
INPUTS = [[3, *letters] for letters in itertools.product(range(3), repeat=5)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compiled")
    (folder / "previous.py").write_text(PREVIOUS)
    run = w2c.compile_program(folder / "previous.py", run_dir=folder / "run", test_sequences=3)
    return w2c.configure("model", "small_gpt2", path=str(run.path / "model"))


def scored(folder, model, text, rows=None, name="run", **options):
    (folder / "mine.py").write_text(text)
    rows = rows or [{"input_ids": ids} for ids in INPUTS]
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    task = w2c.configure("task", "sequences", path=folder / "rows.jsonl", special=[3])
    return w2c.decompile_model(task, model, program=folder / "mine.py", run_dir=folder / name, **options)


def test_a_file_that_compiles_can_be_scored_as_it_is(tmp_path, model):
    run = scored(tmp_path, model, PREVIOUS)
    assert (run.verdict, run.metrics["mechanism"], run.metrics["proof"]["status"]) == ("symbolic", "kept", "proved")
    assert "refuted" not in run.metrics["explanation"]
    files = {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file() and path.name[0] != "."}
    with pytest.raises(w2c.UserError, match="NameError"):  # A failing program replaces no run.
        scored(tmp_path, model, PREVIOUS.replace("20 *", "twenty *"), overwrite=True)
    assert {path: path.read_bytes() for path in files} == files


def test_an_error_names_the_line_of_the_users_file(tmp_path, model):
    with pytest.raises(w2c.UserError, match=r"mine\.py raised NameError on line 5: name 'twenty'"):
        scored(tmp_path, model, PREVIOUS.replace("20 *", "twenty *"))
    assert not (tmp_path / "run").exists()


def test_an_error_on_one_rare_input_is_a_clear_error_too(tmp_path, model):
    rows = [{"input_ids": ids} for ids in INPUTS[:-1]]  # Only the search tries the last.
    run = f"def run(ids, offset):\n    assert list(ids) != {INPUTS[-1]}\n    return program.run(ids, offset)\n"
    with pytest.raises(w2c.UserError, match=r"mine\.py raised AssertionError on line 9\."):
        scored(tmp_path, model, PREVIOUS + run, rows)


def test_nothing_is_proved_if_like_rows_are_scored_at_different_positions(tmp_path, model):
    """Each row is scored at one position, which its tokens decide, so a new input may be scored at any."""
    rows = [{"input_ids": ids, "supervised": [at == 1 + sum(ids) % 5 for at in range(6)]} for ids in INPUTS]
    right = scored(tmp_path, model, PREVIOUS, rows)
    assert (right.metrics["match"], right.metrics["proof"]["status"]) == (1, "undecided")
    other = scored(tmp_path, model, PREVIOUS.replace("20 *", "30 *"), rows, "other")
    assert w2c.verify_run(right, against=other).equivalence.status == "undecided"
