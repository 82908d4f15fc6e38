"""The `w2c` command. Imports stay inside the functions, so that `--help` answers at once."""

import atexit
import gc
from typing import Annotated

import typer

from w2c import __version__
from w2c.cli import inspect
from w2c.cli.failures import reporting_failures
from w2c.runs.commands import COMMANDS, Command

app = typer.Typer(
    help="Weights to code: turn a transformer into a short program that you can read, run and check.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _add_command(command: Command) -> None:
    @app.command(
        command.name,
        help=command.summary,
        add_help_option=False,
        context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
    )
    def hand_over(context: typer.Context) -> None:
        from w2c.cli.handover import run_with_hydra

        run_with_hydra(command, context.args)


for _command in COMMANDS.values():
    _add_command(_command)
app.command("verify")(inspect.verify)
app.command("report")(inspect.report)


@app.command("list")
def list_entries(group: Annotated[str | None, typer.Argument(help="Only this group, such as task.")] = None) -> None:
    """Show the tasks, models, schedules, back ends and experiments."""
    from w2c.cli.listing import print_catalog

    print_catalog(group)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"w2c {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_print_version)] = False,
) -> None:
    pass


def main() -> None:
    """Run the `w2c` program."""
    # Importing torch makes a million objects that live for ever. Searching them for cycles, again and again and once
    # more at exit, takes a fifth of a small job's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    with reporting_failures():
        app(prog_name="w2c")
