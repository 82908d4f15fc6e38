"""Model-written flows, maps, machines and formulas, which were in view while the search was built."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

# The rates, two starts, and the time at which the 400 samples of each trajectory end.
FLOWS: dict[str, tuple[list[str], list[list[float]], float]] = {
    "fitzhugh_nagumo": (["x_0 - x_0**3/3 - x_1 + 0.5", "0.08*x_0 + 0.056 - 0.064*x_1"], [[-1, 1], [2, -0.5]], 50),
    "holling_predator": (
        ["x_0 - 0.2*x_0**2 - x_0*x_1/(x_0 + 1.5)", "0.9*x_0*x_1/(x_0 + 1.5) - 0.45*x_1"],
        [[1, 0.5], [4, 2.5]],
        30,
    ),
    "thomas": (
        ["sin(x_1) - 0.2*x_0", "sin(x_2) - 0.2*x_1", "sin(x_0) - 0.2*x_2"],
        [[1, 0.2, -0.5], [-2, 3, 1]],
        40,
    ),
    "sprott_b": (["x_1*x_2", "x_0 - x_1", "1 - x_0*x_1"], [[0.5, 0.1, 0.3], [-1, 0.8, -0.4]], 20),
    "hopf": (
        ["0.6*x_0 - 1.7*x_1 - x_0**3 - x_0*x_1**2", "1.7*x_0 + 0.6*x_1 - x_0**2*x_1 - x_1**3"],
        [[0.05, 0.1], [1.8, -1.2]],
        8,
    ),
    "toda_oscillator": (["x_1", "1 - exp(x_0) - 0.15*x_1"], [[1.5, 0], [-2, 1]], 15),
    "toggle_switch": (["3/(1 + x_1**2) - x_0", "2.5/(1 + x_0**2) - 0.8*x_1"], [[0.1, 3.5], [4, 0.9]], 8),
    "radiative_cooling": (["0.4 - 0.05*x_0**4"], [[3.2], [0.2]], 8),
    "chemostat": (
        ["0.9 - 0.3*x_0 - 1.6*x_0*x_1/(x_0 + 0.7)", "0.8*x_0*x_1/(x_0 + 0.7) - 0.3*x_1"],
        [[3, 0.05], [0.2, 2.5]],
        15,
    ),
    "washboard": (["x_1", "0.3 - 0.25*x_1 - 1.4*sin(2.3*x_0)"], [[1.1, 0], [-0.5, 2.5]], 15),
}

# The next state from the last (x_0, x_1) and, for one variable, the one before it (x_1); and the first states.
MAPS: dict[str, tuple[list[str], list[float]]] = {
    "henon": (["1 - 1.4*x_0**2 + x_1", "0.3*x_0"], [0.1, 0.2]),
    "ricker": (["17.5*x_0*exp(-1.3*x_0)"], [0.4]),
    "sine_map": (["0.97*sin(3.14159*x_0)"], [0.23]),
    "delayed_logistic": (["2.15*x_0*(1 - x_1)"], [0.3, 0.2]),
    "lozi": (["1 - 1.7*Abs(x_0) + x_1", "0.5*x_0"], [0.1, 0.15]),
}

# Formulas of the same row's x_0 and x_1.
ROW_FORMULAS = (
    "x_0/x_1",
    "2*x_0/(1 + x_1)",
    "x_0*x_1/(x_0 + x_1)",
    "1.5*x_0/(0.7 + x_0) - 0.4*x_1",
    "x_1/(1 + x_0**2) + 0.2*x_0",
    "(x_0 - x_1)/(x_0 + 2)",
    "3/(x_0**2 + x_1**2)",
    "sin(x_0) - 0.3*x_1",
    "x_1*sin(x_0) + 1",
    "sin(x_0 - x_1) + 0.5*x_0",
    "2*sin(1.7*x_0) + x_1**2",
    "sin(x_0)*cos(x_1)",
    "sin(x_0*x_1)",
    "sin(x_1)/x_0 - x_0*x_1",
)


@dataclass(frozen=True)
class Machine:
    """`step` takes a state and an input to the next state and the output."""

    inputs: Sequence[str]
    start: Hashable
    step: Callable[..., tuple[Hashable, str]]


def _vending(credit: int, word: str) -> tuple[int, str]:
    if word == "refund":
        return 0, "coins" if credit else "nothing"
    if word == "buy":
        return (credit - 4, "drink") if credit >= 4 else (credit, "nothing")
    more = credit + (1 if word == "nickel" else 2)
    return (more, "nothing") if more <= 6 else (credit, "coins")


def _lock(matched: int, word: str) -> tuple[int, str]:
    code = ("red", "red", "blue", "green")
    if matched == len(code):
        return (0, "locked") if word == "blue" else (matched, "open")
    matched = matched + 1 if word == code[matched] else 0
    return matched, "click" if matched == len(code) else "locked"


def _lift(state: tuple[int, bool], word: str) -> tuple[tuple[int, bool], str]:
    floor, is_open = state
    if word == "door":
        return (floor, not is_open), "ding" if floor == 0 else "ok"
    wanted = floor + (1 if word == "up" else -1)
    return (state, "refused") if is_open or not 0 <= wanted < 4 else ((wanted, False), "ok")


def _login(state: tuple[bool, int], word: str) -> tuple[tuple[bool, int], str]:
    inside, failures = state
    if word == "reset":
        return (False, 0), "done"
    if failures == 3:
        return state, "denied"
    if word == "read":
        return state, "data" if inside else "denied"
    if word == "logout":
        return (False, failures), "done"
    return ((True, 0), "done") if word == "right" else ((inside, failures + 1), "denied")


def _queue(held: str, word: str) -> tuple[str, str]:
    if word == "take":
        return held[1:], held[:1] or "empty"
    return (held, "full") if len(held) == 3 else (held + word[-1], "stored")


MACHINES = {
    "vending": Machine(("nickel", "dime", "buy", "refund"), 0, _vending),
    "lock": Machine(("red", "green", "blue"), 0, _lock),
    "lift": Machine(("up", "down", "door"), (0, False), _lift),
    "login": Machine(("right", "wrong", "read", "logout", "reset"), (False, 0), _login),
    "queue": Machine(("put a", "put b", "take"), "", _queue),
}
