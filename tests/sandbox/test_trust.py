"""Code from a run directory, on a system that cannot isolate it."""

import ast
import importlib
import json
import re
import shutil
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest
import yaml

import w2c
from w2c.cli.job import Job
from w2c.discrete.extract.emit_flow import flow_source
from w2c.expr.operators import OPERATORS
from w2c.expr.tree import Var
from w2c.runs.errors import UserError
from w2c.sandbox import ProgramError, Sandbox, launch, stored_code
from w2c.sandbox.plain import first_offence
from w2c.sandbox.vocabulary import ATTRIBUTES, MODULES

ROOT = Path(__file__).parents[2]
RUNS = ROOT / "tests" / "fixtures" / "runs"
NOT_PLAIN = "\nimport pathlib\nHERE = pathlib.Path('.').exists()\n"
REFUSAL = r"not a plain program: line \d+ uses the module pathlib.*--trust"


@pytest.fixture(autouse=True)
def no_bubblewrap(monkeypatch):
    monkeypatch.setattr(launch, "bubblewrap_works", lambda: False)


def edited(tmp_path, name, file):
    run = shutil.copytree(RUNS / name, tmp_path / name)
    (run / file).write_text((run / file).read_text() + NOT_PLAIN)
    return run


def test_stored_programs_replies_and_the_docs_programs_are_plain():
    sources = [path.read_text() for path in RUNS.rglob("*.py")]
    for path in [*ROOT.glob("docs/*.md"), ROOT / "README.md", *ROOT.glob("scripts/reproduce/replies/*.txt")]:
        blocks = re.findall(r"```python\n(.*?)```", path.read_text(), re.DOTALL)
        sources += [
            code for code in blocks if re.search(r"^(def (attend|circuit|run)\(|program = Program)", code, re.M)
        ]
    programs = [source for source in sources if "import w2c\n" not in source]
    assert len(programs) > 40
    assert [offence for source in programs if (offence := first_offence(ast.parse(source)))] == []


def test_flows_and_every_operators_helper_are_plain():
    for held in ((), (1,)):
        names = {"inputs": ("time", "open"), "outputs": ("type",), "rates": ("id",), "held": held}
        assert first_offence(ast.parse(flow_source(SimpleNamespace(**names, results=[Var("open")]))[1])) is None
    assert not any(first_offence(ast.parse(operator.helper or "")) for operator in OPERATORS.values())


@pytest.mark.parametrize(
    "source",
    [
        "def run(open, id):\n    for t in range(3):\n        input = open[t] + id[t]\n    return [input for _ in open]",
        "from w2c.drasp import Learnt\nlearnt = Learnt(__file__)\nop = learnt.mlp('a', 'relu')",
        "import re, numpy as np\nfrom collections import Counter\nx = np.tril(np.ones((2, 2))).sum(axis=1)\n"
        "y = f'{x[0]:.2f}'.strip() + re.sub('a', 'b', 'c')\nif __name__ == '__main__':\n    print(Counter(y))",
        "def first(past):\n    return past[-1] if hasattr(past, '__len__') else past",
    ],
)
def test_ordinary_code_is_plain(source):
    assert first_offence(ast.parse(source)) is None


@pytest.mark.parametrize(
    "line",
    [
        "open('notes')",
        "ｏpen('notes')",
        "open = open",
        "def f(open=open): pass",
        "def f(): [open for open in ()]; open('notes')",
        "def f(): global open; open = open",
        "def f(x: open('notes')): pass",
        "import os",
        "import numpy.lib",
        "from . import math",
        "from numpy import *",
        "from numpy import loadtxt as ones",
        "from w2c import load_run",
        "np.loadtxt('notes')",
        "np.ones(1).tofile('notes')",
        "np.ndarray(1, object, b'12345678')",
        "statistics.sys",
        "().__class__",
        "t._words",
        "(x for x in ()).gi_frame",
        "'{0.real}'.format(1)",
        "getattr(np, 'load')",
        "hasattr(np, 'f2py')",
        "type('A', (), {})",
        "__builtins__['open']",
        "globals()",
        "names = locals()",
        "dict(names=globals())",
        "Program = dict",
        "def f(Program): return Program(names=globals())",
        "from collections import OrderedDict as Program",
        "from w2c.drasp import Learnt as Arrays",
        "Learnt('elsewhere/program.py')",
        "drasp.Learnt",
        "def f(__file__): return Learnt(__file__)",
        "np.sum = print",
        "class A: pass",
        "match x:\n    case object(__class__=kind): pass",
    ],
)
def test_routes_to_files_and_to_the_interpreter_are_not_plain(line):
    assert first_offence(ast.parse(f"x = 1\n{line}"))[0] == 2


def test_the_allowed_attributes_lead_to_no_other_module():
    pending, seen = [importlib.import_module(name) for name in (*MODULES, "w2c")], set()
    while pending:
        if (module := pending.pop()).__name__ not in seen:
            seen.add(module.__name__)
            pending += [value for name in ATTRIBUTES if isinstance(value := getattr(module, name, 0), ModuleType)]
    harmless = {"numbers", "numpy.linalg", "numpy.random", "random"}  # `numbers` has only abstract classes.
    assert {name for name in seen - MODULES if not name.startswith("w2c")} <= harmless


