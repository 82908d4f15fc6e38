"""Scores an emitted file on one part of the test split, and finds its earliest wrong step there."""

import numpy as np

from w2c.discrete.criteria import USEFUL_ERROR
from w2c.discrete.evaluate.baselines import last_outputs, leads
from w2c.discrete.evaluate.execute import as_lists, as_shown, run_as_judged, run_one_step
from w2c.discrete.evaluate.scatter import scatters
from w2c.discrete.evaluate.scores import Comparison, labels, network_outputs, score, varies, wrong_steps
from w2c.discrete.metrics import CallingConvention, ScoresAtLength, WrongStep
from w2c.discrete.network.graph import HardNetwork
from w2c.expr.words import Vocabulary
from w2c.sandbox import LoadedProgram, ProgramError
from w2c.tasks.numeric.data import Dataset, Sequences

LONGEST_EXAMPLE = 60  # A counterexample shows at most this many steps: more than any lag, and few enough to read.


def measure_held_out(
    loaded: LoadedProgram, calling: CallingConvention, network: HardNetwork, part: Sequences, data: Dataset
) -> ScoresAtLength:
    """Run the program on one part of the test split, and compare it with the labels, the network and the baselines."""
    expected, failure, by = labels(part), None, Comparison.of(network, data)
    try:
        given = run_as_judged(loaded, calling, part)
    except ProgramError as error:
        given, failure = expected + np.inf, f"The program {error.reason}"
    computed = network_outputs(network, part, given, by.flow)
    one_step = repeat_last_error = None
    if not data.generated and not failure:
        repeat_last_error = score(last_outputs(part, by), expected, by).error
        if not calling.output_lag or calling.chaotic:
            one_step = given  # Without feedback there is no difference between one step ahead and running free.
        elif calling.input_lag is not None:
            one_step = run_one_step(loaded, calling, part)
    task = score(given, expected, by)
    may_be_noisy = not task.exact and task.error < USEFUL_ERROR and not by.flow
    return ScoresAtLength(
        length=(part.lengths - part.scored_from).max(),
        sequences=len(part),
        task=task,
        network=score(given, computed, by),
        counterexample=counterexample(part, given, expected, by, data.words),
        network_counterexample=counterexample(part, given, computed, by, data.words),
        failure=failure,
        target_varies=varies(part),
        one_step_error=None if one_step is None else score(one_step, expected, by).error,
        repeat_last_error=repeat_last_error,
        leads=leads(part, given, one_step, by),
        scatters=may_be_noisy and one_step is not None and scatters(part, one_step),
    )


def counterexample(
    data: Sequences, given: np.ndarray, expected: np.ndarray, by: Comparison, words: Vocabulary
) -> WrongStep | None:
    """Return the earliest wrong step with the inputs that lead up to it, or None if the outputs are exact."""
    wrong = np.argwhere(wrong_steps(given, expected, by).T)
    if not len(wrong) or score(given, expected, by).exact:
        return None
    step, sequence = wrong[0].tolist()
    return WrongStep(
        step=step,
        inputs=as_lists(data.inputs[sequence, max(step + 1 - LONGEST_EXAMPLE, 0) : step + 1], words, words.inputs),
        program=as_shown(given[sequence, step], words),
        expected=as_shown(expected[sequence, step], words),
    )
