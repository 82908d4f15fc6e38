"""What `metrics.json` says about a decompilation."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from w2c.decompile.output.drafts import MAX_LINES, ProgramDraft
from w2c.decompile.output.measurement import Outcome, first_difference, shares
from w2c.decompile.output.verdict import front
from w2c.decompile.prune.staged import TRANSLATION
from w2c.decompile.prune.state import SearchPoint, SearchState
from w2c.tasks.tokens.base import Alphabet, Decision, length_bands

SHOWN_DIFFERENCES = 5
NO_PROGRAM = 2.0  # The objective's worst value.


def program_figures(draft: ProgramDraft | None) -> dict[str, Any] | None:
    if draft is None:
        return None
    return {
        "lines": draft.lines,
        "opaque_parameters": draft.opaque_parameters,
        "position_free": draft.exported.program.position_free,
        "validation_match": draft.match,
        "heads": draft.exported.heads,
    }


def outcome_figures(outcomes: Sequence[Outcome], rule: Decision, alphabet: Alphabet, longest: int) -> dict[str, Any]:
    bands = {
        f"{low}-{high}": shares(band, rule)
        for low, high in length_bands(longest)
        if (band := [outcome for outcome in outcomes if low <= outcome.example.length <= high])
    }
    differing = [outcome for outcome in outcomes if outcome.program is not None and not outcome.matches]
    differences = [first_difference(outcome, alphabet.tokens) for outcome in differing[:SHOWN_DIFFERENCES]]
    return {**shares(outcomes, rule), "bands": bands, "differences": differences}


def search_figures(state: SearchState, history: Sequence[SearchPoint]) -> dict[str, Any]:
    return {
        "linearity": {
            "norm_variation": state.norm_variation,
            "match": {point.stage: point.match for point in history if point.stage in TRANSLATION},
            "finetune_steps": state.finetune_steps,
        },
        "front": [asdict(point) for point in front(history)],
        "history": [asdict(point) for point in history],
    }


def headline(figures: Mapping[str, Any]) -> dict[str, Any]:
    program = figures["program"] or {}
    shown = {name: program.get(name) for name in ("lines", "opaque_parameters")}
    shown |= {name: figures[name] for name in ("match", "program_accuracy", "model_accuracy")}
    for name in ("match", "model_accuracy"):
        if figures[name] is not None:
            shown |= {f"{name}, lengths {band}": found[name] for band, found in figures["bands"].items()}
    return {name.replace("_", " "): value for name, value in shown.items()}


def objective(figures: Mapping[str, Any]) -> float:
    """For sweepers to minimise: the mismatch, plus the lines as a share of the most allowed."""
    program = figures["program"]
    return NO_PROGRAM if program is None else float(1 - figures["match"] + program["lines"] / MAX_LINES)
