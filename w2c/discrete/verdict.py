"""The verdict, its explanation and the headline: functions of the stored figures alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

from w2c.discrete.figures import Baseline, Figures, HeldOutFigures, TableFigures

USEFUL_ERROR = 0.9  # Always answering the mean has an error of 1.
USEFUL_AGREEMENT = 0.98  # A program that is right this often is of use, however far off the other steps are.
ROUNDING_GROWTH = 10  # Feedback carries a table's rounding along, so errors may be this many times as large.
NOISE_GROWTH = 3  # A stretch of a flow starts from a noisy sample and is compared with others, so its error is larger.
SHOWN_PROGRAMS = 3  # In the terminal, more would push the program off the screen.
SHOWN_STEPS, SHOWN_INPUTS = 8, 4  # A counterexample is cut to these, to fit a line or two.


@dataclass(frozen=True)
class Verdict:
    """A word for scripts, the stage that fell short if one did, and a few sentences for people."""

    word: str
    stage: str | None
    explanation: str


def decide(figures: Figures) -> Verdict:
    """Judge a run by the rule of the format that it was written in."""
    if not figures.tests:
        advice = "Try another seed, or model=ladder."
        text = f"Extraction fell short: {figures.selection.problem}. {advice}"
        return Verdict("failed", "extraction", text + _about_the_file(figures, "failed"))
    if figures.format_version == 1:
        verdict, remarks = _by_format_1(figures), _example(figures)
    else:
        verdict = _by_format_2(figures)
        remarks = _example(figures) if figures.table is None else naming_wrong_rows(figures.table)
        remarks = "" if verdict.stage == "data" and within_noise(figures.table, figures.tests) else remarks
        remarks += _about_the_program(figures)
    return Verdict(verdict.word, verdict.stage, verdict.explanation + remarks + _about_the_file(figures, verdict.word))


def _about_the_file(figures: Figures, word: str) -> str:
    """Say what was skipped or assumed in reading the table, and what of that may explain a miss."""
    reading, unit = figures.reading, figures.table.unit if figures.table else "row"
    sentences = [*reading.remarks, *(() if word == "exact" else reading.doubts)]
    if reading.skipped:
        counted = f"1 {unit} that is" if reading.skipped == 1 else f"{reading.skipped:,} {unit}s that are"
        sentences.insert(0, f"Reading skipped {counted} not data (titles, comments, totals or repeated headers).")
    return "".join(f" {sentence}" for sentence in sentences)


def _about_the_program(figures: Figures) -> str:
    program, table, remarks = figures.program, figures.table, ""
    if program and program.calling.chaotic:
        remarks += " The rule is chaotic, so it is judged one step ahead."
    if program and program.calling.held:
        held = ", ".join(name for place, name in enumerate(figures.inputs) if place in program.calling.held)
        remarks += f" It holds {held} constant from each row until the next."
    if table and table.free_steps is not None and table.steps_run_free:
        remarks += f" Running free, it stays with the data for {table.free_steps:,} of {table.steps_run_free:,} steps."
    if program and figures.is_flow and table_is_right(figures):
        remarks += _about_rivals(figures, program.formula)
    if program and program.machine and (untaken := program.machine.untaken):
        named = "; ".join(untaken[:SHOWN_INPUTS]) + ("; …" if len(untaken) > SHOWN_INPUTS else "")
        remarks += f" Training never took {len(untaken):,} of its transitions, which are guesses: {named}."
    if program and not program.reads_input and len(figures.inputs) > figures.is_flow:
        remarks += " The program ignores its input."
    return remarks


def _about_rivals(figures: Figures, formula: str) -> str:
    """Say which other equations fit a flow, since trajectories seldom determine them."""
    own = sum(found.seeds for found in figures.seeds.programs if found.formula == formula)
    rivals = sum(found.exact and found.formula != formula for found in figures.seeds.programs)
    text = " That does not prove its terms: "
    text += f"{own} of {figures.seeds.total} seeds found these equations"
    return text + (f", and {rivals} other equations are as exact on the validation split." if rivals else ".")


def within_noise(table: TableFigures | None, tests: Sequence[HeldOutFigures]) -> bool:
    """Return whether a flow's samples are noisy, and the program's error is no more than that explains."""
    return table is not None and 0 < max(part.task.error for part in tests) <= NOISE_GROWTH * table.noise


def table_is_right(figures: Figures) -> bool:
    """Return whether no row of the table is wrong. Rules have no table, and format 1 did not look."""
    if figures.table is None:
        return figures.generated or figures.format_version == 1
    return figures.table.scored > 0 and not figures.table.wrong


def _by_format_2(figures: Figures) -> Verdict:
    """Judge a run: `exact` needs every row of a table, and `approximate` a lead over every baseline."""
    first, table, selection = figures.tests[0], figures.table, figures.selection
    held_out_exact = all(part.task.exact for part in figures.tests)
    if held_out_exact and table_is_right(figures):
        return Verdict("exact", None, _exact_on_rule(figures) if table is None else _exact_on_table(figures, table))
    unbeaten = _unbeaten_baseline(first)
    if unbeaten in ("the mean", "the median") and figures.program and any(figures.program.calling.words.outputs):
        unbeaten = "the commonest answer"
    word = "failed" if unbeaten else "approximate"
    if table and table.worst and table.worst.error <= ROUNDING_GROWTH * table.rounding and not unbeaten:
        if selection.within_rounding or selection.exact:
            return _rounded(figures)
    elif table is None and selection.within_rounding and not unbeaten:
        return _rounded(figures)
    if table and within_noise(table, figures.tests) and not (unbeaten or held_out_exact):
        text = (
            f"The samples have noise or rounding of about {table.noise:.2g} of the spread, so no program can be exact."
        )
        return Verdict(
            word, "data", f"{text} The error of {_worst_error(figures):.2g} is about what that noise leaves."
        )
    if held_out_exact:
        there = f" There it does no better than {unbeaten}, beyond sampling error." if unbeaten else ""
        return Verdict(word, "training", f"The program matches the held-out rows, but not the whole table.{there}")
    return _short_only() if first.task.exact else _inexact(figures, unbeaten)


def _by_format_1(figures: Figures) -> Verdict:
    """Judge a run by format 1's rule, which read only part of a long table, and compared with the mean alone."""
    first, selection = figures.tests[0], figures.selection
    if selection.training_error is not None and not selection.within_rounding and first.task.exact:
        return Verdict(
            "approximate" if selection.training_error < USEFUL_ERROR else "failed",
            "training",
            f"The program matches the held-out rows, but has an error of {selection.training_error:.2g} on the rows "
            "that it was trained on. The held-out rows may show too little of the rule, or the earlier ones may have "
            "mistakes.",
        )
    if all(part.task.exact for part in figures.tests) and selection.training_error is None:
        flat = "" if first.target_varies else " The target never changes there, but the training rows match too."
        return Verdict("exact", None, _exact_on_rule(figures) + flat)
    if selection.within_rounding:
        return _rounded(figures)
    if first.task.exact:
        return _short_only()
    return _inexact(figures, None if first.task.error < USEFUL_ERROR else "a constant")


