"""Replaces an MLP that does modular addition of tokens by that sum, and its logits by their strongest cosines."""

import numpy as np
import torch

from w2c.decompile.circuit.graph import FEATURES, OUTPUT, TOKEN, Circuit, Edge, FunctionOutput, Read
from w2c.decompile.circuit.rewrites import tidy
from w2c.decompile.circuit.search import Search
from w2c.decompile.naming.operators import LibraryFunction, mlp_inputs, sample_mlp
from w2c.decompile.naming.templates import MAX_MARKERS, SMALL
from w2c.decompile.naming.tensors import with_form
from w2c.drasp.operators import pair_sum
from w2c.drasp.patterns import IndexPattern, PatternTerm

MAX_WAVES = 8  # With more cosines than this, a diagonal says the same more briefly.
KEPT_POWER = 0.95  # The share of the logits' dependence on the sum that the cosines must hold.


def name_waves(circuit: Circuit, name: str, search: Search, floor: float) -> Circuit | None:
    """Return the circuit with the MLP `name` replaced by cosines of the output minus a token sum, or None."""
    read, sources = circuit.reads[OUTPUT], mlp_inputs(circuit, name)
    predicted = torch.cat([batch.decisions for batch in search.evidence.fit]).any(0).nonzero()
    period = int(predicted.max()) + 1 if len(predicted) else 0
    adds_tokens = len(sources) <= 2 and all(circuit.basis(source) == TOKEN for source in sources)
    if not adds_tokens or name not in read.weights or read.width - period > MAX_MARKERS:
        return None
    if not SMALL < period <= circuit.width(TOKEN):
        return None
    sample = sample_mlp(circuit, name, search.evidence.fit)
    function = LibraryFunction(pair_sum(period), tuple(map(circuit.width, sources)))
    sums = function(torch.cat([sample.inputs[source] for source in sources], -1)).cpu().numpy()
    logits = (sample.output @ read.weights[name])[:, :period].cpu().numpy()
    waves = _strongest_waves(sums, logits)
    if not 0 < len(waves) <= MAX_WAVES:
        return None
    unused = [PatternTerm((IndexPattern("is", (at,), "k"),), -waves[0].coefficient) for at in range(period, read.width)]
    named = f"{name}:sum"
    trial = circuit.with_variable(named, FunctionOutput(function, period, FEATURES), circuit.plain_read(sources))
    trial = tidy(with_form(trial.with_reads({OUTPUT: Read({}, read.width)}), Edge(OUTPUT, named), (*waves, *unused)))
    return trial if search.match(trial) >= floor else None


def _strongest_waves(sums: np.ndarray, logits: np.ndarray) -> list[PatternTerm]:
    """Return the few cosines that explain the mean logit at each distance from the sum, or none if it needs sines."""
    period = sums.shape[1]
    spectrum = (np.fft.rfft(sums).conj() * np.fft.rfft(logits)).mean(0)[1:] * 2 / period
    order = np.argsort(-spectrum.real)
    held = np.cumsum(np.square(spectrum.real[order].clip(min=0))) >= KEPT_POWER * np.sum(abs(spectrum) ** 2)
    kept = order[: int(held.argmax()) + 1 if held.any() else 0]
    return [PatternTerm((IndexPattern("wave", (int(at) + 1, period)),), float(spectrum.real[at])) for at in kept]
