"""The page of a `replace-eval` run: the replacement curve with its baselines, and damage head by head."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure

from w2c.heads.replace.metrics import CurvePoint, LossMetrics, QuestionScores
from w2c.heads.replace.record import ReplaceRecord
from w2c.heads.replace.verdict import answers_of
from w2c.report.html import render_template
from w2c.report.plots import inline, plotting
from w2c.report.table import Cell, Table
from w2c.runs.store import Run

_LABELS = {"text_blind": "text-blind", "first_token": "first token", "removed": "head removed"}


def render(run: Run) -> Markup:
    """Return the part of the page that is particular to this command."""
    record = ReplaceRecord.of(run)
    return render_template(
        "heads/replace/page.html",
        record=record,
        curve_plot=inline(curve_figure(run), "What is lost against the share of heads replaced"),
        damage_plot=inline(_damage_figure(record), "Each head's KL against its IoU") if record.heads else None,
        curve=curve_table(run),
        questions=question_table(run) if record.questions else None,
        heads=_head_table(record),
    )


def percent(point: LossMetrics, *, error: bool = True) -> str:
    """Return a point's added perplexity as text."""
    added, spread = point.added_perplexity, point.added_perplexity_stderr
    if math.isinf(added):
        return "overflow"
    digits = 1 if added < 1 else 0
    return f"{added:+,.{digits}%}" + (f" ± {100 * spread:,.{digits}f}" if error and spread is not None else "")


def curve_figure(run: Run) -> Figure:
    """Plot added perplexity, or the logit difference kept, against the share of heads replaced."""
    record = ReplaceRecord.of(run)
    curve, documents = record.curve, record.documents
    first = f", first {documents.baselines}" if documents.baselines < documents.test else ""
    with plotting(7.4, 3.8) as figure:
        axes = figure.subplots()

        def draw(label: str, points: Sequence[LossMetrics], **style: Any) -> None:
            shares = [point.added_perplexity if point.answers is None else point.answers.kept for point in points]
            axes.plot([100 * at.fraction for at in curve], 100 * np.array(shares), "o", ms=4, label=label, **style)

        draw(f"programs, {documents.test} documents", curve, color="C0", linestyle="-", linewidth=2.5)
        for index, name in enumerate(curve[0].baselines):
            label, style = _LABELS.get(name, name), {"color": f"C{index}", "linewidth": 1.2}
            if name != "programs" or first:
                draw(label + first, [point.baselines[name] for point in curve], linestyle=":", **style)
            if name != "programs" and name in record.baseline_orders:
                draw(f"{label}, own order{first}", [point.own_order[name] for point in curve], linestyle="--", **style)
        if curve[0].answers is None:
            axes.set_yscale("symlog", linthresh=10, linscale=1)
        measure = "added perplexity" if curve[0].answers is None else "logit difference kept"
        axes.set(xlabel="heads replaced (%)", ylabel=f"{measure} (%)")
        axes.grid(axis="y", alpha=0.3)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def curve_table(run: Run) -> Table:
    """Return a row for each point of the curve, with a column for each baseline."""
    record = ReplaceRecord.of(run)
    (original, *points), model, documents = record.curve, record.model, record.documents

    def compared(point: CurvePoint) -> dict[str, LossMetrics]:
        """Return the baselines by label, and the programs too if the baselines have fewer documents."""
        same_heads = point.baselines if documents.baselines < documents.test else point.compared
        own_heads = {f"{_LABELS.get(name, name)}, own order": result for name, result in point.own_order.items()}
        return {**{_LABELS.get(name, name): result for name, result in same_heads.items()}, **own_heads}

    if original.answers is None:
        columns, brief = ["added perplexity", "KL"], " They give the added perplexity, and in brackets the KL."
        note = (
            f"The {'' if model.causal else 'masked-token '}perplexity of {model.name} is {original.perplexity:.2f} on "
            f"{documents.test} documents of {record.text.name}, read to {record.text.max_tokens} tokens."
        )
    else:
        columns = ["logit difference", "kept", "accuracy"]
        brief = " They give the share kept, and in brackets the accuracy."
        note = (
            f"{model.name} has a logit difference of {original.answers.logit_difference:.2f} and an accuracy of "
            f"{original.answers.accuracy:.0%} on {documents.test} prompts of {record.text.name}."
        )
    note += " ± is one standard error."
    if original.compared:
        where = f"the first {documents.baselines}" if documents.baselines < documents.test else "all"
        note += f" The last {len(compared(original))} columns are on {where} of those.{brief}"
    rows = [[f"{point.fraction:.0%}", point.heads, *_cells(point, list(compared(point).values()))] for point in points]
    columns = ["replaced", "heads", *columns, *compared(original)]
    return Table(f"Heads replaced in {record.ordered_by} order", columns, rows, [note])


def _cells(point: CurvePoint, others: Sequence[LossMetrics]) -> list[Cell]:
    """Return the cells of the programs at `point`, and then one for each of the `others`."""
    if (own := point.answers) is None:
        return [percent(point), round(point.kl, 3), *(f"{percent(one, error=False)} ({one.kl:.3f})" for one in others)]
    kept = f"{own.kept:.0%}" + ("" if own.kept_stderr is None else f" ± {100 * own.kept_stderr:.0f}")
    briefs = (f"{other.kept:.0%} ({other.accuracy:.0%})" for other in map(answers_of, others))
    return [round(own.logit_difference, 2), kept, f"{own.accuracy:.0%}", *briefs]


def question_table(run: Run) -> Table:
    """Return a row for each question set, with its scores at each share of heads replaced."""
    sets = ReplaceRecord.of(run).questions

    def score(point: QuestionScores, name: str) -> str:
        error = getattr(point, f"{name}_stderr")
        return f"{100 * getattr(point, name):.1f}" + ("" if error is None else f" ± {100 * error:.1f}")

    measures = ("acc", "acc_norm")
    rows: list[list[Cell]] = [
        [name, points[0].n, *(score(point, measure) for measure in measures for point in points)]
        for name, points in sets.items()
    ]
    columns = [f"{measure}, {point.fraction:.0%}" for measure in measures for point in next(iter(sets.values()))]
    note = "Per cent right, with one standard error, at each share of heads replaced."
    return Table("Question sets", ["set", "questions", *columns], rows, [note])


def _damage_figure(record: ReplaceRecord) -> Figure:
    heads = record.heads.values()
    with plotting(5.2, 3.8) as figure:
        axes = figure.subplots()
        axes.scatter([head.iou for head in heads], [max(head.kl, 1e-7) for head in heads], s=14, alpha=0.7)
        axes.set(xlabel="IoU", ylabel="KL with this head alone replaced", yscale="log")
    return figure


def _head_table(record: ReplaceRecord) -> Table:
    heads = record.heads
    rows: list[list[Cell]] = [
        [rank, name, heads[name].iou, heads[name].kl, heads[name].added_loss, heads[name].ignores_tokens]
        for rank, name in enumerate(record.order, 1)
    ]
    return Table("The order", ["rank", "head", "IoU", "KL alone", "added loss alone", "ignores the tokens"], rows)
