"""Run the experiments behind the docs, and make their tables and figures."""

import argparse
import signal
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from rich.console import Console

from scripts.reproduce import plan
from scripts.reproduce.jobs import ROOT, Job, Setup
from scripts.reproduce.publish import update_docs, write_outputs
from scripts.reproduce.runner import is_current, run_jobs
from w2c.cli.failures import reporting_failures
from w2c.report.table import Table
from w2c.runs.cores import usable_cores
from w2c.runs.errors import UserError
from w2c.runs.progress import say

# Each route, and the routes whose jobs its own may need.
ROUTES = {
    "discrete": (),
    "decompile": (),
    "compile": ("decompile",),
    "heads": (),
    "replace": ("heads",),
    "explain": (),
    "costs": ("heads", "replace"),
}


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m scripts.reproduce", description=__doc__)
    parser.add_argument("only", nargs="*", help="routes or jobs, such as heads or 'discrete/*/xor' (default: all)")
    parser.add_argument("--scale", choices=("quick", "full"), default="quick")
    parser.add_argument("--data", type=_folder, help="local texts, question sets and series")
    parser.add_argument("--models", type=_folder, help="local checkpoints")
    parser.add_argument("--toys", type=_folder, help="published toy transformers")
    parser.add_argument("--known", type=_folder, help="transformers that tracr compiled, each with its sequences")
    parser.add_argument("--results", type=Path, help="where the jobs run (default: outputs/reproduce/SCALE)")
    parser.add_argument("--workers", type=int, default=usable_cores(), help="jobs at a time, one thread each")
    parser.add_argument("--list", action="store_true", help="show the jobs and their state, and stop")
    parser.add_argument("--keep-stale", action="store_true", help="keep results that older code or configs made")
    parser.add_argument("--tables-only", action="store_true", help="run nothing: use whatever has finished")
    parser.add_argument("--docs", action="store_true", help="also put the tables and figures into docs/")
    return parser.parse_args(argv)


def _folder(text: str) -> Path | None:
    if text and not Path(text).expanduser().is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    return Path(text).expanduser().resolve() if text else None


def main(argv: Sequence[str] | None = None) -> int:
    options = parse(argv)
    if options.workers < 1:
        raise UserError("--workers must be at least 1.")
    results = options.results or ROOT / "outputs" / "reproduce" / options.scale
    setup = Setup(options.scale, results.resolve(), options.data, options.models, options.toys, options.known)
    routes = _routes(options.only)
    jobs, fingerprints = plan.settle([job for route in routes.values() for job in route.jobs(setup)], setup)
    chosen = plan.select(jobs, options.only)

    def is_stale(job: Job) -> bool:
        return job.is_finished(setup) and not is_current(job, setup, fingerprints[job.name])

    if options.list:
        missing = plan.gather(chosen, setup).missing
        for job in chosen:
            print(f"{job.name:<56} {missing.get(job.name) or ('out of date' if is_stale(job) else 'finished')}")
        return 0

    failed = []
    if not options.tables_only:
        wanted = [job for job in plan.with_needs(chosen, jobs) if not job.not_run]
        due = [job for job in wanted if not job.is_finished(setup) or (is_stale(job) and not options.keep_stale)]
        say(f"{len(due)} jobs to run and {len(wanted) - len(due)} finished, in {setup.results}")
        failed = run_jobs(due, setup, fingerprints, options.workers)

    shown = [module for name, module in routes.items() if any(job.name.startswith(f"{name}/") for job in chosen)]
    finished = plan.gather(jobs, setup)
    outputs = {name: output for route in shown for name, output in route.tables(setup, finished).items()}
    write_outputs(outputs, setup.results / "tables")
    console = Console()
    console.width = console.width if console.is_terminal else 200
    for output in outputs.values():
        if isinstance(output, Table):
            console.print(output.to_rich(console.width))
    say(f"Tables and figures: {setup.results / 'tables'}")
    if options.docs:
        update_docs(outputs, ROOT)
        say("Rewrote the files in docs/benchmarks and docs/figures. Bring docs/results.md into line with them.")

    for reason in dict.fromkeys(finished.missing[job.name] for job in chosen if job.name in finished.missing):
        say(f"{reason}: {_in_brief([job.name for job in chosen if finished.missing.get(job.name) == reason])}")
    if stale := [job.name for job in chosen if is_stale(job)]:
        say(f"Made by other code or configs than the present ones: {_in_brief(stale)}")
    if not setup.full:
        everything = [job.name for route in shown for job in route.jobs(replace(setup, scale="full"))]
        if left_out := [name for name in everything if name not in fingerprints]:
            say(f"Left out at this scale, and run by SCALE=full: {_in_brief(left_out)}")
    return 1 if failed else 0


def _routes(patterns: Sequence[str]) -> dict[str, ModuleType]:
    asked = {pattern.split("/")[0] for pattern in patterns}
    if not asked or not asked <= set(ROUTES):
        asked = set(ROUTES)
    wanted = [name for name in ROUTES if name in asked or any(name in ROUTES[other] for other in asked)]
    modules = {name: f"scripts.reproduce.{name}" for name in wanted}
    return {name: import_module(module) for name, module in modules.items() if find_spec(module)}


def _in_brief(names: Sequence[str]) -> str:
    if len(names) <= 6:
        return ", ".join(names)
    groups = Counter("/".join(name.split("/")[:-1][:2]) for name in names)
    return ", ".join(f"{count} in {group}" for group, count in groups.items())


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the jobs stop with the runner.
    with reporting_failures():
        raise SystemExit(main())
