"""The settings of a search."""

from dataclasses import dataclass

USUAL_MATCH = 0.9  # The first attempts aim at this match, whatever `min_match` is.


@dataclass(frozen=True)
class SearchOptions:
    """The arguments of `decompile_model` that steer the search."""

    min_match: float
    min_swap_agreement: float | None
    finetune_steps: int
    max_minutes: float
    seed: int
