"""The criteria of `explain`, the verdict that follows from them, and the sentences that say why.

To add a criterion, add a `Requirement` to `_program_requirements`. The verdict and the explanation follow from it.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from scipy import stats

from w2c.explain.metrics import Behaviour, Estimate, Mechanism, NeuronMetrics, ProgramMetrics, RunMetrics
from w2c.explain.thresholds import (
    MIN_DISTRACTOR_R2,
    MIN_GROUP_R2,
    MIN_LAYER_ORDER,
    MIN_NEURON_PATCHING,
    MIN_NEURON_R2,
    MIN_PATCHING,
    MIN_RECOVERED,
    MIN_RELATIVE_ACCURACY,
    MIN_RESPONSE,
    MIN_SOURCE_OVERLAP,
    MIN_WORKING_HEADS,
)
from w2c.runs.record import Conclusion, Criterion

_LOST_PROMPTS = 5  # A construction on which the program is right on fewer prompts less than this may be bad luck.
_BELOW_EQUAL_SHARES = 0.02  # Neurons that do act alike may fall this far below the equal-share baseline by chance.
_WORSE_CONSTRUCTION = 0.1  # The user is told of a construction on which the program is this much less accurate.
_MIN_ACCURACY = 0.6  # On many prompts a sign test would pass a preference that is too slight to explain.
_FALSE_ALARM = 0.01  # The chance that a model which guesses passes the sign test.
_SHAKY_ACCURACY = 0.8  # Below this, the user is told that the model itself is often wrong.
_MARGIN = 2.0  # A difference of fewer standard errors than this may be chance.
_LEAST_GAIN = 0.03  # Programs of one kind, but of other sizes, differ by about this much under patching.
_RIGHT_SIZE = 0.5  # R² must reach this share of the squared correlation, which is R² at the scores' best scale.

RECOVERED, PATCHING = "logit difference recovered", "patching correlation"
GROUPS, SOURCE, DISTRACTORS, ORDER = "group patching", "source attention", "distractors", "layer order"
WORKING, CONSTRUCTION = "working heads", "worst construction"
NEURONS, EACH_NEURON = "neuron patching", "each neuron alone"
_OF_MECHANISM = (PATCHING, GROUPS, SOURCE, DISTRACTORS, ORDER, WORKING, NEURONS, EACH_NEURON)

_HELD_OUT = {
    "words": "whose deciding words no training prompt has in a slot",
    "templates": "from other templates",
    "groups": "from the groups that were held out",
    "prompts": "which may share words and templates with the rest",
}
_NO_NEURONS = {
    "unreachable": "It has no neurons, since the model's MLPs have no single layer of them to patch.",
    "spread": "No small set of neurons carries the effect: the 25 strongest at the last position have {share:.0%}.",
    "unreadable": "It has no neurons: 25 carry {share:.0%} of the effect, but no terms were found that predict theirs.",
    "harmful": "It has no neurons: 25 carry {share:.0%} of the effect, but their terms made its predictions worse.",
}


class Requirement(NamedTuple):
    """A criterion, with the verdict and the explanation for a run that misses it before any other."""

    criterion: Criterion
    verdict: str
    meaning: str


def shows_behaviour(behaviour: Behaviour) -> bool:
    """Return whether the model prefers the answers because of the prompts, so that there is something to explain."""
    return not any(requirement.criterion.missed for requirement in _model_requirements(behaviour, "The model"))


def conclude(record: RunMetrics, unmeasured: Collection[str] = ()) -> Conclusion:
    """Return the conclusion of a run. It is `explained` if it misses no criterion, and none is `unmeasured`."""
    program = record.program
    requirements = [*_model_requirements(record.behaviour, record.model.name), *_program_requirements(record)]
    requirements = [
        requirement._replace(criterion=requirement.criterion.unchecked())
        if requirement.criterion.name in unmeasured
        else requirement
        for requirement in requirements
    ]
    missed = [requirement for requirement in requirements if requirement.criterion.missed]
    if missed and not (program and shows_behaviour(record.behaviour)):
        sentences = [missed[0].meaning]
    else:
        assert program is not None
        # Once the outputs are wrong or the heads idle, the tests of the mechanism have nothing to add.
        told = missed[:1] if missed and missed[0].criterion.name not in _OF_MECHANISM else missed
        reasons = list(dict.fromkeys(requirement.meaning for requirement in told))
        if unmeasured and not missed:
            reasons = [f"The run has not recorded what it takes to measure {', '.join(sorted(unmeasured))}."]
        reasons = reasons or list(_reservations(program, [requirement.criterion for requirement in requirements]))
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
    if neurons := record.neurons:
        headline |= {"neurons": len(neurons.each), "neuron swaps": neurons.patching.correlation}
    return Conclusion(
        verdict=missed[0].verdict if missed else "undecided" if unmeasured else "explained",
        explanation=" ".join(sentences[:3]),
        objective=program.swaps.correlation if program else 0.0,
        headline=headline,
        details=sentences[3:],
        criteria=[requirement.criterion for requirement in requirements],
        cautions=[*record.notes, *_cautions(record)],
    )


def _model_requirements(found: Behaviour, model: str) -> Iterator[Requirement]:
    """Yield the two criteria by which the model itself shows the behaviour."""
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
    response, patching = program.response, program.swaps
    recovered = record.pathways.carried if record.pathways else None
    yield Requirement(
        Criterion.at_least("response correlation", response.correlation, MIN_RESPONSE, response.standard_error),
        "failed",
        "It does not give the model's outputs."
        if program.responds
        else "No variation changes its scores for the candidates: it ignores its input, or does not spell them as the "
        "model does, with their leading spaces.",
    )
    yield _construction_requirement(record)
    yield Requirement(
        Criterion.at_least(RECOVERED, recovered, MIN_RECOVERED),
        "outputs only",
        f"It gives the model's outputs, but its heads carry only {max(recovered or 0, 0):.0%} of the logit difference.",
    )
    yield Requirement(
        Criterion.at_least(PATCHING, patching.correlation, MIN_PATCHING, patching.standard_error),
        "outputs only",
        "It gives the model's outputs, but not by the model's mechanism.",
    )
    yield from _mechanism_requirements(record.mechanism_tests, record.neurons)
    if record.neurons:
        yield from _neuron_requirements(record.neurons)


def _construction_requirement(record: RunMetrics) -> Requirement:
    """Return the criterion on the program's answers. The others compare changes, so they miss a constant error."""
    counts = {
        f"the test prompts of {construction.name!r:.80}": (
            construction.program_accuracy * construction.prompts,
            construction.model_accuracy * construction.prompts,
        )
        for construction in record.constructions
    }
    own, real = (sum(both[side] for both in counts.values()) for side in (0, 1))
    ratios = {name: lost[0] / lost[1] for name, lost in counts.items() if round(lost[1] - lost[0]) >= _LOST_PROMPTS}
    ratios["the test prompts"] = own / real if real else 1
    worst = min(ratios, key=ratios.__getitem__)
    criterion = Criterion.at_least(CONSTRUCTION, ratios[worst] if counts else None, MIN_RELATIVE_ACCURACY)
    return Requirement(
        criterion if record.mechanism_tests else criterion.unchecked(),
        "failed",
        f"It does not give the model's answers: on {worst}, it is right only {ratios[worst]:.0%} as often.",
    )


