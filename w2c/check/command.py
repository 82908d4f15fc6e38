"""`w2c verify`: opens a run of any kind, and hands it to the `verify.py` of the command that made it.

That measures the metrics again. `conclusions.py` then checks that the stored verdict follows from them.
"""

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
    against: Path | str | Run | None = None,
) -> Verification:
    """Execute the run's programs as they now stand against its network, and see whether its metrics hold.

    Args:
        run_dir: A finished run of any command. Nothing is written to it.
        data: A new table, text, sequence or prompts file on which the metrics must hold too.
        model: Where the run's language model is, if not where the run says, or a pair (model, tokenizer).
        seed: Draws the fresh inputs.
        device: Where the network runs.
        trust: Whether code that is no plain program may run where the system cannot isolate it.
        against: Another run of the same command. The two programs are then compared with each other instead.
    """
    run = guarded(load_run(run_dir))
    if against is not None:
        if data is not None or model is not None:
            raise UserError("Comparing two runs' programs takes neither data nor a model.")
        return _compare_programs(run, guarded(load_run(against)), seed, trust)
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
    if (stored_seed := run.metrics.get("seed")) != run.config.get("seed"):
        checks.append(Check("the seed", False, f"the run has {stored_seed}, and its config {run.config.get('seed')}"))
    checks.append(not_measured("names, settings, times and versions", "they are not measurements"))
    return replace(found, checks=tuple(checks))


def _compare_programs(run: Run, other: Run, seed: int, trust: bool) -> Verification:
    """Prove two runs' programs equivalent as they now stand, or find an input on which they differ."""
    if run.command != other.command:
        raise UserError(
            f"{run.path} is a run of {run.command} and {other.path} of {other.command}, so they differ in kind."
        )
    compare = getattr(COMMANDS[run.command].module("verify"), "compare_programs", None)
    if compare is None:
        raise UserError(f"The programs of {run.command} cannot be compared with each other.")
    try:
        with stored_code(run.path, trust):
            proof = compare(run, other, seed=seed)
    except ProgramError as error:
        return Verification((Check("both programs run", False, str(error)),))
    passed = None if proof.status == "undecided" else proof.status == "proved"
    check = Check("the two programs", passed, f"{proof.status}. {proof.covers}")
    return Verification((check,), proof.counterexample, equivalence=proof)
