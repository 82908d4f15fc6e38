"""Defines the `model` config group: the Discrete Transformer architectures to try, and how they are trained."""

from dataclasses import replace
from typing import Annotated, Literal, get_args

from pydantic import Field

from w2c.runs.errors import UserError
from w2c.runs.settings import settings

Kind = Literal[
    "input", "feedback", "step", "offset", "content", "sum", "count", "register", "smooth", "state", "mlp", "output"
]
# The stage that made a network's discrete choices. "polishing" is the stored word for the local search.
Wiring = Literal["annealing", "polishing", "chance", "none"]
Few = Annotated[int, Field(ge=0, le=32)]


@settings
class Size:
    """One architecture. Heads and sub-MLPs are counted for each layer, and sub-MLPs also for each output."""

    layers: Annotated[int, Field(ge=1, le=4)] = 1
    offset_heads: Few = 0
    content_heads: Few = 0
    sum_heads: Few = 0  # Summing heads, counting heads and registers are in the first layer only.
    count_heads: Few = 0
    registers: Few = 0
    sub_mlps: Few = 0
    arity: Annotated[int, Field(ge=1, le=8)] = 2  # How many columns a sub-MLP picks: k in arXiv 2601.05770.
    hidden: Annotated[int, Field(ge=1, le=128)] = 8
    feedback: bool = False  # The previous outputs are columns.
    position: bool = False  # The step's number is a column.
    queries: bool = False  # Content heads pick a query column, besides the key and the value.
    deep_heads: bool = False  # Later layers have heads too, which can route what sub-MLPs computed.
    warm_up: bool = False  # Leave out the first steps of each series, for tables whose series do not start from zeros.
    smooth_units: Few = 0  # Counted for each output. They combine only with feedback and offset heads.
    # The most states that a state head may have. It combines with no other module.
    states: Annotated[int, Field(ge=0, le=256)] = 0
    floor: bool = False  # The registers are counters that never fall below 0, and have no weights to solve.

    def __post_init__(self) -> None:
        others = self.content_heads + self.sum_heads + self.count_heads + self.registers + self.sub_mlps + self.position
        if (self.smooth_units and others) or (self.states and others + self.smooth_units + self.offset_heads):
            raise UserError(
                "Smooth units go only with offset heads and feedback, and a state head with nothing else. "
                "Set the other counts to 0, as in model.sub_mlps=0."
            )

    @property
    def heads(self) -> dict[Kind, int]:
        """The number of heads of each kind."""
        return {
            "offset": self.offset_heads,
            "content": self.content_heads,
            "sum": self.sum_heads,
            "count": self.count_heads,
            "register": self.registers,
            "smooth": self.smooth_units,
        }

    def __str__(self) -> str:
        if self.states:
            return f"a state head of up to {self.states} states"
        names = {"register": "counter" if self.floor else "register", "smooth": "smooth unit"}
        counts = {names.get(kind, f"{kind} head"): count for kind, count in self.heads.items()}
        counts["sub-MLP"] = self.sub_mlps
        parts = [f"{count} {name}{'s' if count > 1 else ''}" for name, count in counts.items() if count]
        options = {
            f"k={self.arity}": self.sub_mlps > 0,
            f"{self.layers} layers": self.layers > 1,
            "feedback": self.feedback,
            "position": self.position,
            "warm-up": self.warm_up,
        }
        return ", ".join(parts + [name for name, is_on in options.items() if is_on]) or "linear head only"


@settings
class Training:
    """The training settings that all architectures share."""

    seeds: Annotated[int, Field(ge=1, le=256)] = 16
    steps: Annotated[int, Field(ge=10, le=100_000)] = 300
    reach: Annotated[int, Field(ge=1, le=256)] = 32  # The longest lag.
    polish: bool = True  # Run a local search over the discrete choices after hardening.
    forbid: tuple[str, ...] = ()  # Information flow to mask, such as "mlp->output".
    anneal: bool = True  # If false, the choices are hardened at their random start.

    def __post_init__(self) -> None:
        for edge in self.forbid:
            ends = edge.split("->")
            if len(ends) != 2 or not set(ends) <= set(get_args(Kind)):
                raise UserError(
                    f"model.forbid has {edge!r}. Write 'FROM->TO', with two of: {', '.join(get_args(Kind))}."
                )

    @property
    def sizes(self) -> tuple[Size, ...]:
        """The architectures to try, in order."""
        raise NotImplementedError

    @property
    def first_wiring(self) -> Wiring:
        """The stage that made the choices of a network that has just been hardened."""
        return "annealing" if self.anneal else "chance"

    def allows(self, source: Kind, reader: Kind) -> bool:
        """Return whether a module of the kind `reader` may read a column of the kind `source`."""
        return f"{source}->{reader}" not in self.forbid


@settings
class Ladder(Training):
    """An architecture search, which tries `rungs` in order until a program is exact on the validation split."""

    rungs: Annotated[tuple[Size, ...], Field(min_length=1)]
    feedback: bool = True  # If false, no architecture is shown the previous outputs.

    @property
    def sizes(self) -> tuple[Size, ...]:
        return self.rungs if self.feedback else tuple(replace(size, feedback=False) for size in self.rungs)


@settings
class PaperLadder(Ladder):
    """An architecture search that also takes the keys of `Size`. A key that is not None applies to all sizes."""

    layers: int | None = None
    offset_heads: int | None = None
    content_heads: int | None = None
    sum_heads: int | None = None
    count_heads: int | None = None
    registers: int | None = None
    sub_mlps: int | None = None
    arity: int | None = None
    hidden: int | None = None
    position: bool | None = None
    queries: bool | None = None
    deep_heads: bool | None = None
    warm_up: bool | None = None
    smooth_units: int | None = None
    states: int | None = None
    floor: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.sizes  # `Size` checks the keys, so a wrong one is refused before any work.

    @property
    def sizes(self) -> tuple[Size, ...]:
        keys = {name: value for name in PaperLadder.__annotations__ if (value := getattr(self, name)) is not None}
        return tuple(dict.fromkeys(replace(size, **keys) for size in super().sizes))


@settings
class OneSize(Training, Size):
    """A single architecture, for experiments."""

    def __post_init__(self) -> None:
        Training.__post_init__(self)
        Size.__post_init__(self)

    @property
    def sizes(self) -> tuple[Size, ...]:
        return (Size(**{name: getattr(self, name) for name in Size.__annotations__}),)
