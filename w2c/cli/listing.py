"""`w2c list`: the entries of each config group, under the commands that take them."""

import typer

from w2c.runs import catalog
from w2c.runs.commands import COMMANDS
from w2c.runs.errors import UserError


def print_catalog(only: str | None) -> None:
    """Print the entries of the config group `only`, or of every group."""
    if only is not None and only not in catalog.GROUPS:
        raise UserError(f"There is no group named {only!r}. The groups are: {', '.join(catalog.GROUPS)}.")
    for group in [only] if only else catalog.GROUPS:
        sections: dict[tuple[str, ...], list[str]] = {}
        for name in catalog.names(group):
            sections.setdefault(_commands(group, name), []).append(f"  {name:<24} {catalog.description(group, name)}")
        for commands in sorted(sections, key=lambda names: list(map(list(COMMANDS).index, names))):
            typer.secho(f"{group}= for {', '.join(commands)}", bold=True)
            typer.echo("\n".join(sections[commands]) + "\n")


def choices_with(key: str, command: str) -> list[str]:
    """Return the choices, such as task=text, that give `command` a key such as task.path."""
    group, _, name = key.partition(".")
    entries = catalog.names(group) if group in catalog.GROUPS else []
    return [
        f"{group}={entry}"
        for entry in entries
        if command in _commands(group, entry) and name in catalog.entry(group, entry)
    ]


def _commands(group: str, name: str) -> tuple[str, ...]:
    target = "" if group == "experiment" else str(catalog.entry(group, name)["_target_"])
    return tuple(command.name for command in COMMANDS.values() if target.startswith(command.accepts.get(group, ())))
