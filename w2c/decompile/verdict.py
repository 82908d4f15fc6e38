"""Puts a run's verdict into words, and picks its headline metrics and its objective."""

import math
from collections.abc import Iterator, Sequence

from w2c.decompile.criteria import MAX_LINES, criteria, matches_by_a_constant, verdict
from w2c.decompile.history import SearchPoint
from w2c.decompile.metrics import (
    GOOD_SWAP_AGREEMENT,
    MIN_CHANGES,
    BestCircuit,
    ConstantBaseline,
    Counterexample,
    DecompileMetrics,
    FoundProgram,
    ModelProvenance,
    SwapCounts,
    pooled_agreement,
)
from w2c.models.small.options import as_keys
from w2c.runs.record import Conclusion

NO_PROGRAM = 2.0  # The objective's worst value.
LEAD_ERRORS = 2  # The standard errors by which a program must lead the baseline, on the same sequences.
FRONT_STEP = 0.05  # The sentence on the Pareto front skips points that add less match than this.
MAX_INPUT_TEXT = 400  # The page's table has the whole input.
WRONG = {
    "program": "The program is wrong.",
    "network": "The network is wrong.",
    "both": "Both are wrong.",
    None: "The task allows both.",
}
UNPATCHABLE = (
    "To test its mechanism, each aggregate needs a comment above it that names its heads, such as # Head L0H0, and run "
    "must return what program.run does."
)
OUT_OF_TIME = "The search ran out of time, and ended with its best so far. A larger max_minutes may find more."
KEPT_BUT_REFUTED = (
    "These tests of the mechanism use typical inputs and allow a few misses, so it counts as kept although the program "
    "is refuted by a counterexample."
)
ASK_FOR_SWAPS = f"min_swap_agreement={GOOD_SWAP_AGREEMENT} searches longer for the mechanism, and allows it more lines."
AT_CHANCE = (
    "Warning: the model is at chance on the task's targets. If it was trained on them, its file may not say all that "
    "it needs: check model.activation, model.causal, model.heads, model.norm and model.pad_token."
)


def conclude(metrics: DecompileMetrics) -> Conclusion:
    """Return the verdict, and all else that follows from the metrics."""
    judged, program, match = list(criteria(metrics)), metrics.program, metrics.match
    word, details = verdict(judged), list[str]()
    if word == "constant" and metrics.constant is not None:
        right = "" if metrics.model_accuracy is None else f"That is right on {metrics.model_accuracy:.1%} of them."
        advice = "There is no algorithm to read: check the model's training and its inputs."
        sentences = [f"{_always_the_same(metrics, metrics.constant)}.", right, advice]
    elif word == "failed" and program is not None and program.given:
        sentences = [_given_failure(metrics), mechanism_sentence(metrics)]
    elif word == "failed" or program is None:
        sentences, details = list(_failure(metrics)), [_front_sentence(metrics.front)]
        if metrics.circuit:
            details.append(_circuit_sentence(metrics.circuit))
    else:
        inside = "" if metrics.swaps is None else mechanism_sentence(metrics)
        refuted = metrics.mechanism == "kept" and metrics.proof is not None and metrics.proof.status == "refuted"
        sentences = [
            _success(metrics, program, word),
            inside,
            KEPT_BUT_REFUTED if refuted else "",
            _beside_baseline(metrics, program),
        ]
        is_low = metrics.swap_agreement is not None and metrics.swap_agreement < GOOD_SWAP_AGREEMENT
        if is_low and metrics.min_swap_agreement is None and not program.given:
            details.append(ASK_FOR_SWAPS)
    return Conclusion(
        verdict=word,
        explanation=" ".join(filter(None, [*sentences, scope_sentence(metrics)])),
        objective=NO_PROGRAM if program is None or match is None else 1 - match + program.lines / MAX_LINES,
        headline=_headline(metrics),
        details=details + ([OUT_OF_TIME] if metrics.out_of_time else []),
        criteria=judged,
        cautions=[*_findings(metrics), *reading_sentences(metrics.model), *([AT_CHANCE] if metrics.at_chance else [])],
    )


def scope_sentence(metrics: DecompileMetrics) -> str:
    """Return a sentence if only one output of each sequence was scored, and otherwise nothing."""
    position = metrics.output_position
    return "" if position is None else f"Only one output of each sequence is scored: output_position={position}."


