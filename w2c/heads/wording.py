"""Phrases that the verdicts of both head commands use."""

from collections.abc import Mapping

_REASONS_SHOWN = 3


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, as in "1 head" and "14 heads"."""
    return f"{count} {noun}{'s' * (count != 1)}"


def first_reasons(rejected: Mapping[str, str]) -> str:
    """Return a few sentences on why programs were rejected, or nothing if none was."""
    named = [f"{key} {reason.rstrip('. ')}." for key, reason in list(rejected.items())[:_REASONS_SHOWN]]
    more = [f"metrics.json has all {len(rejected)} reasons."] * (len(rejected) > _REASONS_SHOWN)
    return " ".join(["Rejected:", *named, *more]) if rejected else ""


def ignoring_note(ignoring: int, programs: int) -> str:
    """Return a sentence, with a leading space, on how many programs ignore their input, or nothing if none does."""
    if not ignoring:
        return ""
    if ignoring == programs:
        subject = "The program" if programs == 1 else f"Each of the {programs} programs"
        return f" {subject} ignores the tokens, and so is itself blind to the text."
    return f" {ignoring} of the {programs} programs {'ignores' if ignoring == 1 else 'ignore'} the tokens."