def test_a_refused_program_never_starts_and_annotations_are_never_evaluated(tmp_path):
    with stored_code(tmp_path, trust=False), Sandbox(["numpy"]) as box:
        with pytest.raises(UserError, match="line 2 uses the name open"):
            box.load_source("while True: pass\nopen('notes')")
        with pytest.raises(ProgramError, match="syntax error on line 1"):
            box.load_source("def")
        source = "import numpy as np\nkept = []\ndef count(x: kept.append(np.ndarray) = 0): return len(kept)"
        assert box.load_source(source).call("count") == 0


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("discrete-2", "program.py"),
        ("decompile-2", "program.py"),
        ("heads-2", "programs/L1H0.py"),
        ("replace-2", "programs/L1H0.py"),
        ("explain", "baseline.py"),
        ("explain", "front/3.py"),
    ],
)
def test_verify_names_the_file_and_the_line(tmp_path, name, file):
    with pytest.raises(UserError, match=f"{file} is {REFUSAL}"):
        w2c.verify_run(edited(tmp_path, name, file), device="cpu")


def test_the_text_in_emitted_json_is_checked_and_trust_lets_it_run(tmp_path):
    run = shutil.copytree(RUNS / "discrete-2", tmp_path / "run")
    (run / "emitted.json").write_text(json.dumps({"program.py": (run / "program.py").read_text() + NOT_PLAIN}))
    with pytest.raises(UserError, match=REFUSAL):
        w2c.verify_run(run)
    assert any(check.passed for check in w2c.verify_run(run, trust=True).checks if "edited" in check.name)


def test_a_runs_head_programs_need_trust_and_a_plain_folder_does_not(tmp_path):
    run = edited(tmp_path, "heads-2", "programs/L1H0.py")
    text = w2c.configure("task", "bundled_text", max_tokens=16)
    for use in (
        lambda: w2c.load_program(run, "L1H0")(["a"]),
        lambda: w2c.score_head(w2c.load_program(run, "L1H0"), "L1H0", task=text),
        lambda: w2c.swapped_model(run).__enter__(),
        lambda: w2c.swapped_model(run / "programs", model=run / "model").__enter__(),
        lambda: w2c.replace_eval(programs=run, task=text, run_dir=tmp_path / "out"),
    ):
        with pytest.raises(UserError, match=REFUSAL):
            use()
    assert w2c.load_program(run, "L1H0", trust=True)(["a"]).shape == (1, 1)
    with w2c.swapped_model(shutil.copytree(run / "programs", tmp_path / "mine"), model=run / "model") as (model, _):
        assert model.config.model_type == "gpt2"


@pytest.mark.parametrize("file", ["programs/L0H1.py", "config.yaml", "documents.json"])
def test_a_link_out_of_the_run_is_not_followed(tmp_path, file):
    run = shutil.copytree(RUNS / "heads-2", tmp_path / "run")
    (run / file).rename(tmp_path / "diary")
    (run / file).symlink_to(tmp_path / "diary")
    for use in (w2c.verify_run, w2c.report_runs, lambda run: w2c.load_program(run, "L0H1")):
        with pytest.raises(UserError, match=f"{file} links to a file outside"):
            use(run)


def resumed(command, run, tmp_path, **stored):
    """The job that `w2c COMMAND checkpoint=RUN` makes, for a run that is unfinished and has these stored settings."""
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["model"]["path"] = str(run / "model")
    (run / "config.yaml").write_text(yaml.safe_dump(config | stored))
    (run / "metrics.json").unlink()
    values = dict.fromkeys((config | stored).keys() - {"format_version", "command"})
    return Job(command, values | {"checkpoint": str(run), "trust": False, "device": "cpu"}, [], [], str(tmp_path / "x"))


def test_resuming_checks_the_programs_of_the_journal_and_inherits_no_trust(tmp_path):
    run = shutil.copytree(RUNS / "heads-2", tmp_path / "run")
    (run / "progress").mkdir()
    for path in run.glob("programs/*.py"):
        (run / "progress" / f"rules-{path.stem}.json").write_text(json.dumps(path.read_text() + NOT_PLAIN))
    job = resumed("synth-heads", run, tmp_path)
    with pytest.raises(UserError, match=REFUSAL):
        job.execute()
    (run / "config.yaml").write_text((run / "config.yaml").read_text() + "trust: true\n")
    with pytest.raises(UserError, match="trust"):
        job.execute()


def test_a_folder_that_only_the_stored_config_names_is_not_the_users(tmp_path):
    folder = shutil.copytree(edited(tmp_path, "heads-2", "programs/L1H0.py") / "programs", tmp_path / "beside")
    run = shutil.copytree(RUNS / "replace-2", tmp_path / "run")
    with pytest.raises(UserError, match=REFUSAL):
        resumed("replace-eval", run, tmp_path, programs=str(folder), questions=None, questions_dir=None).execute()
