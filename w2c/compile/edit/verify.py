"""`w2c verify` for an edit: the model must be the original but for the edited rows, and its metrics must hold."""

from pathlib import Path

from w2c.check.compare import compare
from w2c.check.result import Check, Verification, not_measured
from w2c.compile.edit import record as files
from w2c.compile.edit.measure import measure
from w2c.compile.edit.reading import Circuit
from w2c.compile.edit.record import EditRecord, HeldOut, Measurements
from w2c.compile.edit.weights import exchange_rows, weights_hash
from w2c.explain.output.scoring import IMPORTS
from w2c.runs.errors import UserError
from w2c.runs.store import Run, damaged, read_arrays
from w2c.sandbox import Sandbox

_TOLERANCES = {"float32": 1e-3, "bfloat16": 5e-2}  # Rounding differs between machines.


def verify(run: Run, data: Path | None, device: str) -> Verification:
    """Undo the edit to check the other weights, and then measure both models and both programs again."""
    if data is not None:
        raise UserError("An edit takes no data. To try other prompts, run explain on them with this run's model.")
    stored, held_out = EditRecord.of(run), HeldOut.read(run.path / files.TEST)
    model, original = stored.model.reopen(run, device), read_arrays(run.path / files.ORIGINAL)
    if original.keys() != {*stored.edit.scales, *stored.edit.writes}:
        raise damaged(run.path / files.ORIGINAL, "it does not hold the rows of the edited heads and neurons.")
    edited_rows = exchange_rows(model, original)
    untouched = weights_hash(model) == stored.original_sha256
    exchange_rows(model, edited_rows)
    with Sandbox(IMPORTS) as box:
        base, edited = (Circuit(box, box.load(run.path / name).source) for name in (files.BASE, files.PROGRAM))
        measured = measure(model, original, base, edited, held_out)
    claimed = {key: getattr(stored, key) for key in Measurements.model_fields}
    checks = (
        Check("the weights outside the edit", untouched, "as in the original" if untouched else "they have changed"),
        compare("the edit's effects", claimed, measured, tolerance=_TOLERANCES[stored.model.dtype]),
        not_measured("the sizes of the scales and writes, and the verdict of the base", "they are not read again"),
    )
    return Verification(checks)