def _unbeaten_baseline(part: HeldOutFigures) -> str | None:
    """Return a baseline that the program does not beat by more than sampling error, if there is one."""
    if not (part.task.error < USEFUL_ERROR or part.task.agreement >= USEFUL_AGREEMENT):
        return "a constant"
    passed = {lead.baseline for lead in part.leads if lead.lead > lead.margin}
    # Where labels are sparse, as with one for each sequence, there is no last output to repeat.
    passed |= {lead.baseline for lead in part.leads if math.isinf(lead.margin)} & {"repeating the last output"}
    return next((baseline for baseline in get_args(Baseline) if baseline not in passed), None)


def _held_out_steps(figures: Figures) -> int:
    return sum(part.task.steps for part in figures.tests)


def _worst_error(figures: Figures) -> float:
    return max(part.task.error for part in figures.tests)


def _exact_on_rule(figures: Figures) -> str:
    right = "is right at all" if figures.whole_numbers else "is within a millionth of the spread over"
    return f"The program {right} {_held_out_steps(figures):,} held-out steps."


def _exact_on_table(figures: Figures, table: TableFigures) -> str:
    right = "is right" if figures.whole_numbers else "is right to a millionth"
    if figures.is_flow:
        right = "follows the data, in short runs, to a thousandth of the spread"
    text = f"The program {right} in all {table.scored:,} rows, of which {_held_out_steps(figures):,} were held out."
    if unscored := 0 if figures.is_flow else table.rows - table.scored:
        text += f" That leaves out {unscored:,} where its lags reach back to values that the table does not hold."
    return text + ("" if figures.tests[0].target_varies else " The target never changes in the held-out rows.")


def _rounded(figures: Figures) -> Verdict:
    text = f"The error is {_worst_error(figures):.2g} of the output's spread, about that of the table's rounding."
    return Verdict("approximate", "data", text)


def _short_only() -> Verdict:
    text = "The program is right at the training length, but not on longer sequences. Train on longer ones."
    return Verdict("approximate", "generalisation", text)


