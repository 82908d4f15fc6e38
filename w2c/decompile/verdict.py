"""What a run's figures amount to: its verdict, explanation, headline and objective."""

import math
from collections.abc import Sequence

from w2c.decompile.figures import (
    GOOD_SWAP_AGREEMENT,
    MIN_CHANGES,
    ConstantBaseline,
    Figures,
    ModelEntry,
    SwapCounts,
    pooled_agreement,
)
from w2c.decompile.history import NAMING, PRUNING, TRANSLATION, SearchPoint
from w2c.models.small.options import as_keys
from w2c.runs.record import Conclusion

MAX_LINES = 30
MAX_SYMBOLIC_BYTES = 6000
DOCSTRING_BYTES = 600  # What is allowed for the docstring, which is written once the figures are known.
NO_PROGRAM = 2.0  # The objective's worst value.
LEAD_ERRORS = 2  # The standard errors by which a program must lead the baseline, on the same sequences.
FRONT_STEP = 0.05  # Of match, between the points of the front that the terminal shows.
OUT_OF_TIME = "The search ran out of time, and ended with its best so far. A larger max_minutes may find more."
ASK_FOR_SWAPS = f"min_swap_agreement={GOOD_SWAP_AGREEMENT} searches longer for the mechanism, and allows it more lines."
AT_CHANCE = (
    "Warning: the model is at chance on the task's targets. If it was trained on them, its file may not say all that "
    "it needs: check model.activation, model.causal, model.heads, model.norm and model.pad_token."
)
SHORTER = "shorter inputs (task.max_length, unless they come from your own file)"


def is_symbolic(opaque_parameters: int, code_bytes: int) -> bool:
    """Whether a program is all in its text, and that text is short enough to read."""
    return not opaque_parameters and code_bytes + DOCSTRING_BYTES <= MAX_SYMBOLIC_BYTES


def conclude(figures: Figures, format_version: int) -> Conclusion:
    """The conclusion by the rule of this format. Format 1 knew no baseline, no swaps and no exact translation."""
    stage, program, match = failed_stage(figures, format_version), figures.program, figures.match
    verdict, explanation = _success(figures) if stage is None else ("failed", _failure(figures, stage, format_version))
    headline, details = _headline(figures), []
    if format_version > 1 and figures.constant is not None:
        if stage is None:
            explanation += f" {swap_sentence(figures.swaps or ())}"
        verdict, explanation = _beside_baseline(figures, figures.constant, verdict, explanation)
        first = {label: headline[label] for label in ("lines", "opaque parameters", "match")}
        headline = first | {"swap agreement": figures.swap_agreement} | headline
        headline["match of a constant"] = figures.constant.match
        details += [_front_line(figures.front)] * (verdict == "failed")
        unasked = figures.min_swap_agreement is None and stage is None and figures.swap_agreement is not None
        details += [ASK_FOR_SWAPS] * (unasked and (figures.swap_agreement or 0) < GOOD_SWAP_AGREEMENT)
        details += [OUT_OF_TIME] * bool(figures.out_of_time) + [AT_CHANCE] * bool(figures.at_chance)
    details += reading_sentences(figures.model)
    objective = NO_PROGRAM if program is None or match is None else 1 - match + program.lines / MAX_LINES
    return Conclusion(verdict, explanation, objective, headline, details)


def reading_sentences(model: ModelEntry) -> list[str]:
    """Return what the user must know about how the model's file was read."""
    if not model.assumed:
        return model.notes
    assumed = f"The model's file does not say these, so they were assumed: {as_keys(model.assumed)}."
    return [assumed, *model.notes]


def swap_sentence(swaps: Sequence[SwapCounts]) -> str:
    """What a program's swap agreement says about it."""
    if (agreement := pooled_agreement(swaps)) is None:
        return f"Swapping heads changes under {MIN_CHANGES} predictions, so its swap agreement is undefined."
    if agreement >= GOOD_SWAP_AGREEMENT:
        together = "".join(f" {', '.join(one.heads)} were swapped only together." for one in swaps if one.heads[1:])
        return f"Its swap agreement is {agreement:.2f}: it reacts to swapped heads as the model does.{together}"
    shown = min(agreement, GOOD_SWAP_AGREEMENT - 0.01)  # So that it is never rounded up to the bar that it misses.
    worst = max(swaps, key=lambda counts: counts.changed - counts.agreed)
    where = f", and it differs most when {', '.join(worst.heads)} {'are' if worst.heads[1:] else 'is'} swapped"
    return f"It reproduces the outputs only: its swap agreement is {shown:.2f}{where * (len(swaps) > 1)}."


def _front_line(front: Sequence[SearchPoint]) -> str:
    """The front, thinned to the points that add some match, and its last."""
    shown: list[SearchPoint] = []
    for point in front:
        if not shown or point.match >= shown[-1].match + FRONT_STEP or point is front[-1]:
            shown.append(point)
    return (
        "The best match found at each number of lines: "
        + ", ".join(f"{p.match:.0%} at {p.lines:,}" for p in shown)
        + "."
    )


