"""Hands the rest of the command line to a real `@hydra.main`, so that sweeps and launchers are Hydra's own."""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from w2c.cli.failures import describe, reporting_failures
from w2c.cli.job import Job
from w2c.cli.listing import choices_with
from w2c.cli.quoting import quote_overrides
from w2c.cli.sweep import conclude_sweep, has_jobs, repeat_with, run_sweep_job
from w2c.cli.watcher import Watcher
from w2c.runs import catalog
from w2c.runs.commands import Command
from w2c.runs.errors import UserError, did_you_mean
from w2c.sandbox.launch import check_platform

_LONGEST_CAUSE = 600  # The most characters of a launcher's error that are quoted.
_MOST_CHOICES = 4  # A message on an unknown key names at most this many config entries that have it.


def run_with_hydra(command: Command, arguments: Sequence[str]) -> None:
    """Run a command as one job or as a sweep, as its arguments ask."""
    check_platform()  # Before any training, since every command ends by running programs.
    import_paths = _users_folders(arguments)
    sys.path.extend(import_paths)
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Makes Hydra raise, instead of printing and exiting with 1.
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if sys.version_info >= (3, 14):  # Its argparse rejects help that is no string, which one of Hydra 1.3's flags has.
        argparse.ArgumentParser._check_help = lambda parser, action: None  # type: ignore[attr-defined]
    # Hydra's parser wants its flags on one side of the overrides.
    flags, overrides = _split(quote_overrides(arguments))
    ours = [f"hydra.job.name={command.name}", f"+hydra.callbacks.w2c._target_={Watcher.__module__}.Watcher"]
    sys.argv = [f"w2c {command.name}", *ours, *overrides, *flags]

    def task(config: DictConfig) -> float | None:
        if HydraConfig.get().mode == RunMode.MULTIRUN:
            return run_sweep_job(Job.of(config), import_paths)
        with reporting_failures():  # Here, since Hydra would add a line of its own to the message.
            try:
                Job.of(config).execute()
            finally:
                Watcher.remove_unused_run_dir()
        return None

    main = hydra.main(config_path=str(catalog.CONF), config_name=command.config_name, version_base="1.3")(task)
    with reporting_failures():
        stopped = None
        try:
            main()
        except (HydraException, OmegaConfBaseException) as error:
            raise UserError(_explain(error, command)) from None
        except KeyboardInterrupt as error:
            if Watcher.sweep_dir:
                error.add_note(f"To go on, {repeat_with(Watcher.sweep_dir)}")
            raise
        except Exception as error:
            if describe(error) or not Watcher.sweep_dir or not has_jobs(Watcher.sweep_dir):
                raise
            # As when Slurm ends a job at its time limit. The other jobs still get their report.
            stopped = f"{type(error).__name__}: {' '.join(str(error).split())[:_LONGEST_CAUSE]}"
        if Watcher.sweep_dir:
            raise SystemExit(conclude_sweep(Watcher.sweep_dir, stopped))


def _split(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    overrides = [argument for argument in arguments if re.match(r"~|[+\w./@]+=", argument)]
    return [argument for argument in arguments if argument not in overrides], overrides


def _users_folders(arguments: Sequence[str]) -> list[str]:
    """Return where a `_target_` may name a user's module: beside their configs, and in the working directory."""
    words = [word for argument in arguments for word in argument.split("=", 1)]
    folders = [after for flag, after in pairwise(words) if flag in ("--config-dir", "-cd")]
    return [str(Path(folder).resolve()) for folder in [*folders, "."]]


def _explain(error: Exception, command: Command) -> str:
    """Reword one of Hydra's errors as a message that says what to type."""
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        if group.startswith("hydra/"):
            return f"{group}={name} is not installed. Launchers and sweepers are extras: see docs/runs.md."
        return f"There is no {group} named {name!r}.{did_you_mean(name, error.options or [])} See `w2c list`."
    if isinstance(error, OverrideParseException):
        return f"Cannot read {error.override!r}. Write KEY=VALUE, and quote a value with special characters."
    lines = str(error).strip().splitlines()
    if unknown := re.match(r"Could not override '(.*?)'", lines[0]):
        choices = choices_with(unknown[1], command.name)
        owners = f" It goes with {' or '.join(choices)}." if 0 < len(choices) <= _MOST_CHOICES else ""
        return f"Unknown key {unknown[1]}.{owners} `w2c {command.name} --help`, with the same choices, shows the keys."
    if several := re.match(r"Ambiguous value for argument '(.*)'", lines[0]):
        return f"{several[1]} has several values. Add -m to sweep over them, or write a list in brackets."
    return " ".join(lines[:4])
