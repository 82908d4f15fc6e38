"""A wrong program, model-written: the name movers and the heads of the last layer have changed places."""

from w2c.circuitlib import (
    copy,
    heads_of,
    just_before,
    key_equals,
    key_has,
    looked_at,
    query_has,
    run_circuit,
    trace_circuit,
)


def circuit(t):
    duplicate = t.head(
        {"L3H0": 1.0},
        4.6 * t.first_token - 2.9 * t.first_token * t.query_is("capitalised") + 4.0 * t.duplicate,
    )
    induction = t.head(
        {"L5H5": 0.69, "L6H9": 0.31},
        4.3 * t.first_token
        + 5.0 * t.induction
        + 5.0 * t.latest("name") * t.query_is("repeated")
        + 1.4 * t.key_is("conjunction") * query_has(duplicate)
        - 3.3 * t.duplicate,
    )
    at_repeat = t.head(
        {
            "L8H6": 0.29,
            "L8H10": 0.27,
            "L7H9": 0.18,
            "L7H3": 0.12,
            "L9H5": 0.08,
            "L9H7": 0.06,
        },
        2.7 * t.first_token + 2.3 * key_has(induction) + 1.6 * t.latest("name"),
    )
    mover = t.head(
        {"L11H2": 0.66, "L11H6": 0.34},
        4.0 * t.first_token
        + 5.2 * t.key_is("name")
        - 5.6 * looked_at(at_repeat)
        - 12.2 * just_before(at_repeat.via(induction)) * key_has(duplicate),
    )
    suppressor = t.head(
        {"L10H7": 0.68, "L11H10": 0.32},
        3.6 * key_equals(mover) + 1.1 * t.key_is("name") - 1.2 * key_equals(at_repeat),
    )
    mover_l11h2 = t.head(
        {"L9H9": 0.45, "L10H0": 0.22, "L10H10": 0.17, "L10H6": 0.1, "L10H1": 0.06},
        4.0 * t.first_token
        + 3.6 * t.key_is("name")
        - 1.9 * key_has(duplicate)
        - 2.0 * looked_at(at_repeat.via(duplicate))
        - 2.8 * key_equals(mover),
    )
    scores = (
        12.5 * copy(mover_l11h2)
        + 12.4 * copy(mover)
        + 1.5 * copy(t.anywhere)
        - 3.8 * copy(at_repeat)
        - 5.4 * copy(suppressor)
    )
    return locals()


def run(tokens, swap=None):
    return run_circuit(circuit, tokens, swap)


def trace(tokens, swap=None):
    return trace_circuit(circuit, tokens, swap)


HEADS = heads_of(circuit)
