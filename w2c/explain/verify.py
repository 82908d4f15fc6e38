"""Checks an `explain` run: it measures the programs again as they now stand, and then tries them on fresh trials."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy import stats

from w2c.check.compare import compare
from w2c.check.result import Check, Verification, not_measured
from w2c.check.sampling import FALSE_ALARM
from w2c.explain import record as files
from w2c.explain.experiment.activation_patching import draw_trials
from w2c.explain.experiment.behaviour import measure_behaviour
from w2c.explain.experiment.distractors import draw_distractors
from w2c.explain.experiment.evidence import RecordedEvidence
from w2c.explain.experiment.plan import vary
from w2c.explain.measure import measure, score_program
from w2c.explain.metrics import Measurements, ProgramMetrics
from w2c.explain.output.scoring import IMPORTS, CircuitProgram
from w2c.explain.record import ExplainRecord, HeldOutTrials
from w2c.explain.trials import Trial
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.pairs import Ids, PromptPair
from w2c.models.pretrained.prompts import FEWEST_PROMPTS, encode_prompts
from w2c.models.pretrained.record import TOLERANCES
from w2c.models.sites import NAME, parse_head
from w2c.runs.emitted import before_edits
from w2c.runs.errors import UserError
from w2c.runs.migrate import never_stored
from w2c.runs.seeds import stream
from w2c.runs.store import METRICS, Run, damaged
from w2c.sandbox import Sandbox
from w2c.tasks.files import read_text
from w2c.tasks.prompts.file import PromptFile, further_prompts

_RATIO_SLACK = 10  # Pathways and R² are ratios of differences, which magnify rounding.
_SAME_SCORES = 1e-6  # An edit that moves no score by more than this has changed nothing.
_FRESH_PROMPTS = 40  # The most test prompts that get fresh variations.
_NEW_PROMPTS = 100  # The most prompts that are taken from the file `data`.
_CHECK_NAMES = {
    "behaviour": "the model's behaviour",
    "program": f"the metrics of {files.PROGRAM}",
    "baseline": f"the metrics of {files.BASELINE}",
    "gain_standard_error": "the margin over the baseline",
    "front": "the metrics of the Pareto front",
    "mechanism_tests": "group patching, source attention, distractors, heads and edges",
    "constructions": "the results for each construction",
    "neurons": "neuron patching",
}


def verify(run: Run, *, data: Path | None, seed: int, device: str, model_path: str | None = None) -> Verification:
    """Return the checks of a finished run. `data` is a file of new prompts, and `model_path` a moved model."""
    stored = ExplainRecord.of(run)
    model = stored.model.reopen(run, device, model_path)
    held_out = _read_trials(run, model)
    if stored.program and not held_out.trials:
        raise damaged(run.path / files.TRIALS, "it has no trials.")
    counts = stored.prompts.model_dump(include=set(held_out.counts))
    checks = [compare("numbers of prompts and trials", counts, held_out.counts, tolerance=0)]
    evidence, lacking = RecordedEvidence(model), never_stored(run)
    if "mechanism_tests" in lacking and stored.program:
        # Such a run kept no distractors, but its test prompts give some.
        random, used = stream(seed, "verify distractors"), set(held_out.used)
        drawn = draw_distractors(vary(held_out.test, len(held_out.test), random, used), evidence.spell, random, used)
        held_out = held_out.model_copy(update={"distractors": [variation.trial() for variation in drawn]})
    with Sandbox(IMPORTS) as box:
        programs = {file: CircuitProgram(box, _read_program(run, file), model) for file in _program_files(run, stored)}
        measured, _ = measure(evidence, held_out, programs, measure_behaviour(model, held_out.behaviour))
        checks += _same_metrics(stored, measured, lacking)
        if stored.program is None:
            checks.append(Check("no program", not (run.path / files.PROGRAM).exists(), "the run says that it has none"))
        else:
            program = programs[files.PROGRAM]
            tested = [*held_out.trials, *held_out.distractors]
            seen = {ids for one in tested for ids in (one.prompt, one.variation)}.intersection(held_out.used)
            checks.append(
                Check("the test prompts are held out", not seen, f"the search saw {len(seen)} of their texts")
            )
            if (emitted := before_edits(run.path).get(files.PROGRAM)) is not None:
                checks.append(_edit_check(run, CircuitProgram(box, emitted, model), program, tested))
            fresh = {"fresh variations and groups": held_out.test[:_FRESH_PROMPTS]}
            fresh |= {data.name: _new_pairs(further_prompts(data, run.path), model, held_out, seed)} if data else {}
            heads = sorted({*(entry.head for entry in stored.attribution), *program.heads})
            for name, pairs in fresh.items():
                random = stream(seed, f"verify {name}")
                trials = draw_trials(vary(pairs, len(pairs), random, set(held_out.used)), heads, random)
                found, _ = score_program(program, evidence, trials)
                checks += _within_error(name, stored.program, found, min(len(pairs), stored.prompts.test))
    checks.append(
        not_measured(
            "attribution, the search for neurons, notes and the split", "a run keeps few of its training prompts"
        )
    )
    checks.append(not_measured("the examples and the plotted effects", "they only illustrate the page"))
    checks.append(not_measured(f"{files.EVIDENCE} and {files.GRAPH}", "no metric was taken from them"))
    completed = stored.model_copy(update={key: value for key, value in measured if key in lacking})
    return Verification(tuple(checks), completed=completed)


def _same_metrics(stored: ExplainRecord, measured: Measurements, lacking: Collection[str]) -> Iterator[Check]:
    for key, value in measured:
        allowed = TOLERANCES[stored.model.dtype] * (
            _RATIO_SLACK if key in ("pathways", "mechanism_tests", "neurons") else 1
        )
        claimed = getattr(stored, key)
        if key not in lacking and (claimed is not None or value is not None):
            relative = allowed * (key in ("mechanism_tests", "neurons"))  # R² may lie far below 0.
            name = _CHECK_NAMES.get(key, key)
            yield compare(name, claimed, value, tolerance=relative, absolute=allowed, ignoring=["disagreements"])


def _program_files(run: Run, stored: ExplainRecord) -> list[str]:
    """Return the programs to measure. A baseline that the metrics leave out is among them."""
    baseline = [files.BASELINE] if stored.baseline or (run.path / files.BASELINE).exists() else []
    return [files.PROGRAM, *baseline, *(program.file for program in stored.front)] if stored.program else []


def _read_program(run: Run, file: str) -> str:
    if not (run.path / file).resolve().is_relative_to(run.path.resolve()):
        raise damaged(run.path / METRICS, f"it names {file}, which lies outside the run.")
    if not (run.path / file).is_file():
        raise damaged(run.path / file, "it is not a file.")
    return read_text(run.path / file, key=None)


def _edit_check(run: Run, emitted: CircuitProgram, edited: CircuitProgram, trials: Sequence[Trial]) -> Check:
    """Fail an edit that changes any score, even if it leaves the correlations as they were."""
    gap = float(np.abs(np.hstack(emitted.logits(trials)) - np.hstack(edited.logits(trials))).max())
    advice = f". To score the edit: w2c explain checkpoint={run.path} program={run.path / files.PROGRAM}"
    detail = f"scores differ by {gap:.2g}{advice * (gap > _SAME_SCORES)}"
    return Check("the edited program computes what was measured", gap <= _SAME_SCORES, detail)


def _read_trials(run: Run, model: LanguageModel) -> HeldOutTrials:
    """Read `trials.json`. Tokens or heads that the model does not have count as damage."""
    found, vocabulary = HeldOutTrials.read(run.path / files.TRIALS), len(model.tokenizer.backend)
    pairs = [*found.behaviour, *found.test]
    runs: list[tuple[Ids, ...]] = [(pair.ids, pair.counterfactual, pair.answers, pair.rivals) for pair in pairs]
    runs += [(trial.prompt, trial.variation, trial.candidates) for trial in (*found.trials, *found.distractors)]
    names = [name for trial in found.trials for name in (*(trial.group or ("",)), *trial.held)]
    names += [name for trial in found.distractors for name in (*trial.group, *trial.held)]
    if not (
        found.behaviour
        and found.test
        and all(len(own) == len(other) <= model.max_positions for own, other, *_ in runs)
        and all(ids and 0 <= min(ids) <= max(ids) < vocabulary for lists in runs for ids in lists)
        and all(NAME.fullmatch(name) and parse_head(name) in model.heads for name in set(names))
    ):
        raise damaged(run.path / files.TRIALS, "its prompts or heads do not fit the model.")
    return found


def _new_pairs(task: PromptFile, model: LanguageModel, held_out: HeldOutTrials, seed: int) -> list[PromptPair]:
    used = set(held_out.used)
    pairs = [pair for pair in encode_prompts(task, model, seed, several_tokens=True).pairs if pair.ids not in used]
    if len(pairs) < FEWEST_PROMPTS:
        raise UserError(f"{task.path} needs at least {FEWEST_PROMPTS} prompts that the program was not made from.")
    return [pairs[at] for at in stream(seed, "new prompts").permutation(len(pairs))[:_NEW_PROMPTS]]


def _within_error(name: str, stored: ProgramMetrics, found: ProgramMetrics, prompts: int) -> Iterator[Check]:
    """Compare the stored correlations with those on other trials, allowing for the sampling error of both."""
    for label, own, other in (("response", stored.response, found.response), ("patching", stored.swaps, found.swaps)):
        error = np.hypot(own.standard_error, other.standard_error)
        margin = float(stats.t.isf(FALSE_ALARM / 2, max(prompts - 1, 1)) * error) + TOLERANCES["float32"]
        detail = f"{other.correlation:.3f}; the run has {own.correlation:.3f} (allowed: ±{margin:.2g})"
        yield Check(f"{label} on {name}", abs(other.correlation - own.correlation) <= margin, detail)
