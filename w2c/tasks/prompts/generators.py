"""The built-in behaviours. Each draws its prompts from several model-written templates."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, TypeVar

import numpy as np
from pydantic import Field

from w2c.runs.errors import UserError
from w2c.runs.seeds import stream
from w2c.runs.settings import settings
from w2c.tasks.prompts import words
from w2c.tasks.prompts.base import Prompt, PromptTask, Splitter
from w2c.tasks.prompts.rows import MAX_PROMPTS

T = TypeVar("T")

_FEWEST_WORDS = 16  # This is enough for the longest list that `induction` draws, and for a rival.


@settings
class Generator(PromptTask):
    """Draws `count` prompts from the words of `vocabulary` that the model reads as the behaviour needs."""

    count: Annotated[int, Field(ge=20, le=MAX_PROMPTS)] = 2400
    title: ClassVar[str]
    needs: ClassVar[str] = "words that are single tokens"

    @property
    def name(self) -> str:
        return self.title

    def read(self, seed: int, split: Splitter) -> list[Prompt]:
        usable = self.vocabulary(split)
        if len(usable) < _FEWEST_WORDS:
            raise UserError(
                f"task={self.title} needs {self.needs}, and this model's tokenizer has too few. "
                "Write prompts that suit it, and name them with task=prompts task.path=FILE."
            )
        random = stream(seed, f"{self.title} prompts")
        drawn = [self.draw(f"{self.title}, prompt {number + 1}", usable, random) for number in range(self.count)]
        return list({prompt.text: prompt for prompt in drawn}.values())

    def vocabulary(self, split: Splitter) -> list[str]:
        """Return the words that may fill the templates, given how the model splits a text into tokens."""
        raise NotImplementedError

    def draw(self, place: str, usable: Sequence[str], random: np.random.Generator) -> Prompt:
        """Draw one prompt and its counterfactual from the `usable` words."""
        raise NotImplementedError


@settings
class IndirectObject(Generator):
    """Two people are named, one of them again, and the answer is the other."""

    title = "ioi"
    templates: ClassVar = (
        "When {0} and {1} arrived at the {place}, {2} handed a {gift} to",
        "After {0} and {1} left the {place}, {2} gave a {gift} to",
        "Yesterday, {0} and {1} met at the {place}. {2} brought a {gift} for",
        "While {0} and {1} were waiting outside the {place}, {2} passed the {gift} to",
        "Later, {0} and {1} walked to the {place}, and {2} offered a {gift} to",
        "The day that {0} and {1} visited the {place}, {2} lent a {gift} to",
        "As {0} and {1} sat in the {place}, {2} showed a {gift} to",
    )

    def vocabulary(self, split: Splitter) -> list[str]:
        return _single_tokens(words.NAMES, split)

    def draw(self, place: str, usable: Sequence[str], random: np.random.Generator) -> Prompt:
        subject, other, third = _some(usable, 3, random)
        pair, template = _some([subject, other], 2, random), _one(self.templates, random)
        scene = {"place": _one(words.PLACES, random), "gift": _one(words.GIFTS, random)}
        texts = [template.format(*pair, again, **scene) for again in (subject, _one([other, third], random))]
        return Prompt(place, texts[0], (f" {other}",), (f" {subject}",), texts[1])


@settings
class GreaterThan(Generator):
    """A span of years starts in 17YY and ends in 17.., and the answers are the two-digit numbers above YY.

    The counterfactual starts in 1701, after which any end will do.
    """

    title = "greater_than"
    needs = "years that split into two tokens of two digits"
    templates: ClassVar = (
        "The {event} lasted from the year {start} to the year {century}",
        "The {event} began in the year {start} and ended in the year {century}",
        "Historians say that the {event} went on from {start} until {century}",
        "It was a long {event}, which ran from {start} to {century}",
        "The {event} started in {start} and was over by {century}",
    )

    def vocabulary(self, split: Splitter) -> list[str]:
        years = [f"{century}{year:02}" for century in range(11, 18) for year in range(1, 99)]
        halved = [year for year in years if split(f" {year}")[-2:] == [f" {year[:2]}", year[2:]]]
        return [year for year in halved if year[2:] != "01" and f"{year[:2]}01" in halved]

    def draw(self, place: str, usable: Sequence[str], random: np.random.Generator) -> Prompt:
        start = _one(usable, random)
        template, event = _one(self.templates, random), _one(words.EVENTS, random)
        texts = [template.format(event=event, start=year, century=start[:2]) for year in (start, f"{start[:2]}01")]
        ends, last_wrong = tuple(f"{year:02}" for year in range(100)), int(start[2:])
        return Prompt(place, texts[0], ends[last_wrong + 1 :], ends[: last_wrong + 1], texts[1])


@settings
class Induction(Generator):
    """A list of unrelated words starts to repeat, and the answer is the word that came next the first time."""

    title = "induction"
    templates: ClassVar = (
        "Words:{0}{1}",
        "The list:{0}. Again:{1}",
        "She read out{0}, and then{1}",
        "Notes\n{0}\n{1}",
        "Remember this:{0};{1}",
    )

    def vocabulary(self, split: Splitter) -> list[str]:
        return _single_tokens([*words.NOUNS, *words.NAMES], split)

    def draw(self, place: str, usable: Sequence[str], random: np.random.Generator) -> Prompt:
        repeated = int(random.integers(1, 3))  # How many words of the list have come again.
        listed = [f" {word}" for word in _some(usable, int(random.integers(8, 13)), random)]
        # Draw two stretches that do not overlap. Each holds the repeated words and the word after them.
        one = int(random.integers(len(listed) - 2 * repeated - 1))
        cue, decoy = _some([one, int(random.integers(one + repeated + 1, len(listed) - repeated))], 2, random)
        template = _one(self.templates, random)
        texts = [template.format("".join(listed), "".join(listed[at : at + repeated])) for at in (cue, decoy)]
        return Prompt(place, texts[0], (listed[cue + repeated],), (listed[decoy + repeated],), texts[1])


@settings
class Acronym(Generator):
    """Three capitalised words and the first two letters of their acronym. The answer is the third letter."""

    title = "acronym"
    templates: ClassVar = (
        "The {0} {1} {2} ({letters}",
        "She works for the {0} {1} {2} ({letters}",
        "A report by the {0} {1} {2} ({letters}",
        "Welcome to the {0} {1} {2} ({letters}",
    )

    def vocabulary(self, split: Splitter) -> list[str]:
        return _single_tokens([noun.capitalize() for noun in words.NOUNS], split)

    def draw(self, place: str, usable: Sequence[str], random: np.random.Generator) -> Prompt:
        first, second, third = _some(usable, 3, random)
        other = _one([word for word in usable if word[0] != third[0]] or usable, random)
        template = _one(self.templates, random)
        texts = [template.format(first, second, last, letters=first[0] + second[0]) for last in (third, other)]
        return Prompt(place, texts[0], (third[0],), (other[0],), texts[1])


def _single_tokens(candidates: Sequence[str], split: Splitter) -> list[str]:
    return [word for word in candidates if split(f"a {word}")[1:] == [f" {word}"]]


def _one(items: Sequence[T], random: np.random.Generator) -> T:
    return items[int(random.integers(len(items)))]


def _some(items: Sequence[T], count: int, random: np.random.Generator) -> list[T]:
    return [items[index] for index in random.choice(len(items), count, replace=False)]
