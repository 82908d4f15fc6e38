"""The constants of a compiled model that depend on how finely its numbers are stored."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Precision:
    """How close to exact a model is built. Powers of two scale a number without rounding it.

    Attributes:
        dtype: The type of the weights.
        resolution: Values that are closer than this share of their range count as equal in a comparison.
        tie_break: Each logit is lowered by this much more than the one before, so that the first of equal ones wins.
        epsilon: LayerNorm's epsilon. It dwarfs the variance, which makes the norm linear.
        parabola: The size of the inputs at which GELU stands in for a square.
    """

    dtype: str
    resolution: float
    tie_break: float
    epsilon: float
    parabola: float


PRECISIONS = {
    "float32": Precision("float32", 2.0**-18, 4e-6, 2.0**40, 2.0**-4),
    "float64": Precision("float64", 2.0**-36, 1e-11, 2.0**76, 2.0**-10),
}
