"""`w2c verify`: open a run of any kind, and hand it to the checks of its route."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from w2c.check.conclusions import conclusion_check, emptiness_checks
from w2c.check.result import Check, Verification
from w2c.runs.devices import DeviceName, check_device
from w2c.runs.errors import UserError
from w2c.runs.routes import guarded, record_of, route_of
from w2c.runs.settings import Seed, checked
from w2c.runs.store import Run, load_run
from w2c.sandbox import ProgramError, stored_code

_LANGUAGE_MODEL_ROUTES = ("heads", "replace", "explain")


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
    """Execute the run's programs as they now stand against its network, and see whether its figures hold.

    `data` is a new table, text, sequence or prompts file on which they must hold. `model` is where the run's language
    model is now, if not where the run says, or the model and its tokenizer in memory. `trust` lets code that is no
    plain program run where the system cannot isolate it. Nothing is written.
    """
    run = guarded(load_run(run_dir))
    if data is not None and not data.exists():
        raise UserError(f"{data} does not exist.")
    if model is not None and route_of(run) not in _LANGUAGE_MODEL_ROUTES:
        raise UserError(f"{run.path} holds its own network, so it takes no model.")
    check_device(device)
    options = {} if model is None else {"model_path": model if isinstance(model, tuple) else str(model)}
    concluded = conclusion_check(run, record_of(run))
    route = import_module(f"w2c.verify.{route_of(run)}")
    try:
        with stored_code(run.path, trust):
            verification: Verification = route.verify(run, data=data, seed=seed, device=device, **options)
    except ProgramError as error:
        verification = Verification((Check("the program runs", False, str(error)),))
    return replace(verification, checks=(*verification.checks, concluded, *emptiness_checks(verification.checks)))
