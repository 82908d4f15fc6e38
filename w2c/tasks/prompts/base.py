"""The interface of a source of prompts, and the prompt as text."""

from collections.abc import Callable
from dataclasses import dataclass

from w2c.runs.settings import settings

Answer = str | int  # An answer is a token's text or its id.
Splitter = Callable[[str], list[str]]  # It splits a text into the model's tokens.


@dataclass(frozen=True)
class Prompt:
    """A text up to a prediction, the right next tokens, and their rivals.

    `counterfactual` is a text of as many tokens on which the answer differs. `place` names the prompt in messages.
    `group` is the user's name for the kind of prompt. A row with a blank cell has an empty `text` or no `answers`.
    """

    place: str
    text: str
    answers: tuple[Answer, ...]
    rivals: tuple[Answer, ...] = ()
    counterfactual: str | None = None
    group: str | None = None


@settings
class PromptTask:
    """A source of prompts. A subclass supplies `name` and `read`."""

    @property
    def name(self) -> str:
        raise NotImplementedError

    def read(self, seed: int, split: Splitter) -> list[Prompt]:
        """Return the prompts. A generator draws them with `seed`, and asks `split` which words are single tokens."""
        raise NotImplementedError
