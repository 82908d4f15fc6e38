"""Tests a program's neurons: it patches them in the model and in the executed file, and compares the changes."""

from collections.abc import Sequence

import numpy as np

from w2c.explain.effects import Effects, changes
from w2c.explain.experiment.evidence import RecordedEvidence
from w2c.explain.metrics import NeuronMetrics, NeuronResult
from w2c.explain.output.scoring import CircuitProgram
from w2c.explain.thresholds import MIN_LAYER_ORDER
from w2c.explain.trials import PATCHED, PROMPT, VARIATION, Trial
from w2c.models.pretrained.pairs import PromptPair
from w2c.models.sites import parse_head, parse_neuron

_VARIATIONS = 100  # The most test variations on which neurons are patched.
_DRAWS = 4  # Each variation gets a set of one neuron, of two, and so on up to this many.
_ALONE = 64  # Each neuron is patched alone on this many variations.
_RECOVERY_PROMPTS = 32  # The most prompts on which the logit difference recovered is measured.
_LEAST_SHARE = 0.5  # A neuron with less than this part of an equal share, real and claimed, is too noisy to judge.


def measure_neurons(
    program: CircuitProgram, evidence: RecordedEvidence, variations: Sequence[Trial], pairs: Sequence[PromptPair]
) -> NeuronMetrics:
    """Return the metrics of a program that has neurons.

    Args:
        program: The program to execute.
        evidence: The model's results.
        variations: A trial with no group for each variation of the test prompts.
        pairs: Test prompts, on whose counterfactuals the logit difference recovered is measured.
    """
    names, random, pairs = program.neurons, np.random.default_rng(0), pairs[:_RECOVERY_PROMPTS]
    chosen = [variations[at] for at in random.permutation(len(variations))[:_VARIATIONS]]
    sizes = np.arange(_DRAWS) % len(names) + 1
    drawn = [trial.patching(random.choice(names, size, replace=False).tolist()) for trial in chosen for size in sizes]
    alone = {name: [trial.patching([name]) for trial in chosen[:_ALONE]] for name in names}
    whole = [trial.patching(names) for trial in chosen]
    contrasts = [
        Trial(prompt=pair.ids, variation=pair.counterfactual, slots=(), candidates=pair.candidates, group=tuple(names))
        for pair in pairs
    ]
    evidence.logits([*drawn, *whole, *contrasts, *(trial for own in alone.values() for trial in own)])  # In one pass.

    def effects(trials: Sequence[Trial]) -> Effects:
        return Effects.of(trials, evidence.logits(trials), program.logits(trials), PATCHED)

    # The baseline gives each neuron the same share of what the program predicts for all of them together.
    equal = [(scores - scores[PROMPT]) * size / len(names) for scores in program.logits(whole) for size in sizes]
    together, response = (changes(evidence.logits(whole), run) for run in (PATCHED, VARIATION))
    return NeuronMetrics(
        patching=effects(drawn).fit(),
        equal_shares=Effects.of(drawn, evidence.logits(drawn), equal, PATCHED).fit(),
        each=_results(program, {name: effects(own) for name, own in alone.items()}),
        carried=_recovered(pairs, evidence.logits(contrasts)),
        share_of_response=together @ response / max(response @ response, 1e-12),
    )


def _results(program: CircuitProgram, effects: dict[str, Effects]) -> list[NeuronResult]:
    """Return each neuron's result, given the effects of patching it alone."""
    sizes = np.array([[np.linalg.norm(effect.real), np.linalg.norm(effect.predicted)] for effect in effects.values()])
    shares = sizes / sizes.sum(axis=0).clip(1e-12)
    judged = (shares.max(axis=1) >= _LEAST_SHARE / len(effects)).tolist()
    return [
        NeuronResult(
            name=name,
            r2=effect.r2(),
            real_share=real,
            claimed_share=claimed,
            judged=counts,
            reads_later=_later_groups(program, name),
        )
        for (name, effect), (real, claimed), counts in zip(effects.items(), shares, judged, strict=True)
    ]


def _later_groups(program: CircuitProgram, neuron: str) -> dict[str, float]:
    """Return the head groups that a neuron reads but cannot, each with its share in the neuron's layer or before."""
    layer = parse_neuron(neuron).layer
    earlier = {
        name: sum(share for head, share in shares.items() if parse_head(head).layer <= layer) / sum(shares.values())
        for name, shares in program.neuron_inputs.get(neuron, {}).items()
    }
    return {name: share for name, share in earlier.items() if share < MIN_LAYER_ORDER}


def _recovered(pairs: Sequence[PromptPair], logits: Sequence[np.ndarray]) -> float | None:
    """Return the logit difference recovered: the share of its change on the counterfactuals that the patch makes."""
    own, other, patched = np.sum(
        [list(map(pair.logit_difference, runs)) for pair, runs in zip(pairs, logits, strict=True)], axis=0
    )
    return (own - patched) / (own - other) if own != other else None
