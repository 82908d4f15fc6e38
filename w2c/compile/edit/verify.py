"""`w2c verify` for an edit: the model must be the original but for the edited rows, and its metrics must hold."""

from pathlib import Path

import numpy as np

from w2c.check.compare import compare
from w2c.check.result import Check, Verification, not_measured
from w2c.compile.edit import record as files
from w2c.compile.edit.measure import measure
from w2c.compile.edit.reading import OpenCircuit, is_the_edit
from w2c.compile.edit.record import EditMeasurements, EditRecord, HeldOut
from w2c.compile.edit.weights import exchange_rows, rows_of, weights_hash
from w2c.explain.output.scoring import IMPORTS
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.record import TOLERANCES
from w2c.runs.errors import UserError
from w2c.runs.store import Run, damaged, read_arrays
from w2c.sandbox import Sandbox


def verify(run: Run, data: Path | None, device: str) -> Verification:
    """Undo the edit to check the other weights, and then measure both models and both programs again."""
    if data is not None:
        raise UserError("An edit takes no data. To try other prompts, run explain on them with this run's model.")
    stored, held_out = EditRecord.of(run), HeldOut.read(run.path / files.TEST)
    model, original = stored.model.reopen(run, device), read_arrays(run.path / files.ORIGINAL)
    _check_fit(run, held_out, model)
    if original.keys() != {*stored.edit.scales, *stored.edit.writes} or any(
        rows.shape != rows_of(model, name).shape for name, rows in original.items()
    ):
        raise damaged(run.path / files.ORIGINAL, "it does not hold the rows of the edited heads and neurons.")
    edited_rows = exchange_rows(model, original)
    untouched = weights_hash(model) == stored.original_sha256
    exchange_rows(model, edited_rows)
    tolerance = TOLERANCES[stored.model.dtype]
    scaled = all(
        np.abs(edited_rows[head] - factor * original[head]).max() <= tolerance * np.abs(factor * original[head]).max()
        for head, factor in stored.edit.scales.items()
    )
    with Sandbox(IMPORTS) as box:
        base, edited = (OpenCircuit(box, box.load(run.path / name).source) for name in (files.BASE, files.PROGRAM))
        measured = measure(model, original, base, edited, held_out)
        same = is_the_edit(stored.edit, base, edited, [model.tokenizer.strings(one.ids) for one in held_out.prompts])
    claimed = {key: getattr(stored, key) for key in EditMeasurements.model_fields}
    checks = (
        Check("the weights outside the edit", untouched, "as in the original" if untouched else "they have changed"),
        Check("the heads' scales", scaled, "as in the run" if scaled else "their rows have other factors"),
        Check("the stated edit", same, f"it {'gives' if same else 'does not give'} {files.PROGRAM} from {files.BASE}"),
        compare("the edit's effects", claimed, measured, tolerance=tolerance),
        not_measured("the verdict of the base", "its run is not read again"),
        not_measured("that the edit was tuned on other prompts and documents", "the run keeps only those of the test"),
    )
    return Verification(checks)


def _check_fit(run: Run, held_out: HeldOut, model: LanguageModel) -> None:
    texts = [*held_out.documents, *(ids for prompt in held_out.prompts for ids in (prompt.ids, prompt.counterfactual))]
    lists = [*texts, *(ids for prompt in held_out.prompts for ids in (prompt.answers, prompt.rivals))]
    if not (
        held_out.prompts
        and held_out.documents
        and all(len(ids) <= model.max_positions for ids in texts)
        and all(ids and 0 <= min(ids) <= max(ids) < model.vocabulary_size for ids in lists)
    ):
        raise damaged(run.path / files.TEST, "its prompts or documents do not fit the model.")