def _inexact(figures: Figures, unbeaten: str | None) -> Verdict:
    """Say how good the best program is, and which stage is to blame."""
    word, found = "failed", f"No program was found that does clearly better than {unbeaten}."
    if unbeaten is None:
        word = "approximate"
        found = f"No exact program was found. The best has an error of {_worst_error(figures):.2g}"
        found += " of the output's spread."
        if figures.program and any(figures.program.calling.words.outputs):
            right = math.floor(1000 * figures.tests[0].task.agreement) / 10  # Never rounded up to 100%.
            found = f"No exact program was found. The best is right at {right:g}% of the held-out steps."
    if figures.selection.exact:
        cause = "It was exact on the validation split, which missed a case. Use more rows."
        return Verdict(word, "validation", f"{found} {cause}")
    if figures.selection.a_network_is_exact:
        cause = "A network learnt the rule, but extraction found no formula for it."
        advice = "Try backend.max_terms=6, or backend=operon, with checkpoint= this run."
        return Verdict(word, "extraction", f"{found} {cause} {advice}")
    cause = "Training fell short: the outputs may be noisy, or depend on something that the inputs do not show."
    advice = "Try another seed, model.steps=1500, model.seeds=64 or a longer model.reach."
    if figures.is_flow or (figures.program and figures.program.machine):
        advice = "Try more series, from other starts, or another seed."
    return Verdict(word, "training", f"{found} {cause} {advice}")


def naming_wrong_rows(table: TableFigures) -> str:
    """Return sentences, after a space, that name the wrong rows by their places in the file, if there are any."""
    if table.worst is None:
        return ""
    given, expected = (_values(side) for side in (table.worst.program, table.worst.expected))
    worst = f"{table.unit} {table.worst.place}, where it gives {given} instead of {expected}."
    if table.wrong == 1:
        return f" It is wrong in 1 of {table.scored:,} rows: {worst}"
    where = ", ".join(map(str, table.first_wrong))
    if table.wrong > len(table.first_wrong):
        where += f" and others, up to {table.last_wrong}"
    return f" It is wrong in {table.wrong:,} of {table.scored:,} rows: {table.unit}s {where}. The worst is {worst}"


def _values(values: Sequence[float | str | None], digits: int = 8) -> str:
    return ", ".join("nothing" if v is None else repr(v) if isinstance(v, str) else f"{v:.{digits}g}" for v in values)


def _example(figures: Figures) -> str:
    example = next((part.counterexample for part in figures.tests if part.counterexample), None)
    if example is None:
        return ""
    cut = "..., " if example.step >= SHOWN_STEPS else ""
    inputs = ", ".join(
        f"{name} = [{cut}{_values(column[-SHOWN_STEPS:], 6)}]"
        for name, column in zip(figures.inputs[:SHOWN_INPUTS], example.inputs, strict=False)
    )
    given, expected = _values(example.program), _values(example.expected)
    return f" For example, at step {example.step} of {inputs}, it gives {given} instead of {expected}."


def headline(figures: Figures) -> dict[str, Any]:
    """Return the few metrics that the terminal, the page and the tables show, by label."""
    shown: dict[str, Any] = {}
    for part, where in zip(figures.tests, ("", ", long"), strict=False):
        for against, score in (("task", part.task), ("network", part.network)):
            shown[f"agreement with the {against}{where}"] = score.agreement
            shown[f"error against the {against}{where}"] = score.error
        if not figures.generated:
            shown["error one step ahead"] = part.one_step_error
            shown["error of repeating the last output"] = part.repeat_last_error
    if figures.table:
        shown["wrong rows in the whole table"] = figures.table.wrong
    if figures.network.wiring:
        shown["wiring from"] = figures.network.wiring
    return shown | {
        "seeds": figures.seeds.total,
        "seeds that succeeded": figures.seeds.succeeded,
        "distinct programs": len(figures.seeds.programs),
        "lines": figures.program and figures.program.lines,
    }


def details(figures: Figures) -> list[str]:
    """Return lines for the terminal: the Pareto front if there is one, and else what the seeds found."""
    if len(figures.front) > 1:
        lines = [f"  {entry.file}, error {entry.test_error:.3g}: {entry.formula}" for entry in figures.front]
        return ["Programs by size and held-out error:", *lines]
    found = figures.seeds.programs
    lines = [f"  {entry.seeds} × {entry.formula}{'' if entry.exact else '  (not exact)'}" for entry in found]
    if len(lines) > SHOWN_PROGRAMS + 1:
        lines[SHOWN_PROGRAMS:] = [f"  and {len(lines) - SHOWN_PROGRAMS} more, which the page shows"]
    return ["What the seeds found:", *lines] if len(lines) > 1 else []
