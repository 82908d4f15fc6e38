"""`FileReading`, a task's account of how it read the user's file, which the run stores."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FileReading:
    """What the verdict tells of how the user's file was read. It quotes nothing from rows that were skipped."""

    skipped: int = 0  # How many titles, comments, totals and repeated headers the file has.
    remarks: tuple[str, ...] = ()  # Sentences for every verdict, such as the encoding that was taken.
    doubts: tuple[str, ...] = ()  # Sentences that may explain a miss, such as words that are spelt almost alike.
