"""Phrases that the verdicts of both head commands use."""

from collections.abc import Iterable

_SENTENCES_SHOWN = 3  # The verdict must fit one screen.


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, as in "1 head" and "14 heads"."""
    return f"{count} {noun}{'s' if count != 1 else ''}"


def ignoring_note(ignoring: int, programs: int) -> str:
    """Return a sentence on how many programs ignore their input, or nothing if none does."""
    if not ignoring:
        return ""
    if ignoring == programs:
        subject = "The program" if programs == 1 else f"Each of the {programs} programs"
        return f"{subject} ignores the tokens, and so is itself blind to the text."
    return f"{ignoring} of the {programs} programs {'ignores' if ignoring == 1 else 'ignore'} the tokens."


def explanation_and_details(sentences: Iterable[str]) -> tuple[str, list[str]]:
    """Return the first few sentences that are not empty as one text, and the others as a list."""
    said = list(filter(None, sentences))
    return " ".join(said[:_SENTENCES_SHOWN]), said[_SENTENCES_SHOWN:]
