"""`report.html` for one run: what all kinds share, around the part that its command draws."""

import math
import shlex
from pathlib import Path

import yaml
from markupsafe import Markup

from w2c.report.criteria import criteria_table
from w2c.report.html import render_template
from w2c.report.paths import paths_of, without_paths
from w2c.report.warning import shown_summary, warning_about
from w2c.runs.commands import COMMANDS
from w2c.runs.opening import guarded
from w2c.runs.record import Stored
from w2c.runs.store import METRICS, PAGE, Run
from w2c.runs.writing import OwnedFolder


class _Named(Stored):
    name: str


class _Sources(Stored):
    model: _Named
    text: _Named


def write_run_page(run: Run) -> Path:
    """Write a finished run's `report.html`, and return its path."""
    try:
        with OwnedFolder(run.path) as folder:
            return folder.write(PAGE, run_page(run))
    except BaseException as error:
        error.add_note(f"The run is finished. Make its page with: w2c report {shlex.quote(str(run.path))}")
        raise


def run_page(run: Run) -> str:
    """Return the HTML of a run's page, without absolute paths."""
    config = yaml.safe_dump(run.config, sort_keys=False, allow_unicode=True, width=math.inf)
    run = guarded(run)
    page = render_template(
        "run.html",
        command=run.command,
        summary=(summary := shown_summary(run)),
        criteria=criteria_table(summary.criteria),
        warning=warning_about(run),
        subject=_subject(run),
        body=Markup(COMMANDS[run.command].module("page").render(run)),
        config=config,
    )
    return without_paths(page, {str(run.path), *paths_of(run)})


def _subject(run: Run) -> str:
    """Return the names of the run's model and task, for the page's title."""
    choices = [run.config.get(group) for group in ("model", "task")]
    names = [choice.get("path") or choice.get("name") for choice in choices if isinstance(choice, dict)]
    if "text" in run.metrics:  # `synth-heads` and `replace-eval`, whose config may leave the model to the programs.
        sources = _Sources.parse(run.metrics, run.path / METRICS)
        names = [sources.model.name, sources.text.name]
    elif "prompts" in run.metrics:  # `explain`, whose built-in tasks have no name in the config.
        names[1:] = [_Named.parse(run.metrics["prompts"], run.path / METRICS).name]
    return ", ".join(Path(str(name)).name for name in names if name)
