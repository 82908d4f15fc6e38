"""The manual's examples work, and its links, paths and settings exist.

A page's examples run in order, in one folder, with tiny models in place of large ones.
"""

import inspect
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from hydra import compose, initialize_config_dir
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf
from typer.testing import CliRunner

import w2c
from tests import tiny_models
from tests.explain import planted
from w2c.cli.app import app
from w2c.cli.job import Job, _arguments
from w2c.cli.quoting import quote_overrides
from w2c.runs import catalog
from w2c.runs.commands import COMMANDS
from w2c.tasks.text import BundledText

ROOT = Path(__file__).parents[1]
RUNS = ROOT / "tests/fixtures/runs"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
# These need a provider or GPT-2's own vocabulary, or take long. They are only composed and built into settings.
NOT_EXECUTED = re.compile(r"backend=llm| -m |decompile task=sort|base=|task=(ioi|bin_majority|last_letter|ema|rises)\b")
KEYS_OF_METRICS = ("backend.attempts", "backend.tuning", "model.assumed", "model.notes")
SMALLER = {
    "explain": "prompts.fit=20 prompts.choose=6 prompts.test=10",
    "compile": "test_sequences=20",
    "decompile": "min_swap_agreement=0 finetune_steps=0",
    "synth-heads": "task.max_tokens=16 documents.fit=16 documents.choose=4 documents.test=6 documents.long_tokens=40",
    "replace-eval": "task.max_tokens=16 documents.test=6 documents.baselines=4 documents.calibration=6",
}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """A working directory with the files that the examples name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "argv", sys.argv.copy())
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    shutil.copytree(tiny_models.model_folder("gpt2"), "openai-community/gpt2")
    for name in ("my-model", "planted"):
        shutil.copytree(planted.model().path, name)
    planted.task(tmp_path, planted.rows())
    shutil.copytree(RUNS / "explain", "stored/ioi")
    shutil.copy(RUNS / "explain/program.py", "my_edit.py")
    shutil.copytree(RUNS / "decompile-2", "small-model")
    shutil.copy(RUNS / "decompile-2/test.jsonl", "sequences.jsonl")
    Path("stories.txt").write_text("\n".join(text.replace("\n", " ") for text in BundledText().sample(60, 1)), "utf-8")
    close = np.random.default_rng(0).normal(size=200)
    average = np.convolve(close, 2 / 21 * (19 / 21) ** np.arange(200))[:200]
    np.savetxt("prices.csv", np.c_[close, average], delimiter=",", header="close,ema20", comments="")
    time = np.linspace(0, 12, 200)  # Small swings, which have a closed form.
    swings = np.c_[time, 0.1 * np.sin(time), 0.1 * np.cos(time)]
    np.savetxt("pendulum.csv", swings, delimiter=",", header="t,angle,speed", comments="")


def build_settings(name, arguments):
    """Compose a command line with Hydra, each job of it if it is a sweep, and build the command's arguments."""
    command, overrides = COMMANDS[name], [word for word in quote_overrides(arguments) if "=" in word]
    if "--config-dir" in arguments:
        folder = Path(arguments[arguments.index("--config-dir") + 1]).resolve()
        sys.path.append(str(folder))
        overrides.append(f"hydra.searchpath=['file://{folder}']")
    for job in BasicSweeper.split_arguments(OverridesParser.create().parse_overrides(overrides), None)[0]:
        with initialize_config_dir(str(catalog.CONF), version_base="1.3"):
            config = compose(command.config_name, job)
        values = OmegaConf.to_container(config, resolve=True)
        settings = _arguments(Job(name, values, job, sorted(OmegaConf.missing_keys(config)), "unused"), {})
        inspect.signature(getattr(w2c, command.function)).bind(**settings)


def run_line(line):
    _, name, *arguments = shlex.split(line, comments=True)
    if NOT_EXECUTED.search(line):
        build_settings(name, arguments)
        return
    result = CliRunner().invoke(app, [name, *arguments, *SMALLER.get(name, "").split()], catch_exceptions=False)
    assert result.exit_code == 0, f"{line}\n{result.output}"


@each_page
@pytest.mark.usefixtures("workspace")
def test_examples_work(page):
    text = page.read_text(encoding="utf-8")
    if "outputs/ioi" in text:  # A stored run stands in for the one on GPT-2.
        shutil.copytree("stored/ioi", "outputs/ioi")
    for language, code in BLOCK.findall(text):
        if saved_as := re.match(r"# (mine/\S+)", code):
            Path(saved_as[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(saved_as[1]).write_text(code, encoding="utf-8")
        elif language == "python":
            exec(compile(code, page.name, "exec"), names := {})
            if "attend" in names:
                assert np.allclose(names["attend"](["The", " cat", " saw", " dogs"]).sum(axis=1), 1)
            if "circuit" in names:
                assert w2c.circuitlib.run_circuit(names["circuit"], ["<s>", " a", " b", " a"])[" b"] > 3
        elif language == "sh":
            for line in re.findall(r"^w2c .*", code, re.MULTILINE):
                run_line(line)
        else:
            assert not re.search(r"^w2c ", code, re.MULTILINE), "Mark a block of commands as sh, so that it is run."


@pytest.mark.parametrize("line", ["w2c explain task=ioi size.head=3", "w2c train-discrete -m task=xor,xro"])
def test_a_wrong_example_fails(line):
    with pytest.raises(Exception, match=r"size\.head|xro"):
        run_line(line)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_links_paths_and_settings_exist(page):
    text = BLOCK.sub("", page.read_text(encoding="utf-8"))
    for link, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / link if link else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), f"{link}#{anchor}"
    paths = re.findall(r"`((?:w2c|conf|scripts|tests)/[a-z_./-]*)`", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []
    for group, key in set(re.findall(r"`(task|model|backend)\.(\w+)", text)):
        entries = "".join(path.read_text(encoding="utf-8") for path in (catalog.CONF / group).glob("*.yaml"))
        assert f"{group}.{key}" in KEYS_OF_METRICS or f"\n{key}:" in entries, f"{group}.{key}"


def test_the_code_names_only_pages_that_exist():
    files = [*ROOT.glob("w2c/**/*.py"), *ROOT.glob("conf/**/*.yaml"), *ROOT.glob("scripts/**/*.py")]
    named = {page for path in files for page in re.findall(r"docs/[\w-]+\.md", path.read_text(encoding="utf-8"))}
    assert [page for page in named if not (ROOT / page).exists()] == []
