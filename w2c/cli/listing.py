"""`w2c list`."""

import typer

from w2c.runs import catalog
from w2c.runs.errors import UserError

# The module that an entry's `_target_` lies in tells which commands take it.
_COMMANDS_OF_MODULE = {
    "train-discrete": ("w2c.tasks.numeric", "w2c.tasks.table", "w2c.discrete", "w2c.symreg"),
    "decompile": ("w2c.tasks.token", "w2c.tasks.sequence", "w2c.decompile"),
    "synth-heads": ("w2c.heads",),
    "synth-heads, replace-eval, explain": ("w2c.tasks.prompts", "w2c.models.pretrained"),
    "synth-heads, replace-eval": ("w2c.",),
}


def print_catalog(only: str | None) -> None:
    if only is not None and only not in catalog.GROUPS:
        raise UserError(f"There is no group named {only!r}. The groups are: {', '.join(catalog.GROUPS)}.")
    for group in [only] if only else catalog.GROUPS:
        sections: dict[str, list[str]] = {commands: [] for commands in _COMMANDS_OF_MODULE}
        for name in catalog.names(group):
            sections[_commands(group, name)].append(f"  {name:<24} {catalog.description(group, name)}")
        for commands, lines in sections.items():
            if lines:
                typer.secho(f"{group}= for {commands}", bold=True)
                typer.echo("\n".join(lines) + "\n")


def choices_with(key: str, command: str) -> list[str]:
    """The choices, such as task=text, that give `command` a key such as task.path."""
    group, _, name = key.partition(".")
    entries = catalog.names(group) if group in catalog.GROUPS else []
    fitting = (one for one in entries if command in _commands(group, one).split(", "))
    return [f"{group}={one}" for one in fitting if name in catalog.entry(group, one)]


def _commands(group: str, name: str) -> str:
    if group == "experiment":
        return "train-discrete"
    target = str(catalog.entry(group, name)["_target_"])
    return next(commands for commands, modules in _COMMANDS_OF_MODULE.items() if target.startswith(modules))
