"""Choosing the program to emit from the Pareto front of drafts."""

from collections.abc import Sequence

from w2c.decompile.criteria import MAX_LINES
from w2c.decompile.metrics import GOOD_SWAP_AGREEMENT
from w2c.decompile.options import SearchOptions
from w2c.decompile.output.drafts import ProgramDraft
from w2c.decompile.prune.subject import MAX_MARGIN

SWAP_MARGIN = 0.02  # With this much to spare, a swap agreement that holds on validation also holds on the test.
# By default, a program that keeps the mechanism may have this many times the lines, or this many more.
LINES_FACTOR, EXTRA_LINES = 2, 4


def keeps_mechanism(draft: ProgramDraft, wanted: float | None) -> bool:
    """Return whether the draft has the wanted swap agreement, or by default a good one and the heads' attention.

    An undefined swap agreement passes.
    """
    if wanted is None and not draft.attends_alike:
        return False
    least = min(1.0, (GOOD_SWAP_AGREEMENT if wanted is None else wanted) + SWAP_MARGIN)
    return wanted == 0 or draft.swap_agreement is None or draft.swap_agreement >= least


def choose(drafts: Sequence[ProgramDraft], floor: float, options: SearchOptions) -> ProgramDraft | None:
    """Return the most readable draft whose match clears `floor` and that keeps the mechanism, or else the closest."""
    short, wanted = [draft for draft in drafts if draft.lines <= MAX_LINES], options.min_swap_agreement
    good = [draft for draft in short if draft.match >= floor]
    faithful = [draft for draft in good if keeps_mechanism(draft, wanted)]
    near = [draft for draft in short if draft.match >= options.min_match]
    if wanted and near and not faithful:
        return max(near, key=lambda draft: 1.0 if draft.swap_agreement is None else draft.swap_agreement)
    if not good:
        return max(short, key=lambda draft: (draft.symbolic and draft in near, draft.match), default=None)
    best = min(good, key=_difficulty)
    if wanted is None:
        most = max(LINES_FACTOR * best.lines, best.lines + EXTRA_LINES)
        faithful = [draft for draft in faithful if draft.lines <= most and draft.symbolic >= best.symbolic]
    return min(faithful, key=_difficulty, default=best)


def _difficulty(draft: ProgramDraft) -> tuple[bool, int, int]:
    return not draft.symbolic, draft.lines, draft.opaque_parameters


def follow_front(
    chosen: ProgramDraft | None, drafts: Sequence[ProgramDraft], start: float, end: float, options: SearchOptions
) -> ProgramDraft | None:
    """Return the choice once the floor has moved from `start`, where it was `chosen`, to `end`.

    It is made again at each match on the way: going down among the drafts that are no longer, and going up among those
    that are no shorter. So a lower floor gives no longer program, unless a higher one could be met no other way.
    """
    down = end < start
    passed = {draft.match for draft in drafts if min(start, end) < draft.match < max(start, end)}
    for floor in [*sorted(passed, reverse=down), end]:
        free = choose(drafts, floor, options)
        if chosen is None or free is None or (down and chosen.match < floor - MAX_MARGIN):
            chosen = free
            continue
        allowed = [draft for draft in drafts if (draft.lines <= chosen.lines if down else draft.lines >= chosen.lines)]
        bound = choose(allowed, floor, options) or free
        chosen = bound if down or (bound.match >= min(floor, free.match) and bound.symbolic >= free.symbolic) else free
    return chosen
