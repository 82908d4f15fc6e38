"""One Hydra job: config in, frozen settings to the pipeline, a finished run out."""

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
        arguments = _arguments(self)
        MARK_OF_JOB.set(self.mark)
        with stored_code(_run_that_names_programs(self), self.values.get("trust", False)):
            run: Run = getattr(w2c, COMMANDS[self.command].function)(**arguments, run_dir=Path(self.run_dir))
        print_run(run)
        return run


def _arguments(job: Job) -> dict[str, Any]:
    values = job.values
    inherited: dict[str, Any] = {}
    if values["checkpoint"] is not None:
        inherited = _inherited(COMMANDS[job.command], Path(values["checkpoint"]).expanduser(), values, job.overrides)
    if missing := [key for key in job.missing if key.split(".")[0] not in inherited]:
        raise UserError(f"{' and '.join(missing)} must be given, as in {missing[0]}=...")
    named = any(override.lstrip("+~").startswith("task.") for override in job.overrides)
    if not named and str(inherited.get("task", {}).get("_target_")).endswith(".TableTask"):
        inherited["task"] = None  # The run's own copy of the table is then used, and not the file.
    return {key: build(value, key, stored=key in inherited) for key, value in (values | inherited).items()}


def _run_that_names_programs(job: Job) -> Path | None:
    """The checkpoint, if the job's program files are named by its stored config and not by the user."""
    if job.values["checkpoint"] is None:
        return None
    checkpoint = Path(job.values["checkpoint"]).expanduser()
    inherited = _inherited(COMMANDS[job.command], checkpoint, job.values, job.overrides)
    return checkpoint if inherited.get("program") or inherited.get("programs") else None


def _inherited(command: Command, checkpoint: Path, values: dict[str, Any], overrides: list[str]) -> dict[str, Any]:
    """The stored run's settings, for whatever the command line does not choose again."""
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
    """The run may be a stranger's, so it does not choose what is imported, or where texts and keys are sent."""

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
