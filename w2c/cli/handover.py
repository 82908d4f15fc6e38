"""Hands the rest of the command line to a real `@hydra.main`, so that sweeps and launchers are Hydra's own."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import hydra
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf.errors import OmegaConfBaseException

from w2c.cli.commands import Command
from w2c.cli.failures import reporting_failures
from w2c.cli.job import run_job
from w2c.cli.quoting import quote_overrides
from w2c.runs import catalog
from w2c.runs.errors import UserError, did_you_mean


def run_with_hydra(command: Command, arguments: Sequence[str]) -> None:
    _allow_users_modules(arguments)
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Makes Hydra raise, instead of printing and exiting with 1.
    # Hydra's parser wants its flags on one side of the overrides.
    flags, overrides = _split(quote_overrides(arguments))
    sys.argv = [f"w2c {command.name}", f"hydra.job.name={command.name}", *overrides, *flags]
    main = hydra.main(config_path=str(catalog.CONF), config_name=command.config_name, version_base="1.3")(run_job)
    with reporting_failures():
        try:
            main()
        except (HydraException, OmegaConfBaseException) as error:
            raise UserError(_explain(error, command)) from None


def _split(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    overrides = [argument for argument in arguments if re.match(r"~|[+\w./@]+=", argument)]
    return [argument for argument in arguments if argument not in overrides], overrides


def _allow_users_modules(arguments: Sequence[str]) -> None:
    """A `_target_` may name a module in the working directory, or beside the user's configs."""
    words = [word for argument in arguments for word in argument.split("=", 1)]
    folders = [after for flag, after in zip(words, words[1:], strict=False) if flag in ("--config-dir", "-cd")]  # noqa: RUF007
    sys.path.extend(str(Path(folder).resolve()) for folder in [*folders, "."])


def _explain(error: Exception, command: Command) -> str:
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        if group.startswith("hydra/"):
            return f"{group}={name} is not installed. Launchers and sweepers are extras: see docs/sweeps.md."
        return f"There is no {group} named {name!r}.{did_you_mean(name, error.options or [])} See `w2c list`."
    if isinstance(error, OverrideParseException):
        return f"Cannot read {error.override!r}. Write KEY=VALUE, and quote a value with special characters."
    lines = str(error).strip().splitlines()
    if unknown := re.match(r"Could not override '(.*?)'", lines[0]):
        return f"Unknown key {unknown[1]}. `w2c {command.name} --help`, with the same choices, shows the keys."
    return " ".join(lines[:4])
