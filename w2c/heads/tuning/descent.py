"""Tunes the rule weights of all head programs together, so that attention replacement changes predictions less.

It runs Adam on log KL(original || replaced), over short and long texts, with all or half of the heads replaced.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from w2c.fit.rules.printing import from_source, to_source
from w2c.fit.rules.rules import Rule
from w2c.heads.evidence import Evidence, Ids, Synthesis
from w2c.heads.tuning.objective import Documents, TuningObjective
from w2c.runs.journal import Journal
from w2c.runs.progress import track
from w2c.runs.seeds import stream

# A weight moves by about this times its square root, so that small ones can grow and large ones do not jump about.
_LEARNING_RATE = 0.06
_MOMENTUM, _SQUARES_MOMENTUM = 0.8, 0.98  # Adam's betas are lower than usual, since there are few steps.
_HARM_MOMENTUM = 0.9  # Smooths the estimate of how much harm replacing each head does.
_HARM_NOISE = 0.5  # Noise on the log of a head's harm, so that heads near the median fall on either side of it.
_TOKENS_PER_STEP = 256
_SAVE_EVERY = 5  # The number of steps between two saves to the journal.
_VALIDATION_STEPS = 2  # This many batches of validation documents decide whether the tuned weights are kept.


def tune_programs(evidence: Evidence, synthesis: Synthesis, steps: int, seed: int, journal: Journal) -> Synthesis:
    """Return `synthesis` with tuned weights, unless tuning fails to lower the KL on validation documents.

    Only programs that are plain lists of rules are tuned. The journal saves progress every few of the `steps`.
    """
    rules = {head: found for head, code in synthesis.programs.items() if (found := from_source(code, causal=True))}
    if not rules:
        return synthesis
    objective = TuningObjective(evidence, rules)
    tuned = _descend(objective, evidence, steps, seed, journal)
    tuned = np.where(np.abs(tuned) >= 1, tuned.round(1), tuned.round(2))
    batches = _batches(evidence.choosing)[:_VALIDATION_STEPS]
    before, after = (
        float(np.mean([objective.kl(at, batch) for batch in batches])) for at in (objective.weights, tuned)
    )
    tuning = {"steps": steps, "choosing_kl_before": before, "choosing_kl_after": after, "kept": after < before}
    figures = {**synthesis.figures, "tuning": tuning}
    if not after < before:
        note = "Tuning did not lower the KL on the validation documents, so the programs keep the search's weights."
        return replace(synthesis, figures=figures, notes=[*synthesis.notes, note])
    weights, programs = iter(tuned.tolist()), dict(synthesis.programs)
    for head, head_rules in rules.items():
        changed = [Rule(next(weights), rule.term) for rule in head_rules]
        programs[head] = to_source([rule for rule in changed if rule.weight], causal=True)
    note = (
        f"The weights were tuned on the model's predictions, which took the KL from {before:.3g} to {after:.3g} on "
        "validation documents with all these heads replaced. A tuned program partly makes up for the others."
    )
    return replace(synthesis, programs=programs, figures=figures, notes=[*synthesis.notes, note])


def _descend(objective: TuningObjective, evidence: Evidence, steps: int, seed: int, journal: Journal) -> np.ndarray:
    """Return the tuned weights. Odd steps replace only the less harmful half of the heads.

    A user replaces those heads first. Without such steps, their programs would learn to make up for the others.
    """
    short = _batches([ids for ids in evidence.fitting if len(ids) <= evidence.max_tokens])
    long = _batches([ids for ids in evidence.fitting if len(ids) > evidence.max_tokens]) or short[::-1]
    start = {"step": 0, "adam": np.outer([1, 0, 0], objective.weights), "harm": np.zeros(len(objective.heads))}
    saved: dict[str, Any] = journal.get("tuning") or start
    (weights, mean, squares), harm = np.array(saved["adam"], np.float64), np.array(saved["harm"], np.float64)
    with track("Tuning the weights", steps - saved["step"]) as progress:
        for step in range(saved["step"], steps):
            random, halved = stream(seed, f"tuning {step}"), bool(step % 2)
            batches, turn = (long if step % 4 in (1, 2) else short), step // 2
            epoch = stream(seed, f"tuning epoch {turn // len(batches)}").permutation(len(batches))
            ranked = np.argsort(harm * random.lognormal(0, _HARM_NOISE, len(harm)), kind="stable")
            slots = sorted(ranked[: (len(ranked) + 1) // 2] if halved else ranked)
            gradients = objective.gradients(
                weights, batches[epoch[turn % len(batches)]], [objective.heads[slot] for slot in slots]
            )
            if not halved:
                harm += (1 - _HARM_MOMENTUM) * (gradients.harm - harm)
            mean += (1 - _MOMENTUM) * (gradients.of_weights - mean)
            squares += (1 - _SQUARES_MOMENTUM) * (gradients.of_weights**2 - squares)
            size = np.sqrt(squares / (1 - _SQUARES_MOMENTUM ** (step + 1))) + 1e-9
            rate = _LEARNING_RATE * np.sqrt(np.abs(objective.weights)) * (1 + math.cos(math.pi * step / steps)) / 2
            weights -= rate * mean / (1 - _MOMENTUM ** (step + 1)) / size
            if (step + 1) % _SAVE_EVERY == 0:
                journal.put("tuning", {"step": step + 1, "adam": [weights, mean, squares], "harm": harm})
            progress.advance()
    return np.asarray(weights)


def _batches(sequences: Sequence[Ids]) -> list[Documents]:
    """Split the sequences, in order, into batches of about one step's tokens."""
    count = max(1, _TOKENS_PER_STEP // max(map(len, sequences), default=1))
    return [tuple(sequences[start : start + count]) for start in range(0, len(sequences), count)]
