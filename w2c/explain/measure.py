"""Measures a run's programs on its held-out trials. The run, `verify` and `score_programs` get their metrics here.

Programs are executed against `RecordedEvidence`, which runs the model once for each experiment. A new metric of every
program belongs in `score_program`, and one of the main program alone in `measure`.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from w2c.explain.constructions import measure_constructions, plain_trials
from w2c.explain.effects import Effects, top1_agreement
from w2c.explain.experiment.evidence import NotRecordedError, RecordedEvidence
from w2c.explain.mechanism.testing import measure_mechanism
from w2c.explain.metrics import Behaviour, Measurements, ProgramMetrics
from w2c.explain.neurons.measuring import measure_neurons
from w2c.explain.output.parsing import parse
from w2c.explain.output.scoring import CircuitProgram
from w2c.explain.record import BASELINE, PROGRAM, HeldOutTrials
from w2c.explain.trials import PATCHED, PROMPT, VARIATION, Trial
from w2c.runs.progress import track


def measure(
    evidence: RecordedEvidence, held_out: HeldOutTrials, programs: Mapping[str, CircuitProgram], behaviour: Behaviour
) -> tuple[Measurements, Sequence[Effects]]:
    """Return a run's metrics, and the effects of its main program.

    Args:
        evidence: The results of the run's model.
        held_out: The content of `trials.json`.
        programs: The run's programs by file name. It may have none.
        behaviour: The model's metrics on the behaviour prompts of `held_out`.
    """
    mechanism, pathways, neurons, constructions = None, None, None, []
    if main := programs.get(PROGRAM):
        variations, distractors = held_out.variations, held_out.distractors
        also = [*held_out.trials, *plain_trials(held_out.test)]
        mechanism = measure_mechanism(main, evidence, variations, distractors, also)
        constructions = measure_constructions(main, evidence, held_out.test, [*variations, *distractors])
        with suppress(NotRecordedError):
            pathways = evidence.pathways(held_out.test, main.heads)
        with suppress(NotRecordedError):
            neurons = measure_neurons(main, evidence, variations, held_out.test) if main.neurons else None
    metrics, effects = {}, {}
    with track("Running the programs on the test prompts", len(programs)) as progress:
        for file, program in programs.items():
            metrics[file], effects[file] = score_program(program, evidence, held_out.trials, file)
            progress.advance()
    gains = effects[PROGRAM][1].correlations() - effects[BASELINE][1].correlations() if BASELINE in effects else None
    measured = Measurements(
        behaviour=behaviour,
        program=metrics.get(PROGRAM),
        pathways=pathways,
        baseline=metrics.get(BASELINE),
        gain_standard_error=None if gains is None else gains[1:].std(),
        front=[scored for file, scored in metrics.items() if file not in (PROGRAM, BASELINE)],
        mechanism_tests=mechanism,
        constructions=constructions,
        neurons=neurons,
    )
    return measured, effects.get(PROGRAM, ())


def score_program(
    program: CircuitProgram, evidence: RecordedEvidence, trials: Sequence[Trial], file: str = PROGRAM
) -> tuple[ProgramMetrics, Sequence[Effects]]:
    """Execute `program` on `trials`. Return its metrics, and the effects of varying the prompt and of patching."""
    real, predicted = evidence.logits(trials), program.logits(trials)
    response, patching = (Effects.of(trials, real, predicted, run) for run in (VARIATION, PATCHED))
    both = list(zip(real, predicted, strict=True))
    top1 = [top1_agreement(one[run], other[run]) for one, other in both for run in (PROMPT, VARIATION)]
    circuit = parse(program.source)
    metrics = ProgramMetrics(
        file=file,
        heads=list(map(str, program.heads)),
        lines=len(circuit.groups) if circuit else None,
        rules=circuit.rules if circuit else None,
        composed=circuit.is_composed if circuit else None,
        has_table="lookup(" in program.source,
        responds=bool(response.predicted.any()),
        response=response.fit(),
        swaps=patching.fit(),
        top1=float(np.mean(top1)),
    )
    return metrics, (response, patching)
