"""Finishes a head program's file, with a docstring that says what the head does and how well the program matches it."""

import textwrap

from w2c.heads.synth.record import HeadsRecord
from w2c.models.sites import Head
from w2c.runs.source import docstring_text, without_docstring


def with_docstring(code: str, head: Head, record: HeadsRecord) -> str:
    """Return `code` under a docstring made from the head's metrics in `record`, in place of any that it had."""
    metrics, model, corpus = record.heads[str(head)], record.model.name, record.text.name
    tested_on = "the rows that matter in held-out prompts" if record.weighted_rows else "held-out documents"
    details = (
        f"Head {head} of {docstring_text(model)}. Category: {metrics.category}. "
        f"IoU {metrics.iou:.2f} on {tested_on} of {docstring_text(corpus)}, "
        f"where the head's text-blind mean scores {metrics.text_blind:.2f}."
    )
    details += " It ignores the tokens." * bool(metrics.ignores_tokens)
    if record.backend.get("tuning", {}).get("kept"):
        details += (
            " Its weights were tuned on the model's predictions, together with those of the run's other programs."
        )
    wrapped = textwrap.fill(details, 88, break_long_words=False, break_on_hyphens=False)
    return f'"""{metrics.summary}\n\n{wrapped}\n"""\n\n{without_docstring(code)}'
