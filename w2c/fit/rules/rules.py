"""The syntax tree of an attention program: a sum of rules, each a weight times a product of `headlib` conditions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from w2c.headlib import Text
from w2c.headlib.tagging import TAGS
from w2c.headlib.text import TRAITS


class Condition(NamedTuple):
    """An attribute of `headlib.Text`, or a call of one of its methods."""

    name: str
    arguments: tuple[str | int, ...] = ()

    @property
    def side(self) -> str:
        """What the condition reads: the "query" alone, the "key" alone, or the "pair"."""
        return next((side for side in ("query", "key") if self.name.startswith(f"{side}_")), "pair")

    @property
    def is_word_list(self) -> bool:
        return self.name.endswith("_in")

    def evaluate(self, text: Text) -> np.ndarray:
        """Return the condition's values on `text`, in a shape that broadcasts to (queries, keys)."""
        found = getattr(text, self.name)
        return np.asarray(found(*self.arguments) if self.arguments else found)


Term = tuple[Condition, ...]


class Rule(NamedTuple):
    """A weight that is added to the attention score wherever the conditions of `term` hold."""

    weight: float
    term: Term


def attention_of(rules: Sequence[Rule], text: Text, causal: bool) -> np.ndarray:
    """Return the attention (queries, keys) that the program with these rules gives on the rows of `text`."""
    scores = sum(math.prod((part.evaluate(text) for part in term), start=weight) for weight, term in rules)
    return text.softmax(scores, causal=causal)


FIRST_TOKEN = Condition("first_token")
LOG_DISTANCE = Condition("log_distance")
QUERY_POSITION = Condition("query_position")

# These terms overlap too much with others for screening to judge them, so every round fits them.
ALWAYS_TRIED: tuple[Term, ...] = (
    (FIRST_TOKEN,),
    (LOG_DISTANCE,),
    (Condition("distance"),),
    (Condition("key_position"),),
    (Condition("itself"),),
    (FIRST_TOKEN, QUERY_POSITION),
)


def main_relations(causal: bool) -> list[Condition]:
    """Return the relations that may be narrowed by any condition on the key or the query, including word lists."""
    names = ["first_token", "itself", "previous_token", "log_distance", "same_sentence", "same_clause"]
    names += ["duplicate", "same_word", "induction"] + ([] if causal else ["last_token", "next_token", "later"])
    return [*map(Condition, names), Condition("within", (4,))]


def other_relations(causal: bool) -> list[Condition]:
    """Return the relations that may stand alone, or be narrowed by the query's kind."""
    return [
        *map(Condition, ("same_context", "same_tag", "tag_induction", "long_induction", "previous_sentence")),
        *map(Condition, ("closeness", "content_distance", "far", "occurs_once")),
        *(Condition("back", (steps,)) for steps in ((2, 3) if causal else (2, 3, -2, -3))),
        *(Condition("within", (steps,)) for steps in (2, 8)),
        *(Condition("latest", (kind,)) for kind in (*TAGS, "content", "punctuation", "sentence_start", "clause_start")),
    ]


def key_kinds() -> list[Condition]:
    """Return a condition on the key for each part of speech, and for the commonest traits."""
    return [Condition("key_is", (kind,)) for kind in (*TAGS, "content", "punctuation", "sentence_start")]


def token_conditions(side: str) -> list[Condition]:
    """Return the conditions on one side, "query" or "key", other than lists of tags or words."""
    return [
        *(Condition(f"{side}_is", (trait,)) for trait in TRAITS),
        *(Condition(f"{side}_follows", (kind,)) for kind in (*TAGS, "content", "punctuation", "repeated")),
        Condition(f"{side}_position"),
        Condition(f"{side}_depth"),
        *([Condition("key_length")] if side == "key" else []),
    ]


def condition_names() -> set[str]:
    """Return the name of every condition that the search can put in a rule."""
    conditions = [*main_relations(False), *other_relations(False), *token_conditions("key"), *token_conditions("query")]
    conditions += [condition for term in ALWAYS_TRIED for condition in term]
    return {condition.name for condition in conditions} | {"key_in", "query_in"}
