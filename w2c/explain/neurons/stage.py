"""The stage that adds MLP neurons to a circuit, after the search for its heads.

It ranks neurons by integrated gradients, fits the best of them, and keeps those whose terms patching confirms on
validation trials. They take over part of the outputs' weights, so the circuit as a whole predicts much as it did.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from w2c.circuitlib.neurons import MAX_NEURONS
from w2c.explain.circuit import CircuitTree
from w2c.explain.experiment.last_position import Patcher
from w2c.explain.metrics import NeuronSearch
from w2c.explain.neurons.fitting import FittedNeuron, NeuronFitter
from w2c.explain.neurons.guarding import Guard
from w2c.explain.neurons.ranking import attribute
from w2c.explain.output.emitting import emit
from w2c.explain.search.front import MAX_SOURCE_BYTES
from w2c.explain.trials import PATCHED, PROMPT, VARIATION, Recording, Trial
from w2c.models.pretrained.model import LanguageModel
from w2c.runs.errors import UserError

MIN_SHARE = 0.15  # Neurons that carry less of the response than this are not worth their lines.
_TOKENS = 1300  # The training trials' prompts have about this many tokens in all, within the bounds of _TRIALS.
_TRIALS = (24, 128)
_FIRST_LOOK = 24  # This many trials decide whether to go on, and
_RANKING = 64  # this many rank the neurons.
_CANDIDATES = 48  # This many of the neurons with the largest attributions are candidates.
_MIN_R2 = 0.5  # This lies well above the criterion, since test prompts differ more from training ones.
_PASSED_ON = 0.9  # Terms add up, so a neuron that acts this much through the others would only count their work twice.
_MIN_GAIN = 0.002  # A neuron must explain this share of the response, beside those chosen before it.
_OUTPUT_RIDGE = 1e-4  # Relative to each column's size. It only settles outputs that cannot be told apart.
_BIAS_RIDGE = 3e-3  # This keeps the biases near those of the real activations.
_NEGLIGIBLE = 0.03  # An output is dropped if the neurons leave it less than this share of its weight.
_ALWAYS_ROOM_FOR = 8  # Further neurons are added only while the program stays short.
_ATTEMPTS = 10  # Each executes a program on the validation trials.


def add_neurons(
    model: LanguageModel,
    circuit: CircuitTree,
    training: Sequence[Trial],
    validation: Sequence[Trial],
    patched: Recording,
    most: int = MAX_NEURONS,
) -> tuple[CircuitTree, NeuronSearch]:
    """Return `circuit` with the neurons that were found, if any, and how the search ended.

    Args:
        model: The model to patch.
        circuit: A circuit without neurons.
        training: Trials to rank and fit on, in random order. Their groups are ignored.
        validation: Trials to choose on, in random order.
        patched: Validation trials that patch heads. With neurons, the circuit must do as well on them as without.
        most: The most neurons to add.
    """
    try:
        layers = list(model.neurons)
    except UserError:
        return circuit, NeuronSearch(outcome="unreachable")
    training = training[: int(np.clip(_TOKENS / np.mean([len(trial.prompt) for trial in training]), *_TRIALS))]
    heads = [head.output for group in circuit.groups.values() for head in group.heads]
    patcher = Patcher(
        model, [token for trial in (*training, *validation) for token in trial.candidates], layers + heads
    )
    # On a few prompts, some neurons always stand out. So each half is judged by the neurons that lead in the other.
    first, rest = training[:_FIRST_LOOK], training[_FIRST_LOOK:_RANKING]
    halves = [attribute(patcher, half) for half in (first[: len(first) // 2], first[len(first) // 2 :])]
    share = np.mean(
        [half.flat[_best(other, MAX_NEURONS)].sum() for half, other in zip(halves, halves[::-1], strict=True)]
    )
    share = np.clip(share, 0, 1)  # What passes through two neurons in turn counts twice.
    if share < MIN_SHARE:
        return circuit, NeuronSearch(outcome="spread", share=share)
    shares = len(first) / 2 * np.sum(halves, axis=0) + (len(rest) * attribute(patcher, rest) if rest else 0)
    names = ["L{}N{}".format(*divmod(at, shares.shape[1])) for at in _best(shares, _CANDIDATES) if shares.flat[at] > 0]
    fitter = NeuronFitter(patcher, circuit, training, validation)
    patcher.record(fitter.trials)
    fitted = fitter.fit(names)
    confirmed = [neuron for neuron, r2 in zip(fitted, fitter.judge(fitted), strict=True) if r2 >= _MIN_R2]
    confirmed = [
        neuron for neuron, part in zip(confirmed, fitter.passed_on(confirmed), strict=True) if part < _PASSED_ON
    ]
    if not (chosen := _choose(fitter, confirmed, most)):
        return circuit, NeuronSearch(outcome="unreadable", share=share)
    while len(chosen) > _ALWAYS_ROOM_FOR and len(emit(_with_remainder(fitter, chosen)).encode()) > MAX_SOURCE_BYTES:
        chosen.pop()
    if harmless := _harmless(fitter, chosen, Guard(model, circuit, patched)):
        return _with_remainder(fitter, harmless), NeuronSearch(outcome="found", share=share)
    return circuit, NeuronSearch(outcome="harmful", share=share)


def _harmless(fitter: NeuronFitter, chosen: list[FittedNeuron], guard: Guard) -> list[FittedNeuron]:
    """Return those of the neurons that `guard` allows together. A batch that it refuses is tried again in halves."""
    kept, batches = list[FittedNeuron](), [chosen]
    for _ in range(_ATTEMPTS):
        if not batches:
            break
        if guard.allows(_with_remainder(fitter, kept + (batch := batches.pop()))):
            kept += batch
        elif half := len(batch) // 2:
            batches += [batch[half:], batch[:half]]
    return kept


def _best(shares: np.ndarray, count: int) -> np.ndarray:
    return np.argsort(-shares, axis=None, kind="stable")[:count]


def _choose(fitter: NeuronFitter, fitted: Sequence[FittedNeuron], most: int) -> list[FittedNeuron]:
    """Choose neurons greedily, by how far their terms lower the squared error of the response."""
    patcher, trials = fitter.patcher, fitter.trials
    residual = patcher.centred(trials, np.array(list(map(patcher.response, trials))))
    left = {at: patcher.centred(trials, neuron.effects) for at, neuron in enumerate(fitted)}
    least, chosen = _MIN_GAIN * np.square(residual).sum(), list[FittedNeuron]()
    while left and len(chosen) < most:
        gains = {at: (effects * (2 * residual - effects)).sum() for at, effects in left.items()}
        if gains[best := max(gains, key=gains.__getitem__)] < least:
            break
        residual = residual - left.pop(best)
        chosen.append(fitted[best])
    return chosen


def _with_remainder(fitter: NeuronFitter, chosen: Sequence[FittedNeuron]) -> CircuitTree:
    """Add the neurons, and set their biases and the outputs' weights so that the scores change least."""

    def flat(scores: np.ndarray) -> np.ndarray:
        own = fitter.patcher.centred(fitter.trials, scores)[:, fitter.training]
        return np.ravel([own[PROMPT], own[VARIATION] - own[PROMPT], own[PATCHED] - own[PROMPT]])

    circuit, added = fitter.circuit, sum(fitted.reads[..., None] * fitted.writes for fitted in chosen)
    columns = [flat(fitter.probe.scores[output]) for output in circuit.outputs]
    columns += [flat(np.ones_like(added) * fitted.writes) for fitted in chosen]
    gram, count = np.inner(columns, columns), len(circuit.outputs)
    ridge = np.repeat([_OUTPUT_RIDGE, _BIAS_RIDGE], [count, len(chosen)]) * gram.diagonal() + 1e-9
    solved = (-np.linalg.solve(gram + np.diag(ridge), np.dot(columns, flat(np.asarray(added))))).tolist()
    outputs = [
        replace(output, weight=output.weight + change)
        for output, change in zip(circuit.outputs, solved, strict=False)
        if abs(output.weight + change) >= _NEGLIGIBLE * abs(output.weight)
    ]
    neurons = [
        replace(fitted.neuron, bias=round(fitted.neuron.bias + change, 1))
        for fitted, change in zip(chosen, solved[count:], strict=True)
    ]
    return replace(circuit, outputs=tuple(outputs), neurons=tuple(neurons))
