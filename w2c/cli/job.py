"""Runs one Hydra job: builds the settings from its config and any checkpoint, and calls the command."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

import w2c
from w2c.cli.summary import print_run
from w2c.runs.commands import COMMANDS, Command
from w2c.runs.directory import FREE_ON_RESUME, MARK_OF_JOB
from w2c.runs.errors import UserError
from w2c.runs.settings import build
from w2c.runs.store import Run, load_config
from w2c.sandbox import stored_code
from w2c.tasks.numeric.generated import OWN_RULES


@dataclass(frozen=True)
class Job:
    """All that a job needs, as plain values, so that it can be handed to another process."""

    command: str
    values: dict[str, Any]
    overrides: list[str]
    missing: list[str]
    run_dir: str
    mark: str | None = None  # What a job of a sweep leaves in its run, so that the sweep knows the run again.

    @classmethod
    def of(cls, config: DictConfig) -> "Job":
        hydra = HydraConfig.get()
        return cls(
            command=next(name for name, entry in COMMANDS.items() if entry.config_name == hydra.job.config_name),
            values=cast(dict[str, Any], OmegaConf.to_container(config, resolve=True)),
            overrides=list(hydra.overrides.task),
            missing=sorted(OmegaConf.missing_keys(config)),
            run_dir=hydra.runtime.output_dir,
        )

    def execute(self) -> Run:
        """Call the command with this job's settings, and print the end of its run."""
        checkpoint = None if self.values["checkpoint"] is None else Path(self.values["checkpoint"]).expanduser()
        inherited = _inherited(COMMANDS[self.command], checkpoint, self.values, self.overrides) if checkpoint else {}
        arguments = _arguments(self, inherited)
        # Program files that a stored config names, and not the user, are trusted no more than that run.
        names_programs = inherited.get("program") or inherited.get("programs")
        MARK_OF_JOB.set(self.mark)
        with stored_code(checkpoint if names_programs else None, self.values.get("trust", False)):
            run: Run = getattr(w2c, COMMANDS[self.command].function)(**arguments, run_dir=Path(self.run_dir))
        print_run(run)
        return run


def _arguments(job: Job, inherited: dict[str, Any]) -> dict[str, Any]:
    if missing := [key for key in job.missing if key.split(".")[0] not in inherited]:
        raise UserError(f"{' and '.join(missing)} must be given, as in {missing[0]}=...")
    named = any(override.lstrip("+~").startswith("task.") for override in job.overrides)
    if not named and str(inherited.get("task", {}).get("_target_")).endswith(".TableTask"):
        inherited["task"] = None  # The run's own copy of the table is then used, and not the file.
    return {key: build(value, key, stored=key in inherited) for key, value in (job.values | inherited).items()}


def _inherited(command: Command, checkpoint: Path, values: dict[str, Any], overrides: list[str]) -> dict[str, Any]:
    """Return the stored run's settings, for whatever the command line does not choose again."""
    stored = load_config(checkpoint)
    if stored["command"] != command.name:
        raise UserError(f"{checkpoint} is a run of {stored['command']}, not of {command.name}.")
    given = {re.split("[=@]", override.lstrip("+~"))[0] for override in overrides}
    if "experiment" in given:
        return {}
    inherited = {key: stored[key] for key in values if key in stored and key not in {*given, *FREE_ON_RESUME, "trust"}}
    _check_trust(inherited, given)
    for key in given:
        top, *rest = key.split(".")
        if rest and isinstance(inherited.get(top), dict):
            target, source = inherited[top], values[top]
            for part in rest[:-1]:
                target, source = target.setdefault(part, {}), source[part]
            target[rest[-1]] = source.get(rest[-1])
    return inherited


def _check_trust(inherited: dict[str, Any], given: set[str]) -> None:
    """Refuse stored settings that choose what is imported, or where text and keys go: the run may be a stranger's."""

    def unconfirmed(group: str, key: str) -> Any:
        settings = inherited.get(group)
        return settings.get(key) if isinstance(settings, dict) and f"{group}.{key}" not in given else None

    for key in ("rule", "sampler"):
        if (function := unconfirmed("task", key)) and not str(function).startswith(OWN_RULES):
            raise UserError(f"This run used {function} as task.{key}, which is not part of w2c. Name that task again.")
    if url := unconfirmed("backend", "base_url"):
        raise UserError(f"This run sends text and a key to {url!r}. To allow that, add +backend.base_url=THAT_URL.")
    if name := unconfirmed("backend", "api_key_env"):
        raise UserError(
            f"This run sends the variable {name!r} as its key. To allow that, add +backend.api_key_env=NAME."
        )
    if unconfirmed("backend", "provider") == "local" and (model := unconfirmed("backend", "model")):
        raise UserError(f"This run executes code that {model!r} writes. To allow that, add +backend.model=THAT_MODEL.")
