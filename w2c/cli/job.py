"""One Hydra job: config in, frozen settings to the pipeline, one number out."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

import w2c
from w2c.cli.commands import COMMANDS, Command
from w2c.cli.summary import print_run
from w2c.runs.directory import FREE_ON_RESUME
from w2c.runs.errors import UserError
from w2c.runs.settings import build
from w2c.runs.store import load_config


def run_job(config: DictConfig) -> float:
    hydra = HydraConfig.get()
    command = next(command for command in COMMANDS.values() if command.config_name == hydra.job.config_name)
    run_dir = Path(hydra.runtime.output_dir)
    try:
        arguments = _arguments(command, config, list(hydra.overrides.task))
        run = getattr(w2c, command.function)(**arguments, run_dir=run_dir)
    finally:
        with suppress(OSError):
            run_dir.rmdir()  # Hydra makes it first; it stays empty when a job is refused, or resumes elsewhere.
    print_run(run)
    objective = run.metrics["objective"]
    return float("nan") if objective is None else float(objective)


def _arguments(command: Command, config: DictConfig, overrides: list[str]) -> dict[str, Any]:
    values = cast(dict[str, Any], OmegaConf.to_container(config, resolve=True))
    inherited: dict[str, Any] = {}
    if values["checkpoint"] is not None:
        inherited = _inherited(command, Path(values["checkpoint"]), values, overrides)
    if missing := sorted(key for key in OmegaConf.missing_keys(config) if key.split(".")[0] not in inherited):
        raise UserError(f"{' and '.join(missing)} must be given, as in {missing[0]}=...")
    return {key: build(value, key, stored=key in inherited) for key, value in (values | inherited).items()}


def _inherited(command: Command, checkpoint: Path, values: dict[str, Any], overrides: list[str]) -> dict[str, Any]:
    """The stored run's settings, for whatever the command line does not choose again."""
    stored = load_config(checkpoint)
    if stored["command"] != command.name:
        raise UserError(f"{checkpoint} is a run of {stored['command']}, not of {command.name}.")
    given = {re.split("[=@]", override.lstrip("+~"))[0] for override in overrides}
    if "experiment" in given:
        return {}
    inherited = {key: stored[key] for key in values if key in stored and key not in {*given, *FREE_ON_RESUME}}
    for key in given:
        top, *rest = key.split(".")
        if rest and isinstance(inherited.get(top), dict):
            target, source = inherited[top], values[top]
            for part in rest[:-1]:
                target, source = target.setdefault(part, {}), source[part]
            target[rest[-1]] = source.get(rest[-1])
    return inherited
