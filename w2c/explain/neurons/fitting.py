"""Fits what each candidate neuron reads and writes on training trials, and judges the fit on validation trials."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from w2c.explain.circuit import CircuitTree, Neuron, NeuronTerm, Output
from w2c.explain.experiment.last_position import Patcher
from w2c.explain.neurons.probing import CircuitValues, probe
from w2c.explain.neurons.terms import Offer, choose_terms, read_terms, well_supported, write_terms
from w2c.explain.trials import PATCHED, PROMPT, VARIATION, Trial
from w2c.models.sites import parse_neuron

_MOST_READS = 3  # The most terms in what a neuron reads.
_MOST_WRITES = 2  # The most terms in what it writes.
_PATCHES = 12  # A neuron's write is measured on this many trials, those on which its activation changes most.
_JUDGED_TRIALS = 64  # The most validation trials on which a neuron is judged.
_MOSTLY_EARLIER = 0.6  # A neuron may read a head group if this share of it lies in the neuron's layer or before.


@dataclass(frozen=True)
class FittedNeuron:
    """A neuron with the values of its `reads`, (runs, trials), and of its `writes`, (tokens,)."""

    neuron: Neuron
    reads: np.ndarray
    writes: np.ndarray

    @property
    def effects(self) -> np.ndarray:
        """The change in logits that it predicts for patching itself in each trial, (trials, tokens)."""
        return np.outer(self.reads[VARIATION] - self.reads[PROMPT], self.writes)


class NeuronFitter:
    """Fits neurons of `circuit`. Its `trials` are the training and then the validation trials.

    Each trial patches one head group. All groups of a circuit may fetch the same word, so that only patching tells
    which of them a neuron reads.
    """

    def __init__(
        self, patcher: Patcher, circuit: CircuitTree, training: Sequence[Trial], validation: Sequence[Trial]
    ) -> None:
        self.patcher, self.circuit, self.training = patcher, circuit, slice(len(training))
        self.validation = slice(len(training), len(training) + _JUDGED_TRIALS)
        numbers = list(circuit.groups)
        trials = [*training, *validation[:_JUDGED_TRIALS]]
        patched = [numbers[at % len(numbers)] if numbers else None for at in range(len(trials))]
        groups = {number: list(map(str, group.heads)) for number, group in circuit.groups.items()}
        self.trials = [
            trial.patching(() if at is None else groups[at]) for trial, at in zip(trials, patched, strict=True)
        ]
        # The model is patched at the last position only, so it tells nothing about groups that act before it.
        last_only = set(numbers) - circuit.read_everywhere()
        self._informative = [at for at, number in enumerate(patched[self.training]) if number in last_only]
        self.probe: CircuitValues = probe(circuit, self.trials, patcher.tokens, patcher.model.tokenizer.strings)
        self._reads, self._writes = read_terms(self.probe), write_terms(self.probe.candidates)

    def fit(self, names: Sequence[str]) -> list[FittedNeuron]:
        """Return those of the named neurons for which both a read and a write were found."""
        read = self._fit_reads(names)
        strongest = {name: self._strongest_patches(name) for name in read}
        effects = iter(self.patcher.effects([trial for patches in strongest.values() for trial in patches]))
        columns, fitted = self._writes.values - self._writes.values.mean(axis=0), []
        for name, reads in read.items():
            moved = self.patcher.activation_changes(strongest[name], name)
            write = moved @ np.array([next(effects) for _ in moved]) / max(moved @ moved, 1e-12)
            if writes := choose_terms(columns, write - write.mean(), _MOST_WRITES, np.ones(columns.shape[1])):
                fitted.append(self._assembled(name, reads, writes))
        return fitted

    def judge(self, fitted: Sequence[FittedNeuron]) -> list[float]:
        """Patch each neuron alone on the validation trials, and return the R² of the changes that it predicts."""
        trials = self.trials[self.validation]
        effects = self.patcher.effects([trial.patching([neuron.neuron.name]) for neuron in fitted for trial in trials])
        real = self.patcher.centred(trials, effects.reshape(len(fitted), len(trials), len(self.patcher.tokens)))
        predicted = (self.patcher.centred(trials, neuron.effects[self.validation]) for neuron in fitted)
        return [_r_squared(actual, claimed) for actual, claimed in zip(real, predicted, strict=True)]

    def passed_on(self, fitted: Sequence[FittedNeuron]) -> list[float]:
        """Return the share of each neuron's effect that reaches the logits through the later ones of `fitted`."""
        sites, shares = [parse_neuron(neuron.neuron.name) for neuron in fitted], []
        for neuron, site in zip(fitted, sites, strict=True):
            own = self._strongest_patches(neuron.neuron.name)
            later = {other: each.writes for other, each in zip(sites, fitted, strict=True) if other.layer > site.layer}
            both = list(
                zip(self.patcher.patched(own, list(later)), (self.patcher.plain[t.prompt] for t in own), strict=True)
            )
            whole = self.patcher.centred(own, np.array([run.logits - plain.logits for run, plain in both]))
            moved = np.array([[float(run.at(other) - plain.at(other)) for other in later] for run, plain in both])
            part = moved @ np.reshape(list(later.values()), (len(later), whole.shape[1]))
            shares.append(float((whole * part).sum() / max(np.square(whole).sum(), 1e-9)))
        return shares

    def _strongest_patches(self, name: str) -> list[Trial]:
        """Return the training trials on which a neuron's activation changes most, each set to patch that neuron."""
        trials = self.trials[self.training]
        largest = np.argsort(-np.abs(self.patcher.activation_changes(trials, name)), kind="stable")
        return [trials[at].patching([name]) for at in largest[:_PATCHES]]

    def _assembled(self, name: str, reads: dict[int, float], writes: dict[int, float]) -> FittedNeuron:
        """Return the neuron with these terms, and the bias that gives it its mean activation."""
        (reading, read), (writing, written) = _sum(self._reads, reads), _sum(self._writes, writes)
        site, plain = parse_neuron(name), self.patcher.plain
        mean = np.mean([float(plain[trial.prompt].at(site)) for trial in self.trials[self.training]])
        bias = float(mean - read[PROMPT, self.training].mean())
        return FittedNeuron(Neuron(name, reading, writing, bias), read + bias, written)

    def _fit_reads(self, names: Sequence[str]) -> dict[str, dict[int, float]]:
        """Fit the changes in each neuron's activation, when the prompt is varied and when a head group is patched."""
        values, plain = self._reads.values[:, self.training], self.patcher.plain
        columns = np.vstack([values[VARIATION] - values[PROMPT], (values[PATCHED] - values[PROMPT])[self._informative]])
        trials, sites = [self.trials[at] for at in self._informative], list(map(parse_neuron, names))
        runs, found = self.patcher.patched(trials, sites), {}
        layers, usable = np.array(list(map(self._first_layer, self._reads.terms))), well_supported(columns)
        for name, site in zip(names, sites, strict=True):
            patched = [
                float(run.at(site) - plain[trial.prompt].at(site)) for trial, run in zip(trials, runs, strict=True)
            ]
            target = np.append(self.patcher.activation_changes(self.trials[self.training], name), patched)
            if reads := choose_terms(columns, target, _MOST_READS, usable & (layers <= site.layer)):
                found[name] = reads
        return found

    def _first_layer(self, term: NeuronTerm) -> int:
        """Return the first layer whose neurons can read the head groups behind `term`."""
        path = term.source.path if isinstance(term.source, Output) else term.source or ()
        first = 0
        for group in (self.circuit.groups[number] for number in path if number in self.circuit.groups):
            shares = list(zip(group.heads, group.shares, strict=True))
            while sum(share for head, share in shares if head.layer <= first) < _MOSTLY_EARLIER:
                first += 1
        return first


def _r_squared(real: np.ndarray, predicted: np.ndarray) -> float:
    """Return the share of the squares of `real` changes that `predicted` accounts for, or 0 if neither has any."""
    return float((np.square(real).sum() - np.square(real - predicted).sum()) / max(np.square(real).sum(), 1e-9))


def _sum(offer: Offer, weights: dict[int, float]) -> tuple[tuple[NeuronTerm, ...], np.ndarray]:
    terms = tuple(replace(offer.terms[at], weight=weight) for at, weight in weights.items())
    return terms, offer.values[..., list(weights)] @ np.array(list(weights.values()))
