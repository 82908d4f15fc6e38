"""A new command needs only its package, a YAML file and an entry in the registry. docs/CONTRIBUTING.md points here.

The example, `fit-slope`, stores a "network" of one weight, and emits a program that has the weight rounded.
"""

import json
import shutil
from pathlib import Path

ROOT = Path(__file__).parents[1]
ENTRY = 'Command("fit-slope", "w2c.slope", "fit_slope", "Write a linear network as a program."),'
FILES = {
    "conf/fit_slope.yaml": """
defaults: [common, _self_]
weight: 2.001
""",
    "w2c/slope/__init__.py": "",
    "w2c/slope/command.py": """
from w2c.runs.directory import open_run
from w2c.slope.measure import measure
from w2c.slope.record import FILES, NETWORK, PROGRAM


def fit_slope(*, weight, seed, device, checkpoint, overwrite, trust, run_dir):
    config = {"weight": weight, "seed": seed}
    with open_run("fit-slope", config, FILES, run_dir=run_dir, checkpoint=checkpoint, overwrite=overwrite) as run:
        run.write_json(NETWORK, weight)
        run.write_text(PROGRAM, f"def run(x):\\n    return {round(weight)} * x\\n")
        return measure(run.path).write(run)
""",
    "w2c/slope/record.py": """
from w2c.runs.record import Conclusion, Criterion, Record

FILES = (NETWORK, PROGRAM) = ("network.json", "program.py")


class SlopeRecord(Record):
    error: float

    def conclusion(self):
        close = Criterion.at_most("largest error", self.error, 0.1)
        verdict = "close" if close.passed else "failed"
        explanation = f"The program is off by at most {self.error:.2g}."
        return Conclusion(verdict, explanation, self.error, {"error": self.error}, criteria=[close])


RECORD = SlopeRecord
""",
    "w2c/slope/measure.py": """
from w2c.runs.store import read_json
from w2c.sandbox import Sandbox
from w2c.slope.record import NETWORK, PROGRAM, SlopeRecord


def measure(folder):
    weight = read_json(folder / NETWORK)
    with Sandbox() as sandbox:
        program = sandbox.load(folder / PROGRAM)
        return SlopeRecord(error=max(abs(program.call("run", x) - weight * x) for x in range(10)))
""",
    "w2c/slope/verify.py": """
from w2c.check.compare import compare
from w2c.check.result import Verification
from w2c.slope.measure import measure
from w2c.slope.record import SlopeRecord


def verify(run, data, seed, device):
    return Verification((compare("the error", SlopeRecord.of(run), measure(run.path), tolerance=1e-9),))
""",
    "w2c/slope/page.py": """
from w2c.slope.record import SlopeRecord


def render(run):
    return f"<p>The slope's error is {SlopeRecord.of(run).error:.3f}.</p>"
""",
}


def test_a_new_command_runs_verifies_and_reports(tmp_path, cli):
    for folder in ("w2c", "conf"):  # `python -m w2c` finds this copy first.
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / "w2c/slope").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    registry = tmp_path / "w2c/runs/commands.py"
    registry.write_text(registry.read_text().replace("_ALL = (", f"_ALL = (\n    {ENTRY}"))

    made = cli("fit-slope", "hydra.run.dir=runs/one")
    assert "Verdict: close" in made.stdout, made.stderr
    run = tmp_path / "runs/one"
    assert [criterion["passed"] for criterion in json.loads((run / "metrics.json").read_text())["criteria"]] == [True]
    assert "The slope's error is 0.009." in (run / "report.html").read_text()
    assert cli("verify", run).returncode == 0
    assert cli("report", "runs").returncode == 0
    assert "close" in (tmp_path / "runs/report.csv").read_text()

    (run / "program.py").write_text("def run(x):\n    return 3 * x\n")
    edited = cli("verify", run)
    assert (edited.returncode, "FAILED the error" in edited.stdout) == (1, True)
