"""Solves for a small program's readout (its projections to the logits) by logistic regression.

A model's MLP often does no more than sharpen a linear threshold. Finding that threshold needs Newton's method, since in
a long sequence one token moves an aggregate very little.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import logsumexp

from w2c.decompile.circuit.evidence import ObservedBatch
from w2c.decompile.circuit.fitting import form_matrix
from w2c.decompile.circuit.forward import ForwardPass
from w2c.decompile.circuit.graph import ONE, OUTPUT, Circuit, Form, Read
from w2c.decompile.circuit.scoring import sums_to_one
from w2c.drasp.patterns import IndexPattern, PatternTerm

# The time of Newton's method grows as the rows times the square of inputs × outputs.
MAX_INPUTS = 48
MAX_OUTPUTS = 12  # A readout with more logits than this is not solved for.
MAX_ROWS = 6000  # The regression takes a sample of roughly this many supervised positions.
RIDGE = 1e-10  # This is just enough to keep the weights finite on separable data.
NEWTON_STEPS, HALVINGS = 30, 12  # The most Newton steps, and the step lengths that each tries.
CONVERGED = 1e-7  # Newton's method stops when a full step promises a smaller fall in loss than this.
NEVER = -30.0  # The logit of a token that the model never predicts.
TIE = 1e-6  # A logit this small beside its terms could fall on either side of 0.
FAINT = 5e-4  # A threshold must not rest on so small a value, such as what leaks through sharp attention.
SCALES = (*range(1, 13), 15, 20, 30, 50, 100, 300, 1000, 10_000)  # Each is tried as the largest whole weight.


def is_solvable(circuit: Circuit) -> bool:
    """Return whether the logits read few enough named coordinates, through unnamed matrices, for `solve_readout`."""
    read = circuit.reads[OUTPUT]
    is_small = read.width <= MAX_OUTPUTS and sum(map(circuit.width, read.sources)) <= MAX_INPUTS
    return is_small and not read.forms and all(map(circuit.basis, read.sources))


def solve_readout(circuit: Circuit, batches: Sequence[ObservedBatch]) -> Circuit:
    """Return the circuit with the output matrices that best reproduce the model's predictions."""
    sources, inputs, decisions, _ = _observations(circuit, batches)
    weights = np.zeros((inputs.shape[1], decisions.shape[1]))
    if batches[0].rule == "real":
        weights = np.linalg.lstsq(inputs, decisions, rcond=FAINT)[0]
    elif batches[0].rule == "multilabel":
        for column, wanted in enumerate(decisions.T):
            if wanted.any() and not wanted.all():
                weights[:, column] = _logistic(inputs, wanted[:, None])[:, 0]
            else:
                weights[-1, column] = -NEVER if wanted.any() else NEVER
    else:
        others = np.flatnonzero(decisions.any(0))[1:]
        weights[:, others] = _logistic(inputs, decisions[:, others])
        weights[-1, ~decisions.any(0)] = NEVER
    blocks = torch.tensor(weights, dtype=torch.float32, device=circuit.device).split([*map(circuit.width, sources)])
    return circuit.with_reads({OUTPUT: Read(dict(zip(sources, blocks, strict=True)), weights.shape[1])})


def tabulate_readout(circuit: Circuit, batches: Sequence[ObservedBatch], tolerance: float) -> Circuit:
    """Return the circuit with a sparse table of small whole numbers as its readout, for logits read by their sign.

    Each output may be wrong on `tolerance` more of the sequences than it is with the best real weights.
    """
    sources, inputs, decisions, owners = _observations(circuit, batches)
    coordinates = [(source, row) for source in sources for row in range(circuit.width(source))]
    forms: dict[str, Form] = {}
    always = decisions.all(0)
    for column in np.flatnonzero(~always).tolist():
        wanted = decisions[:, column]
        weights = _whole_threshold(inputs, wanted, owners, tolerance)
        for index in np.flatnonzero(weights):
            source, row = coordinates[index]
            patterns = (IndexPattern("is", (row,), "q"),) * (source != ONE) + (IndexPattern("is", (column,), "k"),)
            forms[source] = (*forms.get(source, ()), PatternTerm(patterns, float(weights[index])))
    # An output that is always predicted needs a constant. A variable that sums to 1 can hold it in place of a bias.
    hosts = [name for name in forms if name == ONE or sums_to_one(circuit, name, batches[:1])]
    host = ONE if ONE in hosts or not hosts else hosts[0]
    for column in np.flatnonzero(always).tolist():
        forms[host] = (*forms.get(host, ()), PatternTerm((IndexPattern("is", (column,), "k"),)))
    width = decisions.shape[1]
    matrices = {name: form_matrix(form, (circuit.width(name), width), circuit.device) for name, form in forms.items()}
    return circuit.with_reads({OUTPUT: Read(matrices, width, forms=forms)})