def reading_sentences(model: ModelProvenance) -> list[str]:
    """Return what the user must know about how the model's file was read."""
    if not model.assumed:
        return model.notes
    return [f"The model's file does not say these, so they were assumed: {as_keys(model.assumed)}.", *model.notes]


def mechanism_sentence(metrics: DecompileMetrics) -> str:
    """Return one sentence on why the mechanism is kept, not kept or untested."""
    if metrics.program is not None and not all(metrics.program.heads.values()):
        return UNPATCHABLE
    swaps, blended = metrics.swap_agreement, pooled_agreement(metrics.blends or ())
    patching = _swap_sentence(metrics.swaps or ())
    if swaps is not None and swaps < GOOD_SWAP_AGREEMENT:
        return patching
    if unlike := next((aggregate for aggregate in metrics.attention or () if not aggregate.alike), None):
        return (
            f"It reproduces the outputs only: {unlike.aggregate} does not attend as {' and '.join(unlike.heads)} "
            f"{'do' if unlike.heads[1:] else 'does'}, with an overlap of {_below(unlike.overlap, unlike.needed)} "
            f"where {unlike.needed:.2f} is needed."
        )
    if blended is not None and blended < GOOD_SWAP_AGREEMENT:
        return (
            "It reproduces the outputs only: its operators are not the model's, since on a blend of two inputs' "
            f"activations the two agree on only {_below(blended, GOOD_SWAP_AGREEMENT)} of the changed predictions."
        )
    if metrics.mechanism == "kept":
        return f"{patching.removesuffix('.')}, and it attends as the heads do."
    if metrics.mechanism == "not kept":
        return "It matches too seldom to have the model's mechanism."
    return patching


def _below(value: float, threshold: float) -> str:
    return f"{min(value, threshold - 0.01):.2f}"  # It must not be rounded up to the threshold that it misses.


def _findings(metrics: DecompileMetrics) -> Iterator[str]:
    """Yield a proof, the smallest counterexample, and the smallest on which the model is wrong if that is another."""
    if metrics.proof is not None and metrics.proof.status == "proved":
        yield f"Proved. {metrics.proof.covers}"
    listed = metrics.counterexamples or []
    mistake = next((one for one in listed if one.wrong in ("network", "both")), None)
    if listed:
        yield f"Smallest counterexample: {_counterexample_sentence(listed[0])}"
    if mistake is not None and mistake is not listed[0]:
        yield f"The network's smallest error: {_counterexample_sentence(mistake)}"


def _counterexample_sentence(one: Counterexample) -> str:
    text = one.input if len(one.input) <= MAX_INPUT_TEXT else f"{one.input[:MAX_INPUT_TEXT]}…"
    task = "" if one.task is None else f", and the task wants {one.task}"
    blame = WRONG[one.wrong] if one.wrong or one.task else "No rule says which is right, or that the input is valid."
    return (
        f"{text}, at offset {one.position_offset}. At position {one.position} the model gives {one.model} and the "
        f"program {one.program}{task}. {blame}"
    )


def _swap_sentence(swaps: Sequence[SwapCounts]) -> str:
    """Return one sentence on what activation patching says about a program."""
    if (agreement := pooled_agreement(swaps)) is None:
        return f"Patching heads changes under {MIN_CHANGES} predictions, so its swap agreement is undefined."
    if agreement >= GOOD_SWAP_AGREEMENT:
        joint = "".join(f"; {', '.join(one.heads)} were patched only together" for one in swaps if one.heads[1:])
        return f"Its swap agreement is {agreement:.2f}: it reacts to activation patching as the model does{joint}."
    shown = _below(agreement, GOOD_SWAP_AGREEMENT)
    worst = max(swaps, key=lambda counts: counts.changed - counts.agreed)
    where = f", and it differs most at {', '.join(worst.heads)}" if len(swaps) > 1 else ""
    return f"It reproduces the outputs only: its swap agreement under activation patching is {shown}{where}."


def _success(metrics: DecompileMetrics, program: FoundProgram, word: str) -> str:
    agrees = (
        f"The program has {program.lines} line{'s' if program.lines != 1 else ''} and agrees with the model on "
        f"{metrics.match:.1%} of the {metrics.sequences:,} test sequences"
    )
    if word == "symbolic":
        return f"{agrees}, with every tensor and operator written out."
    if not program.opaque_parameters:
        return f"{agrees}, but its tables are too long to read."
    return f"{agrees}, but {program.opaque_parameters:,} learnt numbers remain, which report.html explains."


