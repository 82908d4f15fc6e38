"""Measures the program in a run directory against its model. A run ends with this, and `verify` repeats it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from w2c.decompile.circuit.predictions import Prediction
from w2c.decompile.metrics import Agreement, ConstantBaseline, Difference, HeldOutMetrics, ProgramSize
from w2c.decompile.output.likeness import measure_likeness
from w2c.decompile.output.outcomes import Outcome, is_allowed, predict
from w2c.decompile.output.patching_agreement import SWAPPER, measure_swaps
from w2c.decompile.program_text import emitted_source, program_size, read_by_operators
from w2c.decompile.record import PROGRAM
from w2c.models.small.network import Network
from w2c.runs.progress import track
from w2c.sandbox import LoadedProgram, Sandbox
from w2c.tasks.tokens.base import Alphabet, Decision, Example, RealOutput, length_bands

SHOWN_DIFFERENCES = 5
CHANCE_MARGIN = 0.1  # A model that leads the commonest target by less, and could lead by twice that, is at chance.
_INSPECTOR = """

def _inspect(base, scored):
    return run(*base), program.attention(*base, scored=scored)
"""


@dataclass(frozen=True)
class Measurement:
    """The metrics of a run, and the outcomes that they were counted from."""

    metrics: HeldOutMetrics
    size: ProgramSize | None
    program: LoadedProgram | None
    outcomes: list[Outcome]
    patched_ties: int  # The model's predictions under patching that another machine's rounding could change.


def measure(
    folder: Path,
    box: Sandbox,
    model: Network,
    test: Sequence[Example],
    rule: Decision,
    alphabet: Alphabet,
    heads: Mapping[str, Sequence[str]] | None,
    longest: int | None,
) -> Measurement:
    """Run the `program.py` in `folder` within `box`, and the model, on the test sequences.

    `heads` gives the model's heads behind each aggregate, and is None if the run has no program. The bands of length
    end at `longest`, or else at the longest sequence.
    """
    size = None if heads is None else program_size(folder)
    program = None if heads is None else box.load(folder / PROGRAM)
    outcomes: list[Outcome] = []
    with track("Measuring on the test sequences", len(test)) as bar:
        for outcome in predict(program, model, test, rule):
            outcomes.append(outcome)
            bar.advance()
        inside, ties = ({}, 0) if heads is None else measure_mechanism(folder, box, heads, model, test, rule)
    metrics = HeldOutMetrics(
        **dict(_shares(outcomes, rule)),
        bands=_by_length(outcomes, rule, longest or max(example.length for example in test)),
        differences=first_differences(outcomes, alphabet, cut=model.description.causal),
        constant=_constant_baseline(outcomes, alphabet),
        at_chance=is_at_chance(outcomes, rule),
        **inside,
    )
    return Measurement(metrics, size, program, outcomes, ties)


def measure_mechanism(
    folder: Path,
    box: Sandbox,
    heads: Mapping[str, Sequence[str]],
    model: Network,
    test: Sequence[Example],
    rule: Decision,
) -> tuple[dict[str, Any], int]:
    """Return the metrics that compare the program's inside with the model's, and the near ties under patching."""
    if not all(heads.values()):  # Only a user's program can have a statement that stands for no head.
        return {"swaps": [], "blends": [], "attention": []}, 0
    source = emitted_source(folder)  # An edit since the run may have renamed the aggregates.
    program = box.load_source(source + SWAPPER + _INSPECTOR, (folder / PROGRAM).resolve())
    swaps = measure_swaps(program, heads, model, test, rule)
    blends = measure_swaps(program, heads, model, test, rule, read_by_operators(source))
    likeness = measure_likeness(
        lambda group: program.map("_inspect", [(one.key, one.supervised) for one in group]), heads, model, test, rule
    )
    return {"swaps": swaps.counts, "blends": blends.counts, **likeness._asdict()}, swaps.near_ties + blends.near_ties


def judgements(outcomes: Sequence[Outcome], rule: Decision) -> dict[str, list[bool]]:
    """Return, for match and both accuracies, whether each sequence passes. Undefined ones are left out."""
    flags: dict[str, list[bool | None]] = {
        "match": [None if outcome.program is None else outcome.matches for outcome in outcomes],
        "program_accuracy": [outcome.is_right(outcome.program, rule) for outcome in outcomes],
        "model_accuracy": [outcome.is_right(outcome.model, rule) for outcome in outcomes],
    }
    return {name: [flag for flag in given if flag is not None] for name, given in flags.items()}


def _shares(outcomes: Sequence[Outcome], rule: Decision) -> Agreement:
    found = {name: sum(flags) / len(flags) if flags else None for name, flags in judgements(outcomes, rule).items()}
    return Agreement(sequences=len(outcomes), **found)


def _by_length(outcomes: Sequence[Outcome], rule: Decision, longest: int) -> dict[str, Agreement]:
    return {
        f"{low}-{high}": _shares(band, rule)
        for low, high in length_bands(longest)
        if (band := [outcome for outcome in outcomes if low <= outcome.example.length <= high])
    }


def describe(outcome: Outcome, position: int, alphabet: Alphabet, *, cut: bool = False) -> Difference:
    """Describe the predictions at a position. `cut` ends the input at the first difference, as suits a causal model."""
    index = outcome.positions.index(position)
    model, program = outcome.model[index], (outcome.program or ())[index]
    example = outcome.up_to_first_difference() if cut else outcome.example
    target = None if example.target is None else example.target[position]
    return Difference(
        input=_text(example.input_ids, alphabet.tokens),
        input_ids=list(example.input_ids),
        position_offset=example.position_offset,
        position=position,
        model=_text(model, alphabet.output_names),
        program=_text(program, alphabet.output_names),
        task=None if target is None else _text(target, alphabet.output_names),
    )


def first_differences(outcomes: Sequence[Outcome], alphabet: Alphabet, *, cut: bool) -> list[Difference]:
    """Describe the first few sequences on which model and program differ."""
    differing = [outcome for outcome in outcomes if outcome.differs]
    return [describe(one, one.first_difference()[0], alphabet, cut=cut) for one in differing[:SHOWN_DIFFERENCES]]


def prediction_text(prediction: Prediction, alphabet: Alphabet) -> str:
    """Return a prediction in the names of the model's outputs."""
    return _text(prediction, alphabet.output_names)


