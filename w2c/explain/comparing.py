"""`w2c.score_programs`: scores many circuit programs against what one `explain` run has recorded of its model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from w2c.explain import record as files
from w2c.explain import verdict
from w2c.explain.experiment.activation_patching import GROUPS_PER_VARIATION, with_random_groups
from w2c.explain.experiment.evidence import NotRecordedError, RecordedEvidence
from w2c.explain.measure import measure
from w2c.explain.output.scoring import IMPORTS, CircuitProgram, KnownModel
from w2c.explain.record import ExplainRecord, HeldOutTrials
from w2c.models.sites import Head
from w2c.runs.devices import DeviceName
from w2c.runs.errors import UserError
from w2c.runs.record import Criterion, Summary
from w2c.runs.seeds import stream
from w2c.runs.settings import checked
from w2c.runs.store import Run, load_run
from w2c.sandbox import ProgramError, Sandbox
from w2c.tasks.files import read_text


@dataclass(frozen=True)
class ProgramScore:
    """One program's results. `metrics` has the keys of `metrics.json`, or is empty if the program does not run."""

    path: Path
    verdict: str
    explanation: str
    criteria: Sequence[Criterion]
    metrics: dict[str, object]


@checked
def score_programs(
    run_dir: Path | str | Run, programs: Sequence[Path], *, run_model: bool = False, device: DeviceName = "auto"
) -> list[ProgramScore]:
    """Score each of `programs` as `program=` would, on the test prompts of a finished `explain` run.

    Without the model, group patching is known only for the head groups of the run's own program, the logit difference
    recovered only for its set of heads, neuron patching only for its set of neurons, and nothing for a head that the
    run did not patch. A criterion that cannot be measured has `passed=None`, and a program that misses no other is
    `undecided`, never `explained`.

    Args:
        run_dir: The run. Nothing is written to it.
        programs: The files of the programs.
        run_model: Whether to load the model for what the run has not recorded. The programs share its passes.
        device: Where the model runs, if it does.
    """
    run = load_run(run_dir)
    if run.command != "explain" or not (run.path / files.EVIDENCE).is_file():
        raise UserError(
            f"{run.path} has no {files.EVIDENCE}, which a run of explain keeps if it has a program. "
            "Make one with w2c explain program=FILE."
        )
    stored, held_out = ExplainRecord.of(run), HeldOutTrials.read(run.path / files.TRIALS)
    sources = [read_text(path, files.MAX_PROGRAM_BYTES, key=None) for path in programs]
    evidence = RecordedEvidence(stored.model.reopen(run, device) if run_model else None)
    evidence.read(run.path / files.EVIDENCE)
    heads = [Head(layer, at) for layer in range(stored.model.layers) for at in range(stored.model.heads_per_layer)]
    model, scores = KnownModel(stored.model.name, heads, evidence.spell), []
    for path, source in zip(programs, sources, strict=True):
        try:
            with Sandbox(IMPORTS) as box:
                program = CircuitProgram(box, source, model)
                scores.append(_score(path, program, evidence, stored, held_out, Summary.of(run).seed or 0))
        except ProgramError as error:
            scores.append(ProgramScore(path, "failed", f"The program {error.reason.rstrip('.')}.", (), {}))
        except NotRecordedError:
            raise UserError(f"{run.path / files.EVIDENCE} does not belong to the run's {files.TRIALS}.") from None
    return scores


def _score(
    path: Path,
    program: CircuitProgram,
    evidence: RecordedEvidence,
    stored: ExplainRecord,
    held_out: HeldOutTrials,
    seed: int,
) -> ProgramScore:
    """Measure one program, and judge it by the criteria that the evidence at hand can decide."""
    heads, unmeasured = sorted({*(entry.head for entry in stored.attribution), *program.heads}), set()
    trials = with_random_groups(held_out.trials[::GROUPS_PER_VARIATION], heads, stream(seed, "test groups"))
    if evidence.model:
        held_out = held_out.model_copy(update={"trials": trials})
    elif not {name for trial in held_out.trials for name in trial.group}.issuperset(map(str, program.heads)):
        unmeasured.add(verdict.PATCHING)
    measured, _ = measure(evidence, held_out, {files.PROGRAM: program}, stored.behaviour)
    assert measured.mechanism_tests
    needs_model: dict[str, object] = {
        verdict.RECOVERED: measured.pathways,
        verdict.WORKING: measured.mechanism_tests.heads,
    }
    if program.groups:
        needs_model |= {
            verdict.GROUPS: measured.mechanism_tests.groups,
            verdict.SOURCE: measured.mechanism_tests.source_attention,
        }
    if program.neurons:
        needs_model[verdict.NEURONS] = measured.neurons
    unmeasured |= {name for name, found in needs_model.items() if found is None}
    record = stored.model_copy(update={**dict(measured), "given": True, "neuron_search": None})
    found = verdict.conclude(record, unmeasured)
    return ProgramScore(path, found.verdict, found.explanation, found.criteria, record.model_dump() | found.as_stored())
