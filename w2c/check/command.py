"""`w2c verify`: open a run of any kind, and hand it to the checks of the command that made it."""

import inspect
from dataclasses import replace
from pathlib import Path
from typing import Any

from w2c.check.conclusions import conclusion_checks
from w2c.check.result import Check, Verification, not_measured
from w2c.runs.commands import COMMANDS
from w2c.runs.devices import DeviceName, check_device
from w2c.runs.errors import UserError
from w2c.runs.opening import guarded, record_of
from w2c.runs.settings import Seed, checked
from w2c.runs.store import Run, load_run
from w2c.sandbox import ProgramError, stored_code


@checked
def verify_run(
    run_dir: Path | str | Run,
    *,
    data: Path | None = None,
    model: Path | str | tuple[Any, Any] | None = None,
    seed: Seed = 0,
    device: DeviceName = "auto",
    trust: bool = False,
) -> Verification:
    """Execute the run's programs as they now stand against its network, and see whether its metrics hold.

    `data` is a new table, text, sequence or prompts file on which they must hold. `model` is where the run's language
    model is now, if not where the run says, or the model and its tokenizer in memory. `trust` lets code that is no
    plain program run where the system cannot isolate it. Nothing is written.
    """
    run = guarded(load_run(run_dir))
    if data is not None and not data.exists():
        raise UserError(f"{data} does not exist.")
    verify = COMMANDS[run.command].module("verify").verify
    if model is not None and "model_path" not in inspect.signature(verify).parameters:
        raise UserError(f"{run.path} holds its own network, so it takes no model.")
    check_device(device)
    options = {} if model is None else {"model_path": model if isinstance(model, tuple) else str(model)}
    record = record_of(run)
    try:
        with stored_code(run.path, trust):
            found: Verification = verify(run, data=data, seed=seed, device=device, **options)
    except ProgramError as error:
        found = Verification((Check("the program runs", False, str(error)),))
    checks = [*found.checks, *conclusion_checks(run, record, found.completed)]
    if all(check.passed is None for check in found.checks):
        checks.append(Check("metrics measured again", False, "none, since the run holds nothing that can be checked"))
    checks.append(not_measured("the names of the task and the model, times and versions", "they are not measurements"))
    return replace(found, checks=tuple(checks))