def _constant_baseline(outcomes: Sequence[Outcome], alphabet: Alphabet) -> ConstantBaseline:
    """Find, among the programs that always predict the same, the one that matches the model most often."""
    anywhere = Counter(prediction for outcome in outcomes for prediction in outcome.model)
    throughout = Counter(outcome.model[0] for outcome in outcomes if len(set(outcome.model)) == 1)
    ((best, _),) = (throughout or anywhere).most_common(1)
    results = Counter((outcome.matches, set(outcome.model) == {best}) for outcome in outcomes)
    return ConstantBaseline(
        prediction=_text(best, alphabet.output_names),
        match=throughout[best] / len(outcomes),
        wins=results[True, False],
        losses=results[False, True],
        model_varies=len(anywhere) > 1,
        program_varies=len({prediction for outcome in outcomes for prediction in outcome.program or ()}) > 1,
    )


def is_at_chance(outcomes: Sequence[Outcome], rule: Decision) -> bool:
    """Return whether the model is right at about as many positions as the commonest target is."""
    pairs = [pair for outcome in outcomes for pair in zip(outcome.model, outcome.targets, strict=False)]
    if not pairs:
        return False
    chance = max(Counter(target for _, target in pairs).values()) / len(pairs)
    right = sum(is_allowed(*pair, rule) for pair in pairs) / len(pairs)
    return right < chance + CHANCE_MARGIN < 1 - CHANCE_MARGIN


def _text(ids: Prediction | int | RealOutput, tokens: Sequence[str]) -> str:
    listed = ids if isinstance(ids, tuple) else (ids,)
    return " ".join(repr(one) if isinstance(one, RealOutput) else tokens[one] for one in listed) or "nothing"
