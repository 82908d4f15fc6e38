"""Writes the files of a `synth-heads` run: the programs under docstrings, and what `verify` and the page read."""

import textwrap
from collections.abc import Sequence

import numpy as np

from w2c.heads.evidence import Evidence, Ids
from w2c.heads.programs import HeadPrograms
from w2c.heads.record import write_programs
from w2c.heads.synth.record import EXAMPLE, HeadsRecord
from w2c.models.sites import Head, parse_head
from w2c.runs.directory import RunDirectory
from w2c.runs.source import docstring_text, format_sources, without_docstring

_EXAMPLE_TOKENS = 32  # More would not be legible in the page's pictures.


def save_example(run: RunDirectory, programs: HeadPrograms[Head], evidence: Evidence, test: Sequence[Ids]) -> None:
    """Write real and predicted attention on the start of the longest test document, for the page's pictures."""
    whole, closing = max(test, key=len), evidence.model.tokenizer.closing
    ids = (*whole[: min(_EXAMPLE_TOKENS, len(whole)) - len(closing)], *closing)
    (actual,), tokens = evidence.attention([ids]), evidence.tokens(ids)
    matrices = programs.attend(tokens)
    predicted = np.array([matrices.get(head, np.zeros_like(actual[0])) for head in evidence.heads])
    sides = {"actual": actual.astype("f2"), "predicted": evidence.model.confine(predicted, evidence.heads).astype("f2")}
    run.write_arrays(EXAMPLE, {"heads": list(map(str, evidence.heads)), "tokens": tokens, **sides})


def save_programs(run: RunDirectory, programs: HeadPrograms[Head], record: HeadsRecord) -> None:
    """Write each working program under a docstring with its metrics. Formatting leaves the syntax tree as it is."""
    heads = list(map(parse_head, record.heads))
    files = format_sources([_with_docstring(programs.sources[head], head, record) for head in heads])
    write_programs(run, dict(zip(heads, files, strict=True)))


def _with_docstring(code: str, head: Head, record: HeadsRecord) -> str:
    """Return `code` under a docstring made from the head's metrics in `record`, in place of any that it had."""
    metrics, model, corpus = record.heads[str(head)], record.model.name, record.text.name
    tested_on = "the rows that matter in held-out prompts" if record.weighted_rows else "held-out documents"
    details = (
        f"Head {head} of {docstring_text(model)}. Category: {metrics.category}. "
        f"IoU {metrics.iou:.2f} on {tested_on} of {docstring_text(corpus)}, "
        f"where the head's text-blind mean scores {metrics.text_blind:.2f}."
    )
    details += " It ignores the tokens." if metrics.ignores_tokens else ""
    if record.backend.get("tuning", {}).get("kept"):
        details += (
            " Its weights were tuned on the model's predictions, together with those of the run's other programs."
        )
    wrapped = textwrap.fill(details, 88, break_long_words=False, break_on_hyphens=False)
    return f'"""{metrics.summary}\n\n{wrapped}\n"""\n\n{without_docstring(code)}'
