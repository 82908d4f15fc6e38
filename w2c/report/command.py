"""`w2c report`: tables and one page for a run, a sweep or any folder of runs.

`collect.py` finds the runs, `sweep.py` tabulates them by setting, and `table.py` writes each format.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from markupsafe import Markup

from w2c.report.collect import FailedJob, collect
from w2c.report.html import render_template
from w2c.report.page import run_page
from w2c.report.paths import paths_in, paths_of, without_paths
from w2c.report.plots import COLOURS, inline, plotting
from w2c.report.sweep import Setting, group_by_setting, summary_table
from w2c.report.table import Table, cell_text, markdown_text
from w2c.report.warning import shown_summary, warning_about, with_warnings
from w2c.runs.commands import COMMANDS
from w2c.runs.errors import UserError
from w2c.runs.opening import guarded, shown_program
from w2c.runs.record import Summary
from w2c.runs.store import CONFIG, METRICS, PAGE, Run, load_run
from w2c.runs.writing import OwnedFolder

_MAX_PLOTTED_SETTINGS = 80

Groups = Mapping[Setting, Sequence[Run]]


@dataclass(frozen=True)
class Report:
    """A table for each command, then one of the failed jobs if there are any; and the files written."""

    tables: tuple[Table, ...]
    files: tuple[Path, ...]


def report_runs(directory: Path | str | Run, *, out: Path | str | None = None) -> Report:
    """Write `report.html`, `.csv`, `.md` and `.tex` into `out`, which by default is `directory` itself."""
    directory = Path(directory).expanduser()
    out = directory if out is None else Path(out).expanduser()
    if not directory.is_dir():
        raise UserError(f"{directory} is not a folder." if directory.exists() else f"{directory} does not exist.")
    single = (directory / CONFIG).is_file() or (directory / METRICS).is_file()
    runs, failed = ([guarded(load_run(directory))], []) if single else collect(directory)
    if not runs and not failed:
        raise UserError(f"There are no runs in {directory} or below it.")

    commands = dict.fromkeys(run.command for run in runs)
    groups = {name: group_by_setting([run for run in runs if run.command == name]) for name in commands}
    warnings = {run.path: warning_about(run) for run in runs}
    tables = [
        with_warnings(summary_table(command, settings), settings.values(), warnings, directory)
        for command, settings in groups.items()
    ]
    tables += [_failure_table(failed, directory)] if failed else []

    contents = {
        PAGE: run_page(load_run(directory))
        if single
        else _sweep_page(directory, out, groups, tables, len(failed), warnings),
        "report.csv": _as_one(tables).to_csv(),
        "report.md": "\n".join(f"## {markdown_text(table.title)}\n\n{table.to_markdown()}" for table in tables),
        "report.tex": "\n".join(table.to_latex() for table in tables),
    }
    paths = {str(directory)}.union(*map(paths_of, runs), *(paths_in(f"{job.cause} {job.overrides}") for job in failed))
    contents = {name: without_paths(text, paths) for name, text in contents.items()}
    try:
        with OwnedFolder(out, "write the report into another folder with --out FOLDER") as folder:
            folder.refuse_clashes(name for name, text in contents.items() if not folder.holds(name, text))
            for name, text in contents.items():
                folder.write(name, text)
    except OSError as error:
        error.add_note("To write the report into another folder, add --out FOLDER.")
        raise
    return Report(tuple(tables), tuple(out / name for name in contents))


def _failure_table(failed: Sequence[FailedJob], directory: Path) -> Table:
    rows = [[job.path.relative_to(directory).as_posix(), job.overrides, " ".join(job.cause.split())] for job in failed]
    return Table("failed jobs", ["folder", "overrides", "cause"], rows)


def _as_one(tables: Sequence[Table]) -> Table:
    """Merge tables for a CSV file, which holds only one. A first column says which table each row is from."""
    if len(tables) == 1:
        return tables[0]
    columns = list(dict.fromkeys(column for table in tables for column in table.columns))
    records = [(table.title, dict(zip(table.columns, row, strict=True))) for table in tables for row in table.rows]
    return Table("", ["table", *columns], [[title, *map(record.get, columns)] for title, record in records])


def _sweep_page(
    directory: Path,
    out: Path,
    groups: Mapping[str, Groups],
    tables: Sequence[Table],
    failed: int,
    warnings: Mapping[Path, str],
) -> str:
    """Return the page of a folder of runs: its tables, its plots, and each run's verdict and program."""
    entries = [
        {
            "folder": run.path.relative_to(directory).as_posix(),
            "label": f"{_label(setting)} seed={Summary.of(run).seed}",
            "verdict": shown_summary(run).outcome,
            "explanation": shown_summary(run).explanation,
            "warning": warnings[run.path],
            "link": quote(os.fsencode(Path(os.path.relpath(run.path / PAGE, out)).as_posix())),
            "program": shown_program(run),
        }
        for settings in groups.values()
        for setting, runs in settings.items()
        for run in runs
    ]
    plots = [plot for item in groups.items() if len(item[1]) <= _MAX_PLOTTED_SETTINGS for plot in _plots(*item)]
    name = directory.resolve().name
    return render_template("sweep.html", name=name, tables=tables, plots=plots, runs=entries, failed=failed)


def _label(setting: Setting) -> str:
    return " ".join(f"{key}={cell_text(value)}" for key, value in setting if value is not None)


def _plots(command: str, settings: Groups) -> list[Markup]:
    """Return the plots that the command draws for a sweep, if any, and one of the objective."""
    page = COMMANDS[command].module("page")
    try:
        own = page.sweep_plots(settings) if hasattr(page, "sweep_plots") else []
    except UserError as error:
        own = [Markup('<p class="bad">A plot is left out. {}</p>').format(error)]
    return [*own, _objective_plot(command, settings)]


def _objective_plot(command: str, settings: Groups) -> Markup:
    """Plot each run's objective as a dot, in one row for each setting."""
    with plotting(9, 0.9 + 0.26 * len(settings)) as figure:
        axes = figure.subplots()
        for row, runs in enumerate(settings.values()):
            values = [value for run in runs if (value := Summary.of(run).objective) is not None]
            axes.plot(values, [row] * len(values), "o", color=COLOURS[0], alpha=0.55)
        labels = [_label(setting) for setting in settings]
        axes.set_yticks(
            range(len(labels)), [text if len(text) <= 60 else f"{text[:28]}…{text[-31:]}" for text in labels]
        )
        axes.set(ylim=(len(labels) - 0.5, -0.5), xlabel=f"objective of {command}; a dot for each run")
        axes.grid(axis="y", color="#eeeeee")
        return inline(figure, f"The objective of each run of {command}")
