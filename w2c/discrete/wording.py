"""Puts the metrics of a `train-discrete` run into words: the explanation, cautions, details and headline."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from w2c.discrete.criteria import failed_stage, verdict, within_rounding
from w2c.discrete.metrics import DiscreteMetrics, OpenQuestion, TableMetrics

SENTENCES = 3  # The explanation has at most this many, and the rest become details.
SHOWN_STEPS, SHOWN_ITEMS = 8, 4  # A counterexample or a list is cut to these, to fit a line or two.
NOTABLE_NOISE = 3e-4  # A flow's noise of less than this share of its spread is only its samples' last digits.


def findings(metrics: DiscreteMetrics) -> tuple[str, list[str]]:
    """Return the explanation, which always counts the lines that were skipped, and the further details."""
    sentences, skipped = _outcome(metrics), []
    if count := metrics.reading.skipped:
        unit = metrics.table.unit if metrics.table else "row"
        counted = f"1 {unit} that is" if count == 1 else f"{count:,} {unit}s that are"
        skipped = [f"Reading skipped {counted} not data (titles, comments, totals or repeated headers)."]
    room = SENTENCES - len(skipped)
    return " ".join(sentences[:room] + skipped), [*sentences[room:], *_details(metrics)]


def _outcome(metrics: DiscreteMetrics) -> list[str]:
    """Return sentences on how good the program is and why it is no better, the most important first."""
    stage, table, error = failed_stage(metrics), metrics.table, metrics.test_error
    if stage is None:
        return list(_exact(metrics))
    if metrics.open_questions:
        return _left_open(metrics, metrics.open_questions)
    if not metrics.tests:
        return [f"Extraction fell short: {metrics.selection.problem}.", "Try another seed, or model=ladder."]
    if stage == "data" and table and not within_rounding(metrics):
        noise = f"The samples have noise or rounding of about {table.noise:.2g} of the spread"
        return [f"{noise}, so no program can be exact.", f"The error of {error:.2g} is about what that noise leaves."]
    causes = []
    if stage == "data":
        found = f"The error is {error:.2g} of the output's spread, about that of the table's rounding."
    elif stage == "generalisation":
        found = "The program is right at the training length, but not on longer sequences."
        causes = ["Train on longer ones."]
    elif metrics.held_out_exact:
        found = "The program matches the held-out rows, but not the whole table."
        causes = ["On the held-out rows it does no better than a baseline."] if verdict(metrics) == "failed" else []
    else:
        found, causes = _best_found(metrics), [_cause(metrics)]
    if table is None:
        return [found, *causes, *_example(metrics)]
    are_few = table.wrong == len(table.first_wrong)  # A few rows point to mistakes in the data, so they come first.
    return [found, *wrong_rows(table), *causes] if are_few else [found, *causes, *wrong_rows(table)]


def _exact(metrics: DiscreteMetrics) -> Iterator[str]:
    table, held_out = metrics.table, sum(part.task.steps for part in metrics.tests)
    right = "is right" if metrics.whole_numbers else "is right to a millionth of the spread"
    if metrics.is_flow:
        right = "follows the data, in short runs, to a thousandth of the spread"
    if table is None:
        yield f"The program {right} at all {held_out:,} held-out steps."
    else:
        yield f"The program {right} in all {table.scored:,} rows, of which {held_out:,} were held out."
        if not metrics.is_flow and (unscored := table.rows - table.scored):
            yield f"That leaves out {unscored:,} where its lags reach back to values that the table does not hold."
    yield from _visits(metrics)


def _visits(metrics: DiscreteMetrics) -> Iterator[str]:
    """Yield a sentence on how thinly a machine's states were visited."""
    if (machine := metrics.program and metrics.program.machine) and machine.fewest_visits is not None:
        yield (
            f"The least visited of its {machine.states} states has {_counted(machine.fewest_visits, 'visit')}, and the "
            f"rarest transition {_counted(machine.fewest_uses or 0, 'use')}, so a state that traces reach less often "
            "may be missing."
        )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' if count != 1 else ''}"


