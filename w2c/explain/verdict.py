"""The criteria of `explain`, the verdict that follows from them, and the sentences that say why.

To add a criterion, add a `Requirement` to `_program_requirements`. The verdict and the explanation follow from it.
"""

from collections.abc import Iterator
from typing import NamedTuple

from scipy import stats

from w2c.explain.metrics import Behaviour, ProgramMetrics, RunMetrics
from w2c.runs.record import Conclusion, Criterion

MIN_RESPONSE = 0.8  # At its best scale, the program then accounts for about two thirds of the model's response.
MIN_PATCHING = 0.65  # This is lower, since patching also moves heads and MLPs that no short program has.
# Groups take 70% of a layer's heads, so idle heads beside the right ones can correlate up to 0.7. They recover nothing.
MIN_RECOVERED = 0.2
_MIN_ACCURACY = 0.6  # On many prompts a sign test would pass a preference that is too slight to explain.
_FALSE_ALARM = 0.01  # The chance that a model which guesses passes the sign test.
_SHAKY_ACCURACY = 0.8  # Below this, the user is told that the model itself is often wrong.
_MARGIN = 2.0  # A difference of fewer standard errors than this may be chance.
_LEAST_GAIN = 0.03  # Programs of one kind, but of other sizes, differ by about this much under patching.
_RIGHT_SIZE = 0.5  # R² must reach this share of the squared correlation, which is R² at the scores' best scale.

_HELD_OUT = {
    "words": "whose deciding words no training prompt has in a slot",
    "templates": "from other templates",
    "prompts": "which may share words and templates with the rest",
}


class Requirement(NamedTuple):
    """A criterion, with the verdict and the explanation for a run that misses it before any other."""

    criterion: Criterion
    verdict: str
    meaning: str


def shows_behaviour(behaviour: Behaviour) -> bool:
    """Return whether the model prefers the answers because of the prompts, so that there is something to explain."""
    return not any(one.criterion.missed for one in _model_requirements(behaviour, "The model"))


def conclude(record: RunMetrics) -> Conclusion:
    """Return the conclusion of a run. It is `explained` if it misses no criterion."""
    program = record.program
    requirements = [*_model_requirements(record.behaviour, record.model.name), *_program_requirements(record)]
    missed = [one for one in requirements if one.criterion.missed]
    if missed and not (program and shows_behaviour(record.behaviour)):
        sentences = [missed[0].meaning]
    else:
        assert program is not None
        reasons = [one.meaning for one in missed[:1]] or _reservations(program)
        sentences = [_summary(record, program), *reasons, *_findings(record, program)]
    headline = {
        "response": program and program.response.correlation,
        "swaps": program and program.swaps.correlation,
        "swaps without composition": record.uncomposed_swaps,
        "top-1 agreement": program and program.top1,
        "logit difference carried": record.pathways and record.pathways.carried,
        "model accuracy": record.behaviour.accuracy,
        "heads": program and len(program.heads),
        "rules": program and program.rules,
    }
    return Conclusion(
        verdict=missed[0].verdict if missed else "explained",
        explanation=" ".join(sentences[:3]),
        objective=program.swaps.correlation if program else 0.0,
        headline=headline,
        details=sentences[3:],
        criteria=[one.criterion for one in requirements],
        cautions=[*record.notes, *_cautions(record)],
    )


def _model_requirements(found: Behaviour, model: str) -> Iterator[Requirement]:
    least = max(_MIN_ACCURACY, float(stats.binom.isf(_FALSE_ALARM, found.prompts, 0.5) + 1) / found.prompts)
    advice = "Check the answers and their leading spaces, or try a larger model."
    yield Requirement(
        Criterion.at_least("model accuracy", found.accuracy, least),
        "failed",
        f"{model} does not show this behaviour: it prefers the answer to its rivals on {found.accuracy:.0%} of "
        f"{found.prompts} prompts, where guessing gives 50%. It does worst on {found.worst}. {advice}",
    )
    yield Requirement(
        Criterion.at_least("counterfactuals that lower the logit difference", found.lowered, least),
        "failed",
        f"{model} does not show this behaviour: it prefers the answer whatever the prompt says. The counterfactual "
        f"lowers the logit difference on only {found.lowered:.0%} of {found.prompts} prompts. {advice}",
    )


