"""The finished file of a head: its code, under a docstring that says what it does and how well."""

import ast
import textwrap
from collections.abc import Mapping
from typing import Any

from w2c.lm.names import Head
from w2c.runs.source import docstring_text, format_source


def with_docstring(code: str, head: Head, figures: Mapping[str, Any], model: str, corpus: str) -> str:
    """`code` must have no docstring of its own. Formatting leaves its syntax tree, and so its figures, as they are."""
    details = (
        f"Head {head} of {docstring_text(model)}. Category: {figures['category']}. "
        f"IoU {figures['iou']:.2f} on held-out documents of {docstring_text(corpus)}, "
        f"where the head's text-blind mean scores {figures['text_blind']:.2f}."
    )
    wrapped = textwrap.fill(details, 88, break_long_words=False, break_on_hyphens=False)
    return format_source(f'"""{figures["summary"]}\n\n{wrapped}\n"""\n\n{code}')


def count_rules(code: str) -> int | None:
    """The length of the list `rules`, for a program that has the form that the search writes."""
    for node in ast.walk(ast.parse(code)):
        match node:
            case ast.Assign(targets=[ast.Name(id="rules")], value=ast.List(elts=rules)):
                return len(rules)
    return None