def _left_open(metrics: DiscreteMetrics, questions: Sequence[OpenQuestion]) -> list[str]:
    """Return what the data leaves open, and which new data would settle it. Further questions become details."""
    (opening, settle), *others = map(_question, questions[: 1 + SHOWN_ITEMS])
    count = f" ({_counted(len(questions), 'question')} in all)" if others else ""
    first = f"The program fits every row, but the data leaves open {opening}{count}."
    return [first, settle, *_visits(metrics), *(f"It also leaves open {what}. {how}" for what, how in others)]


def _question(question: OpenQuestion) -> tuple[str, str]:
    settle = f"New data would settle it: {question.settled_by}."
    if question.kind == "transition":
        return f"what the machine does from {question.subject}", settle
    if question.kind == "case":
        return f"the answer for {question.subject}, which its list of cases only guesses", settle
    if question.kind == "constant":
        return f"the constant {question.subject}, which no row tests: {question.rival} fits as well", settle
    return f"{question.subject}: {question.rival} fits as well, and differs just beyond the data", settle


def _best_found(metrics: DiscreteMetrics) -> str:
    if verdict(metrics) == "failed":
        return "No program was found that does clearly better than the baselines."
    if metrics.program and any(metrics.program.calling.words.outputs):
        right = percent(metrics.tests[0].task.agreement)
        return f"No exact program was found, and the best is right at {right} of the held-out steps."
    return f"No exact program was found, and the best has an error of {metrics.test_error:.2g} of the output's spread."


def _cause(metrics: DiscreteMetrics) -> str:
    """Return the likely reason why a program is not exact, with what to try."""
    if failed_stage(metrics) == "validation":
        return "It was exact on the validation split, which missed a case, so use more rows."
    if failed_stage(metrics) == "extraction":
        advice = "backend.max_terms=6, or backend=operon, with checkpoint= this run"
        return f"A network learnt the rule, but extraction found no formula for it: try {advice}."
    advice = "another seed, model.steps=1500, model.seeds=64 or a longer model.reach"
    if metrics.is_flow or (metrics.program and metrics.program.machine):
        advice = "more series, from other starts, or another seed"
    if metrics.tests[0].scatters:
        return f"The errors scatter like noise, since alike rows miss in unrelated ways; if they are not, try {advice}."
    if metrics.table and metrics.table.noise > NOTABLE_NOISE:
        return f"Noise or rounding in the samples explains only {metrics.table.noise:.2g} of it, so try {advice}."
    return f"No network learnt the rule, which may depend on something that the inputs do not show; try {advice}."


def wrong_rows(table: TableMetrics) -> Iterator[str]:
    """Yield a sentence that names the wrong rows by their places in the file, if there are any."""
    if table.worst is None:
        return
    where = f"{table.unit} {table.worst.place}, where it gives {_instead(table.worst.program, table.worst.expected)}"
    if table.wrong > 1:
        others = f" and others, up to {table.last_wrong}" if table.wrong > len(table.first_wrong) else ""
        where = f"{table.unit}s {', '.join(map(str, table.first_wrong))}{others}; the worst is {where}"
    yield f"It is wrong in {table.wrong:,} of {table.scored:,} rows: {where}."


def _example(metrics: DiscreteMetrics) -> Iterator[str]:
    if example := next((part.counterexample for part in metrics.tests if part.counterexample), None):
        cut = "..., " if example.step >= SHOWN_STEPS else ""
        inputs = ", ".join(
            f"{name} = [{cut}{_values(column[-SHOWN_STEPS:], 3)}]"
            for name, column in zip(metrics.inputs[:SHOWN_ITEMS], example.inputs, strict=False)
        )
        given = _instead(example.program, example.expected)
        yield f"For example, at step {example.step} of {inputs}, it gives {given}."


