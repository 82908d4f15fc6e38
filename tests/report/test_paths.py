"""Pages and reports are made to be shared, so they hold no absolute paths."""

import base64
import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

from w2c.report.command import report_runs
from w2c.report.html import highlight
from w2c.report.paths import without_paths

RUNS = Path(__file__).parents[1] / "fixtures" / "runs"
HOME = "/home/zebedee/R&D_zebedee's notes é/a-long-folder-name-that-makes-lines-wrap-zebedee/and another one zebedee"


def shown(report):
    """All text of the report's files, with that of the plots in them."""
    text = "".join(path.read_text(encoding="utf-8") for path in report.files)
    return text + "".join(base64.b64decode(plot).decode() for plot in re.findall(r"svg\+xml;base64,([^\"]+)", text))


def made_at_home(name, folder, file="mine.txt"):
    """A copy of a stored run whose settings, model and explanation name files by their absolute paths."""
    run = shutil.copytree(RUNS / name, folder)
    config, metrics = yaml.safe_load((run / "config.yaml").read_text()), json.loads((run / "metrics.json").read_text())
    config["task"]["path"], config["checkpoint"] = f"{HOME}/{file}", f"{HOME}/earlier"
    metrics["explanation"] += f" It read {HOME}/{file}, and the word /usr/bin."
    if "kept" in metrics.get("model", {}):
        metrics["model"] |= {"name": f"{HOME}/net", "path": f"{HOME}/net"}
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    (run / "metrics.json").write_text(json.dumps(metrics))
    return run


@pytest.mark.parametrize("name", ["discrete-2", "decompile-2", "heads-2", "replace-2", "explain"])
def test_a_runs_page_keeps_the_names_of_files_and_the_users_text(tmp_path, name):
    run = made_at_home(name, tmp_path / "run")
    assert "zebedee" not in shown(report_runs(run))
    # A page words the explanation afresh, unless the stored verdict is not the one that the metrics give.
    metrics = json.loads((run / "metrics.json").read_text())
    (run / "metrics.json").write_text(json.dumps(metrics | {"verdict": "another"}))
    text = shown(report_runs(run))
    assert "zebedee" not in text
    assert str(tmp_path) not in text
    assert "…/mine.txt, and the word /usr/bin." in text


def test_a_sweeps_report_hides_the_paths_of_settings_and_failures(tmp_path):
    for number, file in enumerate(["a.csv", "b.csv"]):
        made_at_home("discrete-2", tmp_path / str(number), file)
    for number in "23":
        (tmp_path / number).mkdir()
    message = f"Error: {HOME}/c.csv does not exist, nor does {tmp_path.parent}/other/d.csv."
    failure = {"overrides": [f"task.path='{HOME}/c.csv'", "seed=1"], "message": message, "exit_code": 2}
    (tmp_path / "2" / "failure.json").write_text(json.dumps(failure))
    (tmp_path / "3" / "config.yaml").write_text("damaged")
    text = shown(report_runs(tmp_path))
    assert "zebedee" not in text
    assert tmp_path.parent.name not in text
    assert all(f"…/{file}" in text for file in ("a.csv", "b.csv", "c.csv", "d.csv"))


def test_a_path_is_found_in_highlighted_code_and_in_json_but_not_inside_other_text():
    code = highlight(f'"""Made from {HOME.replace(" another", chr(10) + "another")}/net."""')
    assert "zebedee" not in without_paths(code + json.dumps(f"{HOME}/net"), [f"{HOME}/net"])
    text = "The tokens / and /data2, in http://host/data and my/data."
    assert without_paths(text, ["/", "/data"]) == text