def _mechanism_requirements(found: Mechanism | None, neurons: NeuronMetrics | None) -> Iterator[Requirement]:
    """Yield the criteria of the mechanism. They are unchecked for a run from before they were measured."""

    def requirement(name: str, result: Estimate | None, least: float, meaning: str) -> Requirement:
        criterion = Criterion.at_least(
            name, *((result.value, least, result.standard_error) if result else (None, least))
        )
        if found and not (found.shows_groups or result):
            meaning = (
                "Its mechanism cannot be tested: `run` must return the scores of a function `circuit`, in which each "
                "of HEADS belongs to a named `t.head`."
            )
        return Requirement(criterion if found else criterion.unchecked(), "outputs only", meaning)

    group, edge = (found.worst_group, found.worst_edge) if found else (None, None)
    yield requirement(
        GROUPS,
        group.r2 if group else None,
        MIN_GROUP_R2,
        f"It fails group patching: {f'the heads of `{group.name}`' if group else 'its heads'} do not play the part "
        "that it gives them.",
    )
    yield requirement(
        SOURCE,
        found.source_attention if found else None,
        MIN_SOURCE_OVERLAP,
        "It fails source attention: its rules do not say where the heads get their information.",
    )
    yield requirement(
        DISTRACTORS,
        found.distractors if found else None,
        MIN_DISTRACTOR_R2,
        "It fails on distractors: with a slot word elsewhere in the prompt, do not expect the model's outputs from it.",
    )
    order, reader, source = found.layer_order if found else None, edge and edge.reader, edge and edge.source
    for neuron in neurons.each if neurons else ():
        for name, share in neuron.reads_later.items():
            if order and share < order.value:
                order, reader, source = Estimate(value=share, standard_error=0), neuron.name, name
    yield requirement(
        ORDER,
        order,
        MIN_LAYER_ORDER,
        f"It fails layer order: `{reader}` cannot read `{source}`, whose heads are mostly in no earlier layer.",
    )
    heads = found.heads if found else None
    idle = [head.name for head in heads.each if head.idle] if heads else []
    yield requirement(
        WORKING,
        heads.working if heads else None,
        MIN_WORKING_HEADS,
        f"It has too many idle heads: patching {', '.join(idle[:8]) or 'them'}{' or others' if len(idle) > 8 else ''} "
        "hardly moves the model.",
    )