def failed_stage(figures: Figures, format_version: int) -> str | None:
    """Where the match or the wanted swap agreement was lost, or None if the emitted program has both."""
    history, match, min_match = figures.history, figures.match, figures.min_match
    if figures.program is not None and match is not None and match >= min_match:
        agreement = figures.swap_agreement
        return "swaps" if agreement is not None and agreement < (figures.min_swap_agreement or 0) else None
    if format_version == 1 and _last(history, TRANSLATION).match < min_match:
        return "translation"
    if match is not None and _last(history, (NAMING,)).match >= min_match:
        return "test"
    if format_version == 1:
        return NAMING if match is not None and _last(history, PRUNING).match >= min_match else "pruning"
    return "pruning"


def _last(history: Sequence[SearchPoint], stages: Sequence[str]) -> SearchPoint:
    """The last point of these stages. A search that never reached them matched nothing there."""
    return next((point for point in reversed(history) if point.stage in stages), SearchPoint(stages[0], 0, 0.0))


def _success(figures: Figures) -> tuple[str, str]:
    program = figures.program
    assert program is not None
    agrees = (
        f"The program has {program.lines} line{'s' * (program.lines != 1)} and agrees with the model on "
        f"{figures.match:.1%} of the {figures.sequences:,} test sequences"
    )
    if is_symbolic(program.opaque_parameters, program.code_bytes):
        return "symbolic", f"{agrees}. Every tensor and operator is written out in it."
    if not program.opaque_parameters:
        return "partial", f"{agrees}, but its tables are too long to read."
    return "partial", f"{agrees}, but {program.opaque_parameters:,} learnt numbers remain. report.html explains them."


def _failure(figures: Figures, stage: str, format_version: int) -> str:
    if stage == "swaps":
        return (
            f"The closest program agrees with the model on {figures.match:.1%} of the test sequences, and "
            f"min_swap_agreement is {figures.min_swap_agreement:g}. {swap_sentence(figures.swaps or ())} "
            "Try a lower min_match or min_swap_agreement, or another seed."
        )
    if stage == "pruning" and format_version > 1:
        enough = [point.lines for point in figures.front if point.match >= figures.min_match]
        return (
            f"No program of at most {MAX_LINES} lines was found that matches on {100 * figures.min_match:g}% "
            "of the sequences. "
            + (f"The shortest circuit that does has {enough[0]:,}. " if enough else "")
            + ("" if figures.match is None else f"The closest program matches on {figures.match:.1%}. ")
            + f"Try {'a larger max_minutes, ' * bool(figures.out_of_time)}{SHORTER}, "
            + "the other backend, or a lower min_match."
        )
    if stage == "translation":
        return (
            f"The match was lost in translation: with linear norms the model agrees with itself on "
            f"{_last(figures.history, TRANSLATION).match:.0%} of the sequences. That is usual for a model that errs on "
            f"long inputs. Try {SHORTER}, more finetune_steps, or a lower min_match."
        )
    if figures.match is None:
        last = _last(figures.history, (*TRANSLATION, *PRUNING, NAMING))
        return (
            f"Pruning stopped at {last.lines:,} lines, and a program may have {MAX_LINES}. "
            f"Try {SHORTER}, the other backend, or a lower min_match."
        )
    where = "held on the validation sequences but not on the test" if stage == "test" else f"was lost in {stage}"
    return (
        f"The closest program agrees with the model on {figures.match:.1%} of the test sequences, and min_match is "
        f"{100 * figures.min_match:g}%. The match {where}. Try another seed, the other backend, or a lower min_match."
    )


def _beside_baseline(figures: Figures, constant: ConstantBaseline, verdict: str, explanation: str) -> tuple[str, str]:
    """The verdict and its explanation, with what a program that ignores its input would have achieved."""
    ignores_input = verdict != "failed" and not constant.program_varies
    if ignores_input or not constant.model_varies:
        finding = (
            f"The model always predicts the same, {constant.prediction}, on "
            + (f"{constant.match:.1%} of" if constant.model_varies else "all")
            + f" the {figures.sequences:,} test sequences"
            + (", and the program ignores its input." if ignores_input else ".")
        )
        accuracy = figures.model_accuracy
        if ignores_input and accuracy is not None and accuracy >= figures.min_match:
            return verdict, f"{explanation} {finding} The task asks for no more."
        right = "" if accuracy is None else f" That is right on {accuracy:.1%} of them."
        return "constant", f"{finding}{right} There is no algorithm to read: check the model's training and its inputs."
    if verdict == "failed" or figures.program is None:
        return verdict, explanation
    if not figures.program.reads_token:
        explanation += " It ignores its input's tokens, and reads positions alone."
    if constant.wins - constant.losses <= LEAD_ERRORS * math.sqrt(constant.wins + constant.losses):
        explanation += (
            f" Always predicting {constant.prediction} matches on {constant.match:.1%}, "
            "so these sequences do not show that the program does better."
        )
    return verdict, explanation


def _headline(figures: Figures) -> dict[str, float | None]:
    program = figures.program
    shown = {
        "lines": None if program is None else program.lines,
        "opaque parameters": None if program is None else program.opaque_parameters,
        "match": figures.match,
        "program accuracy": figures.program_accuracy,
        "model accuracy": figures.model_accuracy,
    }
    if figures.match is not None:
        shown |= {f"match, lengths {lengths}": band.match for lengths, band in figures.bands.items()}
    if figures.model_accuracy is not None:
        shown |= {f"model accuracy, lengths {lengths}": band.model_accuracy for lengths, band in figures.bands.items()}
    return shown