def _whole_threshold(inputs: np.ndarray, wanted: np.ndarray, owners: np.ndarray, tolerance: float) -> np.ndarray:
    """Return few, small, whole weights whose sum is above 0 where `wanted`, at `tolerance` more wrong sequences."""
    clear = np.where(abs(inputs) < FAINT, 0, inputs)

    def errors(weights: np.ndarray) -> float:
        wrong = np.zeros_like(wanted)
        for values in (inputs, clear):
            logits, margin = values @ weights, TIE * (abs(values) @ abs(weights))
            wrong |= np.where(wanted, logits <= margin, logits > -margin)
        return np.unique(owners[wrong]).size / np.unique(owners).size

    def solved(kept: Sequence[int]) -> np.ndarray:
        weights = np.zeros(inputs.shape[1])
        if kept:
            weights[kept] = _logistic(clear[:, kept], wanted[:, None])[:, 0]
        return weights

    if not wanted.any():
        return solved([])
    kept = np.flatnonzero(clear.any(0)).tolist()
    weights = solved(kept)
    allowed = errors(weights) + tolerance

    def whole(weights: np.ndarray) -> np.ndarray:
        trials = (np.round(weights * scale / max(abs(weights).max(), TIE)) for scale in SCALES)
        return next((trial for trial in trials if errors(trial) <= allowed), weights)

    def digits(weights: np.ndarray) -> float:
        """Estimate the bits needed to write the weights: 2, -2 and 1 are shorter than 99 and -100."""
        return float(np.sum(3 + abs(np.log2(abs(weights[weights != 0])))) + 100 * np.sum(weights % 1 != 0))

    best = whole(weights)
    # Try dropping the constant first, since it costs a statement, and then whatever contributes least.
    constant = kept[-1]
    for index in sorted(kept, key=lambda i: (i != constant, abs(weights[i] * inputs[:, i]).mean())):
        fewer = [other for other in kept if other != index]
        if errors(trial := solved(fewer)) <= allowed:
            trial = whole(trial)
            if index == constant or digits(trial) <= digits(best):
                kept, best = fewer, trial
    return best


@torch.no_grad()
def _observations(
    circuit: Circuit, batches: Sequence[ObservedBatch]
) -> tuple[list[str], np.ndarray, np.ndarray, np.ndarray]:
    """Return the readout's sources, and at sampled positions their values, the predictions and the sequence index."""
    sources = [*circuit.reads[OUTPUT].sources, ONE]
    inputs, decisions, owners, sequences = [], [], [], 0
    rows = sum(len(batch.logits) * (1 + len(ForwardPass(circuit, batch).present_patch_groups())) for batch in batches)
    for batch in batches[:: max(1, rows // MAX_ROWS)]:
        clean = ForwardPass(circuit, batch)
        for forward in (clean, *map(clean.patched, clean.present_patch_groups())):
            inputs.append(torch.cat([forward.value(source, False)[batch.scored] for source in sources], -1))
            decisions.append(forward.batch.logits if batch.rule == "real" else forward.batch.decisions)
            owners.append(batch.scored.nonzero()[:, 0] + sequences)
            sequences += len(batch.ids)
    x, y, numbers = (torch.cat(parts).cpu().numpy() for parts in (inputs, decisions, owners))
    return sources, x.astype(float), y, numbers


def _logistic(inputs: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Fit a softmax regression with an extra class of logit 0, which is the target where `chosen` is all false."""
    (rows, width), classes = inputs.shape, chosen.shape[1]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = inputs @ weights
        normaliser = np.logaddexp(0, logits[:, 0] if classes == 1 else logsumexp(logits, axis=1))
        value = (normaliser.sum() - logits[chosen].sum()) / rows + RIDGE / 2 * np.square(weights).sum()
        return float(value), np.exp(logits - normaliser[:, None])

    weights = np.zeros((width, classes))
    if not classes:
        return weights
    value, shares = loss(weights)
    for _ in range(NEWTON_STEPS):
        gradient = (inputs.T @ (shares - chosen) / rows + RIDGE * weights).T.ravel()
        blocks = [
            [(inputs.T * (shares[:, a] * ((a == b) - shares[:, b]))) @ inputs for b in range(classes)]
            for a in range(classes)
        ]
        step = np.linalg.solve(np.block(blocks) / rows + RIDGE * np.eye(width * classes), gradient)
        if gradient @ step < CONVERGED:
            break
        for length in 0.5 ** np.arange(HALVINGS):
            trial = weights - length * step.reshape(classes, width).T
            if (result := loss(trial))[0] < value:
                weights, (value, shares) = trial, result
                break
    return weights