def _program_requirements(record: RunMetrics) -> Iterator[Requirement]:
    """Yield what a program must meet: first for the model's outputs, and then for its mechanism."""
    if (program := record.program) is None:
        meaning = "No program was found: no operator leads from what the heads fetch to the model's logits."
        yield Requirement(Criterion.at_least("response correlation", None, MIN_RESPONSE), "failed", meaning)
        return
    response, patching, recovered = program.response, program.swaps, record.pathways and record.pathways.carried
    yield Requirement(
        Criterion.at_least("response correlation", response.correlation, MIN_RESPONSE, response.standard_error),
        "failed",
        "It does not give the model's outputs."
        if program.responds
        else "No variation changes its scores for the candidates: it ignores its input, or does not spell them as the "
        "model does, with their leading spaces.",
    )
    yield Requirement(
        Criterion.at_least("logit difference recovered", recovered, MIN_RECOVERED),
        "outputs only",
        f"It gives the model's outputs, but its heads carry only {max(recovered or 0, 0):.0%} of the logit difference.",
    )
    yield Requirement(
        Criterion.at_least("patching correlation", patching.correlation, MIN_PATCHING, patching.standard_error),
        "outputs only",
        "It gives the model's outputs, but not by the model's mechanism.",
    )


def _summary(record: RunMetrics, program: ProgramMetrics) -> str:
    return (
        f"On {record.prompts.test} test prompts {_HELD_OUT[record.prompts.held_out]}, "
        f"{'your' if record.given else 'the'} program's changes correlate {program.response.correlation:.2f} with the "
        f"model's when the prompt is varied, and {program.swaps.correlation:.2f} when heads are patched."
    )


def _reservations(program: ProgramMetrics) -> Iterator[str]:
    """Yield what a reader should know about a program that meets every criterion."""
    bars = ((program.response, MIN_RESPONSE), (program.swaps, MIN_PATCHING))
    if any(fit.correlation - _MARGIN * fit.standard_error < bar for fit, bar in bars):
        yield "It clears the bar by less than sampling error, so try more prompts."
    if program.swaps.r2 < _RIGHT_SIZE * program.swaps.correlation**2:
        yield f"Its changes are of the wrong size, though: R² under patching is {program.swaps.r2:.2f}."


def _findings(record: RunMetrics, program: ProgramMetrics) -> Iterator[str]:
    """Yield what composition gains over the baseline, and how much of the effect passes through MLPs."""
    if program.composed is False:
        yield "No head in it reads another."
    elif (other := record.uncomposed_swaps) is not None and record.gain_standard_error is not None:
        gain = program.swaps.correlation - other
        beats = gain > max(_MARGIN * record.gain_standard_error, _LEAST_GAIN)
        comparison = "beats" if beats else "is below" if gain < 0 else "is not clearly above"
        yield f"Under patching it {comparison} the {other:.2f} of the best program in which no head reads another."
    if record.pathways and (share := record.pathways.through_mlps or 0) > 0.5:
        form = "a table" if program.has_table else "its output operators"
        yield f"Most of the effect ({min(share, 1):.0%}) goes through MLPs, which the program has only as {form}."


def _cautions(record: RunMetrics) -> Iterator[str]:
    if shows_behaviour(record.behaviour) and record.behaviour.accuracy < _SHAKY_ACCURACY:
        yield f"The model itself is right on only {record.behaviour.accuracy:.0%} of the prompts."
    if record.program and record.program.has_table and not record.given and record.prompts.held_out == "prompts":
        yield (
            "The program's table may have been read from near copies of the test prompts, which would flatter its "
            "metrics. Give three or more unlike templates for a proper test."
        )
