"""Works out what the coordinates of a variable, and the logits, stand for."""

from collections.abc import Sequence

from w2c.drasp.nodes import Aggregate, ElementWise, Given, Variable
from w2c.drasp.operators import VectorOperator


def basis(variable: Variable | None) -> str:
    """Return what a variable's coordinates stand for: "token", "pos", "distance", or "" if they have no name."""
    match variable:
        case Given(name):
            return name
        case Aggregate(_, v):
            return basis(v)
        case ElementWise(inputs, VectorOperator(keeps_basis=True)):
            return basis(inputs[0])
    return ""


def output_names(tokens: Sequence[str], outputs: int | None) -> Sequence[str]:
    """Return a name for each logit: the tokens if there is one logit for each, and otherwise numbered classes."""
    return tokens if outputs in (None, len(tokens)) else [f"class {index}" for index in range(outputs or 0)]


def is_distribution(variable: Variable | None) -> bool:
    """Return whether the variable is a distribution over tokens or positions on every input."""
    return isinstance(variable, Given) or (isinstance(variable, Aggregate) and is_distribution(variable.v))
