"""The finished file of a head: its code, under a docstring that says what it does and how well."""

import textwrap

from w2c.heads.record import HeadsRecord
from w2c.lm.names import Head
from w2c.runs.source import docstring_text, without_docstring


def with_docstring(code: str, head: Head, record: HeadsRecord) -> str:
    """A docstring that `code` has is replaced."""
    figures, model, corpus = record.heads[str(head)], record.model.name, record.text.name
    tested_on = "the rows that matter in held-out prompts" if record.weighted_rows else "held-out documents"
    details = (
        f"Head {head} of {docstring_text(model)}. Category: {figures.category}. "
        f"IoU {figures.iou:.2f} on {tested_on} of {docstring_text(corpus)}, "
        f"where the head's text-blind mean scores {figures.text_blind:.2f}."
    )
    details += " It ignores the tokens." * bool(figures.ignores_tokens)
    if record.backend.get("tuning", {}).get("kept"):
        details += (
            " Its weights were tuned on the model's predictions, together with those of the run's other programs."
        )
    wrapped = textwrap.fill(details, 88, break_long_words=False, break_on_hyphens=False)
    return f'"""{figures.summary}\n\n{wrapped}\n"""\n\n{without_docstring(code)}'