def _neuron_requirements(found: NeuronMetrics) -> Iterator[Requirement]:
    """Yield the criteria of neuron patching: for sets of neurons, and for the worst one alone."""
    least = max(MIN_NEURON_PATCHING, found.equal_shares.correlation - _BELOW_EQUAL_SHARES)
    yield Requirement(
        Criterion.at_least(NEURONS, found.patching.correlation, least, found.patching.standard_error),
        "outputs only",
        "It fails neuron patching: its neurons do not play the parts that it gives them.",
    )
    if worst := found.worst:
        yield Requirement(
            Criterion.above(EACH_NEURON, worst.r2.value, MIN_NEURON_R2, worst.r2.standard_error),
            "outputs only",
            f"It is wrong about {worst.name}: patching that neuron alone does not do what its term says.",
        )


def _summary(record: RunMetrics, program: ProgramMetrics) -> str:
    return (
        f"On {record.prompts.test} test prompts {_HELD_OUT[record.prompts.held_out]}, "
        f"{'your' if record.given else 'the'} program's changes correlate {program.response.correlation:.2f} with the "
        f"model's when the prompt is varied, and {program.swaps.correlation:.2f} when heads are patched."
    )


def _reservations(program: ProgramMetrics, criteria: Collection[Criterion]) -> Iterator[str]:
    """Yield what a reader should know about a program that meets every criterion."""
    if any(
        criterion.value and criterion.value - _MARGIN * (criterion.standard_error or 0) < criterion.threshold
        for criterion in criteria
    ):
        yield "It clears the bar by less than sampling error, so try more prompts."
    if program.swaps.r2 < _RIGHT_SIZE * program.swaps.correlation**2:
        yield f"Its changes are of the wrong size, though: R² under patching is {program.swaps.r2:.2f}."


def _findings(record: RunMetrics, program: ProgramMetrics) -> Iterator[str]:
    """Yield what composition gains over the baseline, and how much of the effect heads, MLPs and neurons carry."""
    if program.composed is False:
        yield "No head in it reads another."
    elif (other := record.uncomposed_swaps) is not None and record.gain_standard_error is not None:
        gain = program.swaps.correlation - other
        beats = gain > max(_MARGIN * record.gain_standard_error, _LEAST_GAIN)
        comparison = "beats" if beats else "is below" if gain < 0 else "is not clearly above"
        yield f"Under patching it {comparison} the {other:.2f} of the best program in which no head reads another."
    if neurons := record.neurons:
        by_heads = record.pathways.carried if record.pathways else None
        if by_heads is not None and neurons.carried is not None:
            yield f"Its heads carry {by_heads:.0%} of the logit difference, and its neurons {neurons.carried:.0%}."
        yield (
            f"When one to four neurons are patched, its changes correlate {neurons.patching.correlation:.2f} with the "
            f"model's, against {neurons.equal_shares.correlation:.2f} if all neurons had equal shares."
        )
    elif record.pathways and (share := record.pathways.through_mlps or 0) > 0.5:
        form = "a table" if program.has_table else "its output operators"
        yield f"Most of the effect ({min(share, 1):.0%}) goes through MLPs, which the program has only as {form}."
    if (search := record.neuron_search) and search.outcome in _NO_NEURONS:
        yield _NO_NEURONS[search.outcome].format(share=search.share or 0)


def _cautions(record: RunMetrics) -> Iterator[str]:
    """Yield the remarks that are printed below the criteria, whatever the verdict."""
    worst = max(record.constructions, key=lambda one: one.model_accuracy - one.program_accuracy, default=None)
    if worst and worst.model_accuracy - worst.program_accuracy > _WORSE_CONSTRUCTION:
        yield (
            f"On the {worst.prompts} test prompts of {worst.name!r:.80}, the program is right on "
            f"{worst.program_accuracy:.0%}, and the model on {worst.model_accuracy:.0%}."
        )
    if (found := record.mechanism_tests) and found.unconfirmed:
        yield f"{len(found.unconfirmed)} of {len(found.edges)} edges fail path patching. The page lists them."
    if found and not found.distractor_trials:
        yield "The prompts have no room for a distractor, so that criterion was measured on the usual variations."
    if shows_behaviour(record.behaviour) and record.behaviour.accuracy < _SHAKY_ACCURACY:
        yield f"The model itself is right on only {record.behaviour.accuracy:.0%} of the prompts."
    if record.program and record.program.has_table and not record.given and record.prompts.held_out == "prompts":
        yield (
            "The program's table may have been read from near copies of the test prompts, which would flatter its "
            "metrics. Give three or more unlike templates for a proper test."
        )
