"""A second set of model-written flows, maps and machines, in the forms of `new_systems`.

The first set was in view while the smooth units and the state head were built. This one was committed before w2c
first ran on it. That run is reported in docs/results.md; later ones are not blind.
It found the right terms of 6 flows. Square roots, logarithms of ratios and more quotients were added after its misses.
"""

from scripts.discrete.new_systems import Machine

FLOWS: dict[str, tuple[list[str], list[list[float]], float]] = {
    "sirs": (["0.05 - 0.05*x_0 - 0.05*x_1 - 0.9*x_0*x_1", "0.9*x_0*x_1 - 0.25*x_1"], [[0.98, 0.02], [0.4, 0.5]], 50),
    "rayleigh": (["x_1", "0.7*x_1 - 0.3*x_1**3 - 1.6*x_0"], [[0.1, 0.2], [3, -1]], 20),
    "rikitake": (["x_1*x_2 - 1.2*x_0", "x_0*x_2 - 3.1*x_0 - 1.2*x_1", "1 - x_0*x_1"], [[1, 0.5, 2], [-2, 1, 4]], 15),
    "substrate_inhibition": (["0.35 - 0.1*x_0 - 2.2*x_0/(1.7 + x_0**2)"], [[0.02], [6]], 20),
    "leslie_gower": (["1.3*x_0 - 0.4*x_0**2 - 0.6*x_0*x_1", "0.5*x_1 - 0.7*x_1**2/x_0"], [[0.4, 1.5], [4, 0.2]], 15),
    "morse_bond": (["x_1", "2*exp(-2*x_0) - 2*exp(-x_0) - 0.1*x_1"], [[-0.5, 0], [1.8, 0.3]], 20),
    "goodwin": (
        ["2.4/(1 + x_2**4) - 0.5*x_0", "x_0 - 0.6*x_1", "0.8*x_1 - 0.7*x_2"],
        [[0.1, 0.2, 0.1], [2, 0.3, 2.5]],
        25,
    ),
    "tumour_and_vessels": (["0.6*x_0*log(x_1) - 0.6*x_0*log(x_0)", "0.9*x_0 - 0.3*x_0*x_1"], [[0.2, 1], [5, 6]], 10),
    "locked_rotors": (["1.1 + 0.45*sin(x_1 - x_0)", "0.3 + 0.2*sin(x_0 - x_1)"], [[0, 2], [1.5, -1]], 20),
    "draining_tanks": (["0.5 - 0.8*sqrt(x_0)", "0.8*sqrt(x_0) - 0.45*sqrt(x_1)"], [[4, 0.2], [0.05, 3]], 12),
}

MAPS: dict[str, tuple[list[str], list[float]]] = {
    "cubic": (["2.83*x_0 - x_0**3"], [0.3]),
    "gauss": (["exp(-6.2*x_0**2) - 0.52"], [0.1]),
    "tinkerbell": (["x_0**2 - x_1**2 + 0.9*x_0 - 0.6013*x_1", "2*x_0*x_1 + 2*x_0 + 0.5*x_1"], [-0.72, -0.64]),
    "maynard_smith": (["6.5*x_0/(1 + x_0**4)"], [0.7]),
    "delayed_cosine": (["2.4*cos(x_0) + 0.25*x_1"], [0.5, 0.2]),
}


def _alternating_bit(state: tuple[int, bool], word: str) -> tuple[tuple[int, bool], str]:
    bit, waiting = state
    if word == "send":
        return (state, "busy") if waiting else ((bit, True), f"frame {bit}")
    if word == "timeout":
        return state, f"frame {bit}" if waiting else "idle"
    return ((1 - bit, False), "delivered") if waiting and word == f"ack {bit}" else (state, "idle")


def _breaker(state: tuple[str, int], word: str) -> tuple[tuple[str, int], str]:
    mode, count = state
    if mode == "open":
        waited = count + (word == "tick")
        return ("trial", 0) if waited == 2 else (mode, waited), "rejected" if word != "tick" else "quiet"
    if word == "tick":
        return state, "quiet"
    if word == "failure":
        return ("open", 0) if mode == "trial" or count == 2 else (mode, count + 1), "error"
    return ("trial", 1) if state == ("trial", 0) else ("closed", 0), "served"


def _cache(held: str, word: str) -> tuple[str, str]:
    return (word + held.replace(word, ""))[:2], "hit" if word in held else "miss"


def _deuce(score: tuple[int, int], word: str) -> tuple[tuple[int, int], str]:
    if word == "let":
        return score, "replay"
    server, receiver = score[0] + (word == "server"), score[1] + (word == "receiver")
    if max(server, receiver) >= 4 and abs(server - receiver) >= 2:
        return (0, 0), f"game {word}"
    return (2, 2) if server == receiver == 3 else (server, receiver), "play on"


def _lexer(mode: str, word: str) -> tuple[str, str]:
    moves = {
        "code": {"slash": "slash", "quote": "string"},
        "slash": {"slash": "line", "star": "block", "quote": "string", "": "code"},
        "line": {"newline": "code"},
        "block": {"star": "star"},
        "star": {"slash": "code", "star": "star", "": "block"},
        "string": {"quote": "code", "backslash": "escape"},
        "escape": {"": "string"},
    }[mode]
    shown = "comment" if mode in ("line", "block", "star") else "text" if mode in ("string", "escape") else "code"
    return moves.get(word, moves.get("", mode)), shown


MACHINES = {
    "alternating_bit": Machine(("send", "timeout", "ack 0", "ack 1"), (0, False), _alternating_bit),
    "circuit_breaker": Machine(("success", "failure", "tick"), ("closed", 0), _breaker),
    "lru_cache": Machine(("a", "b", "c", "d"), "", _cache),
    "tennis_game": Machine(("server", "receiver", "let"), (0, 0), _deuce),
    "comment_lexer": Machine(("slash", "star", "quote", "backslash", "newline", "letter"), "code", _lexer),
}
