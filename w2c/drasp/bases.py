"""What the coordinates of a variable, and the logits, stand for."""

from collections.abc import Sequence

from w2c.drasp.nodes import Aggregate, ElementWise, Given, Variable
from w2c.drasp.operators import VectorOperator


def basis(variable: Variable | None) -> str:
    """What a variable's coordinates stand for: `token`, `pos`, or nothing that has a name."""
    match variable:
        case Given(name):
            return name
        case Aggregate(_, v):
            return basis(v)
        case ElementWise(inputs, VectorOperator(keeps_basis=True)):
            return basis(inputs[0])
    return ""


def output_names(tokens: Sequence[str], outputs: int | None) -> Sequence[str]:
    """What each logit stands for: a token if there is one for each, and else a class."""
    return tokens if outputs in (None, len(tokens)) else [f"class {index}" for index in range(outputs or 0)]


def is_distribution(variable: Variable | None) -> bool:
    """Whether the variable is a distribution over tokens or positions, whatever the input."""
    return isinstance(variable, Given) or (isinstance(variable, Aggregate) and is_distribution(variable.v))
