"""The commands that read finished runs. Imports stay inside the functions, so that `--help` answers at once."""

from pathlib import Path
from typing import Annotated

import typer

METRICS_DO_NOT_HOLD = 1  # The exit code of `verify` when a check fails.


def verify(
    run_dir: Annotated[Path, typer.Argument(help="A finished run of any command.", show_default=False)],
    data: Annotated[
        Path | None, typer.Option(help="A new table, text, sequence or prompts file to test on too.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="Where the run's language model is now: a folder or id.")] = None,
    seed: Annotated[int, typer.Option(help="Seeds the fresh inputs.")] = 0,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or mps.")] = "auto",
    trust: Annotated[
        bool, typer.Option("--trust", help="Run code that is no plain program, even without bubblewrap.")
    ] = False,
    against: Annotated[
        Path | None, typer.Option(help="Another run: compare the two programs instead. Exits with 1 if they differ.")
    ] = None,
) -> None:
    """Run a stored program against its stored network. Exits with 1 if the run's metrics do not hold."""
    from w2c.check.command import verify_run
    from w2c.cli.summary import print_verification

    verification = verify_run(run_dir, data=data, model=model, seed=seed, device=device, trust=trust, against=against)  # type: ignore[arg-type]
    print_verification(verification)
    if not verification.holds:
        raise typer.Exit(METRICS_DO_NOT_HOLD)


def report(
    directory: Annotated[Path, typer.Argument(help="A run, a sweep, or any folder of runs.", show_default=False)],
    out: Annotated[Path | None, typer.Option(help="Write the files here, instead of into that folder.")] = None,
) -> None:
    """Make one table and one page for a run or a whole sweep."""
    from w2c.cli.summary import print_report
    from w2c.report.command import report_runs

    print_report(report_runs(directory, out=out))