def _given_failure(metrics: DecompileMetrics) -> str:
    swaps = f"min_swap_agreement is {metrics.min_swap_agreement}"
    missed = swaps if metrics.failed_stage == "swaps" else f"min_match is {100 * metrics.min_match:g}%"
    return (
        f"The given program matches on {metrics.match:.1%} of the {metrics.sequences:,} test sequences, and {missed}."
    )


def _failure(metrics: DecompileMetrics) -> Iterator[str]:
    """Yield at most three sentences: what was missed, how near the search came, and what to try."""
    closest = "" if metrics.match is None else f"The closest program matches on {metrics.match:.1%}"
    wanted = f"{100 * metrics.min_match:g}%"
    if metrics.failed_stage == "swaps":
        yield f"{closest} of the test sequences, but min_swap_agreement is {metrics.min_swap_agreement:g}."
        yield _swap_sentence(metrics.swaps or ())
        yield "Try a lower min_match or min_swap_agreement, or another seed."
    elif metrics.failed_stage == "test":
        yield f"{closest} of the test sequences, and min_match is {wanted}."
        yield "The match held on the validation sequences but not on the test."
        yield "Try another seed, the other backend, or a lower min_match."
    else:
        enough = [point.lines for point in metrics.front if point.match >= metrics.min_match]
        shortest = f", and the shortest circuit that does has {enough[0]:,}" if enough else ""
        yield f"No program of at most {MAX_LINES} lines was found that matches on {wanted} of the sequences{shortest}."
        yield closest and f"{closest}."
        more_time = "a larger max_minutes, " if metrics.out_of_time else ""
        yield (
            f"Try {more_time}shorter inputs (task.max_length, unless they come from your own file), one output at a "
            "time (output_position), the other backend, or a lower min_match."
        )


def _circuit_sentence(circuit: BestCircuit) -> str:
    where = f", and {circuit.file} holds it as D-RASP" if circuit.file else ""
    return (
        f"The best circuit has {circuit.lines:,} lines, and matches on {circuit.match:.0%} of the validation sequences "
        f"that it was checked on. report.html lists its edges{where}."
    )


def _front_sentence(front: Sequence[SearchPoint]) -> str:
    shown: list[SearchPoint] = []
    for point in front:
        if not shown or point.match >= shown[-1].match + FRONT_STEP or point == front[-1]:
            shown.append(point)
    points = ", ".join(f"{point.match:.0%} at {point.lines:,}" for point in shown)
    return f"The best match found at each number of lines: {points}."


def _always_the_same(metrics: DecompileMetrics, constant: ConstantBaseline) -> str:
    share = f"{constant.match:.1%} of" if constant.model_varies else "all"
    return (
        f"The model always predicts the same, {constant.prediction}, on {share} the {metrics.sequences:,} test "
        f"sequences{', and the program ignores its input' if matches_by_a_constant(metrics) else ''}"
    )


def _beside_baseline(metrics: DecompileMetrics, program: FoundProgram) -> str:
    """Return a sentence if the program makes little use of its input, and otherwise nothing."""
    if (constant := metrics.constant) is None:
        return ""
    if matches_by_a_constant(metrics):
        return f"{_always_the_same(metrics, constant)}, which is all that the task asks for."
    clauses = ["it ignores its input's tokens, and reads positions alone"] if program.reads_token is False else []
    if constant.wins - constant.losses <= LEAD_ERRORS * math.sqrt(constant.wins + constant.losses):
        clauses.append(
            f"always predicting {constant.prediction} matches on {constant.match:.1%}, "
            "so these sequences do not show that the program does better"
        )
    return f"However, {'; and '.join(clauses)}." if clauses else ""


def _headline(metrics: DecompileMetrics) -> dict[str, float | None]:
    """Return the metrics that reports show as columns, by their labels."""
    program = metrics.program
    shown = {
        "lines": None if program is None else program.lines,
        "opaque parameters": None if program is None else program.opaque_parameters,
        "match": metrics.match,
        "swap agreement": metrics.swap_agreement,
        "logit R²": metrics.logit_r2,
        "program accuracy": metrics.program_accuracy,
        "model accuracy": metrics.model_accuracy,
    }
    if metrics.match is not None:
        shown |= {f"match, lengths {lengths}": band.match for lengths, band in metrics.bands.items()}
    if metrics.model_accuracy is not None:
        shown |= {f"model accuracy, lengths {lengths}": band.model_accuracy for lengths, band in metrics.bands.items()}
    return shown | {"match of a constant": None if metrics.constant is None else metrics.constant.match}
