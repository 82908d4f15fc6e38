"""Relations: the attention conditions by which one head group reads what an earlier one wrote.

This file is the only place that defines them. Emitted programs evaluate them on numpy arrays, and the search on
batches of torch tensors. To add one, write a function under `@relation`: it is then exported by `w2c.circuitlib`,
offered to the search, and put into words in a program's comments.

A relation returns an array that broadcasts to (..., queries, keys), and must not depend on tokens after the query.
If it is the same for every key, its name must start with `query_`, so that the search uses it only as a second factor.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple, Protocol

Array = Any  # A numpy array or a torch tensor.


class GroupOutput(Protocol):
    """What a head group wrote, as arrays that may have leading batch axes. There are n tokens, m of them distinct.

    The search often wants only the last query. For a relation that reads the group at the query, `rows` is then 1.
    Otherwise it is n.
    """

    @property
    def xp(self) -> ModuleType:
        """The library of the arrays: numpy or torch."""

    @property
    def where(self) -> Array:
        """The group's attention (..., rows, n), with 0 on the first-token attention sink."""

    @property
    def fetched(self) -> Array:
        """How much of each token the group fetched (..., rows, m)."""

    @property
    def key_words(self) -> Array:
        """1 for the tokens that are the same word as each key (..., n, m)."""

    @property
    def query_words(self) -> Array:
        """1 for the tokens that are the same word as each query (..., queries, m)."""

    @property
    def ordinary(self) -> Array:
        """1 for each key that is neither the first token nor padding (..., 1, n)."""


class Relation(NamedTuple):
    """A relation's function and wording. In the phrases, {} stands for the variable that is read."""

    evaluate: Callable[[GroupOutput], Array]
    place: str  # Completes "these heads look ..." when the relation is the first factor of a rule.
    narrowing: str  # The phrase for a second factor. Without one, the search never uses the relation as such.
    reads_at_key: bool  # Whether it reads what was written at the key. Otherwise it reads at the query.
    group_name: str  # The variable name for a head group that attends mainly by this relation, if any.


RELATIONS: dict[str, Relation] = {}  # The search offers them in this order, which breaks its ties.


def relation(place: str = "", narrowing: str = "", reads_at_key: bool = False, group_name: str = "") -> Callable:
    """Return a decorator that registers a function in `RELATIONS`. `Relation` describes the arguments."""

    def register(function: Callable[[GroupOutput], Array]) -> Callable[[GroupOutput], Array]:
        RELATIONS[function.__name__] = Relation(function, place, narrowing, reads_at_key, group_name)
        return function

    return register


@relation("where {} looked")
def looked_at(variable: GroupOutput) -> Array:
    """The key is where `variable` looked from the query."""
    return variable.where


@relation("just before where {} looked")
def just_before(variable: GroupOutput) -> Array:
    """The key is just before where `variable` looked from the query."""
    where, xp = variable.where, variable.xp
    return xp.concatenate([where[..., 1:], xp.zeros_like(where[..., :1])], axis=-1) * variable.ordinary


@relation("just after where {} looked")
def just_after(variable: GroupOutput) -> Array:
    """The key is just after where `variable` looked from the query."""
    where, xp = variable.where, variable.xp
    return xp.concatenate([xp.zeros_like(where[..., :1]), where[..., :-1]], axis=-1)


@relation("at the word that {} fetched")
def key_equals(variable: GroupOutput) -> Array:
    """The key is the word that `variable` fetched at the query."""
    return variable.fetched @ variable.key_words.mT


@relation(narrowing="when {} has found something")
def query_has(variable: GroupOutput) -> Array:
    """At the query, `variable` found something other than the first token."""
    return variable.where.sum(-1)[..., None]


@relation("where {} found something", narrowing="if {} found something there", reads_at_key=True)
def key_has(variable: GroupOutput) -> Array:
    """At the key, `variable` found something other than the first token."""
    return variable.where.sum(-1)[..., None, :]


@relation("where {} fetched this word", reads_at_key=True, group_name="induction")
def fetched_query(variable: GroupOutput) -> Array:
    """At the key, `variable` fetched the query's word."""
    return variable.query_words @ variable.fetched.mT