def _instead(given: Sequence[float | str], expected: Sequence[float | str | None]) -> str:
    """Return both sides of a miss to three digits, or to as many as it takes to show that they differ."""
    digits = next((n for n in range(3, 17) if _values(given, n) != _values(expected, n)), 17)
    return f"{_values(given, digits)} instead of {_values(expected, digits)}"


def _values(values: Sequence[float | str | None], digits: int) -> str:
    def shown(value: float | str | None) -> str:
        if value is None or isinstance(value, str):
            return "nothing" if value is None else repr(value)
        return f"{value:.{digits if value % 1 else 17}g}"  # A whole number keeps all its digits.

    return ", ".join(map(shown, values))


def percent(share: float) -> str:
    """Format a share as a percentage, rounding down so that only a perfect score shows as 100%."""
    return f"{math.floor(share * 1000) / 10:g}%"


def cautions(metrics: DiscreteMetrics) -> Iterator[str]:
    """Yield what was assumed about the user's data, and what the data leaves open."""
    yield from metrics.reading.remarks
    if verdict(metrics) != "exact" and not metrics.open_questions:
        yield from metrics.reading.doubts
    elif not metrics.tests[0].target_varies:
        yield "The target never changes in the held-out rows."
    if (program := metrics.program) is None:
        return
    if metrics.proof:
        yield f"Proof: {metrics.proof.status}. {metrics.proof.covers}"
    if metrics.table and metrics.table.at_rest and not metrics.fits_every_row:
        yield "The held-out rows lie at rest, so the baselines are compared on the whole table, training rows included."
    if program.calling.chaotic:
        yield "The rule is chaotic, so it is judged one step ahead."
    if held := ", ".join(name for place, name in enumerate(metrics.inputs) if place in program.calling.held):
        yield f"The program holds {held} constant from each row until the next."
    if metrics.is_flow and metrics.table and not metrics.table.wrong:
        own = sum(found.seeds for found in metrics.seeds.programs if found.formula == program.formula)
        yield f"A fit does not prove its terms: {own} of {metrics.seeds.total} seeds found these equations."
    if program.machine and (untaken := program.machine.untaken):
        named = "; ".join(untaken[:SHOWN_ITEMS]) + ("; …" if len(untaken) > SHOWN_ITEMS else "")
        yield f"Training never took {len(untaken):,} of the machine's transitions, which are guesses: {named}."
    if program.reads_input is False and len(metrics.inputs) > metrics.is_flow:
        yield "The program ignores its input."


def _details(metrics: DiscreteMetrics) -> Iterator[str]:
    """Yield the findings that the page's tables do not show."""
    if (table := metrics.table) and table.free_steps is not None and table.steps_run_free:
        yield f"Running free, it stays with the data for {table.free_steps:,} of {table.steps_run_free:,} steps."
    yield from (part.failure for part in metrics.tests if part.failure)


def headline(metrics: DiscreteMetrics) -> dict[str, Any]:
    """Return the few metrics that the page and the tables show, by label."""
    shown: dict[str, Any] = {}
    for part, where in zip(metrics.tests, ("", ", long"), strict=False):
        for against, score in (("task", part.task), ("network", part.network)):
            shown[f"agreement with the {against}{where}"] = score.agreement
            shown[f"error against the {against}{where}"] = score.error
        if not metrics.generated:
            shown["error one step ahead"] = part.one_step_error
            shown["error of repeating the last output"] = part.repeat_last_error
    if metrics.table:
        shown["wrong rows in the whole table"] = metrics.table.wrong
    if metrics.proof:
        shown["proof"] = metrics.proof.status
    if metrics.network.wiring:
        shown["wiring from"] = metrics.network.wiring
    return shown | {
        "seeds": metrics.seeds.total,
        "seeds that succeeded": metrics.seeds.succeeded,
        "distinct programs": len(metrics.seeds.programs),
        "lines": metrics.program and metrics.program.lines,
    }
