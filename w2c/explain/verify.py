"""Checks of an `explain` run: its trials run on the model again, and its programs, as they now stand, on those."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from w2c.check.result import Check, Verification, not_measured
from w2c.check.sampling import FALSE_ALARM
from w2c.explain import record as files
from w2c.explain.experiment.behaviour import measure_behaviour, measure_pathways
from w2c.explain.experiment.plan import vary
from w2c.explain.experiment.swapping import draw_trials, portions, record
from w2c.explain.output.scoring import IMPORTS, CircuitProgram, gain_error
from w2c.explain.record import ExplainRecord, HeldOutTrials, ProgramFigures
from w2c.explain.trials import Recording, Trial
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.pairs import Ids, PromptPair
from w2c.models.pretrained.prompts import FEWEST_PROMPTS, encode_prompts
from w2c.models.sites import NAME, parse_head
from w2c.runs.emitted import before_edits
from w2c.runs.errors import UserError
from w2c.runs.progress import track
from w2c.runs.record import Stored
from w2c.runs.seeds import stream
from w2c.runs.store import METRICS, Run, damaged
from w2c.sandbox import Sandbox
from w2c.tasks.files import read_text
from w2c.tasks.prompts.file import PromptFile, further_prompts

# Rounding differs between machines, by far more in bfloat16.
_TOLERANCES = {"float32": 1e-3, "bfloat16": 5e-2}
_SAME_SCORES = 1e-6
_FRESH_PROMPTS = 40
_NEW_PROMPTS = 100


def verify(run: Run, *, data: Path | None, seed: int, device: str, model_path: str | None = None) -> Verification:
    stored = ExplainRecord.of(run)
    model = stored.model.reopen(run, device, model_path)
    held_out, tolerance = _read_trials(run, model), _TOLERANCES[stored.model.dtype]
    checks = [_same("the model's behaviour", stored.behaviour, measure_behaviour(model, held_out.behaviour), tolerance)]
    counted = {"test": len({trial.prompt for trial in held_out.trials}), "trials": len(held_out.trials)}
    checks.append(_same("numbers of prompts and trials", stored.prompts, stored.prompts.model_copy(update=counted), 0))
    if stored.program is None:
        checks.append(Check("no program", not (run.path / files.PROGRAM).exists(), "the run says that it has none"))
        return Verification(tuple(checks))
    if not held_out.trials:
        raise damaged(run.path / files.TRIALS, "it has no trials.")
    seen = {ids for trial in held_out.trials for ids in (trial.prompt, trial.variation)}.intersection(held_out.used)
    checks.append(Check("the test prompts are held out", not seen, f"the search saw {len(seen)} of their texts"))
    with Sandbox(IMPORTS) as box:
        program = _open(run, box, model, files.PROGRAM)
        checks += _program_checks(run, stored, box, model, _record(model, held_out.trials), tolerance)
        checks.append(
            _same("pathways", stored.pathways, measure_pathways(model, held_out.test, program.heads), 10 * tolerance)
        )
        fresh = {"fresh variations and groups": held_out.test[:_FRESH_PROMPTS]}
        fresh |= {data.name: _new_pairs(further_prompts(data, run.path), model, held_out, seed)} if data else {}
        for name, pairs in fresh.items():
            random = stream(seed, f"verify {name}")
            heads = sorted({*(head.head for head in stored.attribution), *program.heads})
            trials = draw_trials(vary(pairs, len(pairs), random, set(held_out.used)), heads, random)
            found, _ = program.measure(_record(model, trials), files.PROGRAM)
            checks += _within_error(name, stored.program, found, min(len(pairs), stored.prompts.test))
    checks.append(not_measured("attribution, notes and the split", "a run keeps few of its fitting prompts"))
    return Verification(tuple(checks))


def _program_checks(
    run: Run, stored: ExplainRecord, box: Sandbox, model: LanguageModel, test: Recording, tolerance: float
) -> Iterator[Check]:
    claims = {files.PROGRAM: stored.program, files.BASELINE: stored.baseline} | {one.file: one for one in stored.front}
    effects = {}
    for file, claimed in claims.items():
        if claimed is not None or (run.path / file).exists():
            found, effects[file] = _open(run, box, model, file).measure(test, file)
            if stored.given and claimed and found.rules is None:  # A free-form program has no tree to count again.
                claimed = claimed.model_copy(update=dict.fromkeys(("lines", "rules", "composed")))
            yield _same(f"the figures of {file}", claimed, found, tolerance)
    if files.BASELINE in effects:
        again = stored.model_copy(
            update={"gain_standard_error": gain_error(effects[files.PROGRAM], effects[files.BASELINE])}
        )
        yield _same("the margin over the baseline", stored, again, tolerance)
    if (first := before_edits(run.path).get(files.PROGRAM)) is not None:
        old, new = (
            one.logits(test.trials)
            for one in (CircuitProgram(box, first, model), _open(run, box, model, files.PROGRAM))
        )
        gap = max(float(np.abs(one - other).max()) for one, other in zip(old, new, strict=True))
        advice = f". To score the edit: w2c explain checkpoint={run.path} program={run.path / files.PROGRAM}"
        yield Check(
            "the edited program computes what was measured",
            gap <= _SAME_SCORES,
            f"scores differ by {gap:.2g}{advice * (gap > _SAME_SCORES)}",
        )


def _open(run: Run, box: Sandbox, model: LanguageModel, file: str) -> CircuitProgram:
    if not (run.path / file).resolve().is_relative_to(run.path.resolve()):
        raise damaged(run.path / METRICS, f"it names {file}, which lies outside the run.")
    if not (run.path / file).is_file():
        raise damaged(run.path / file, "it is not a file.")
    return CircuitProgram(box, read_text(run.path / file, key=None), model)


def _read_trials(run: Run, model: LanguageModel) -> HeldOutTrials:
    found, vocabulary = HeldOutTrials.read(run.path / files.TRIALS), len(model.tokenizer.backend)
    pairs = [*found.behaviour, *found.test]
    runs: list[tuple[Ids, ...]] = [(one.ids, one.counterfactual, one.answers, one.rivals) for one in pairs]
    runs += [(one.prompt, one.variation, one.candidates) for one in found.trials]
    names = [name for trial in found.trials for name in trial.group or ("",)]
    if not (
        found.behaviour
        and found.test
        and all(len(own) == len(other) <= model.max_positions for own, other, *_ in runs)
        and all(ids and 0 <= min(ids) <= max(ids) < vocabulary for lists in runs for ids in lists)
        and all(NAME.fullmatch(name) and parse_head(name) in model.heads for name in set(names))
    ):
        raise damaged(run.path / files.TRIALS, "its prompts or heads do not fit the model.")
    return found


def _record(model: LanguageModel, trials: Sequence[Trial]) -> Recording:
    logits: list[np.ndarray] = []
    with track("Swapping heads", len(trials)) as progress:
        for portion in portions(trials):
            logits += record(model, portion).logits
            progress.advance(len(portion))
    return Recording(trials, logits, ())


def _new_pairs(task: PromptFile, model: LanguageModel, held_out: HeldOutTrials, seed: int) -> list[PromptPair]:
    used = set(held_out.used)
    pairs = [pair for pair in encode_prompts(task, model, seed).pairs if pair.ids not in used]
    if len(pairs) < FEWEST_PROMPTS:
        raise UserError(f"{task.path} needs at least {FEWEST_PROMPTS} prompts that the program was not made from.")
    return [pairs[at] for at in stream(seed, "new prompts").permutation(len(pairs))[:_NEW_PROMPTS]]


def _within_error(name: str, stored: ProgramFigures, found: ProgramFigures, prompts: int) -> Iterator[Check]:
    for label, own, other in (("response", stored.response, found.response), ("swaps", stored.swaps, found.swaps)):
        error = np.hypot(own.standard_error, other.standard_error)
        margin = float(stats.t.isf(FALSE_ALARM / 2, max(prompts - 1, 1)) * error) + _TOLERANCES["float32"]
        detail = f"{other.correlation:.3f}; the run has {own.correlation:.3f} (allowed: ±{margin:.2g})"
        yield Check(f"{label} on {name}", abs(other.correlation - own.correlation) <= margin, detail)


def _same(name: str, stored: Stored | None, found: Stored, tolerance: float) -> Check:
    """Compare every figure of two records."""
    old, new = (dict(_leaves(one.model_dump() if one else {})) for one in (stored, found))
    differing = [
        f"{key} is {value!r:.60}, and the run has {old.get(key)!r:.60}"
        for key, value in new.items()
        if value != old.get(key) and not (isinstance(value, float) and abs(value - (old.get(key) or 0)) <= tolerance)
    ]
    return Check(name, not differing, "; ".join(differing[:3]) or "as in the run")


def _leaves(figures: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in figures.items():
        yield from _leaves(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
