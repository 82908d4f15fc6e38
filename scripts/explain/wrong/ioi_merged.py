"""A wrong program, model-written: the heads of every stage are one group, which copies the name that occurs once."""

import numpy as np

from w2c.circuitlib import copy, heads_of, run_circuit, trace_circuit

SHARES = {
    "L5H5": 0.12,
    "L6H9": 0.05,
    "L7H9": 0.08,
    "L7H3": 0.05,
    "L8H6": 0.13,
    "L8H10": 0.12,
    "L9H9": 0.25,
    "L10H0": 0.1,
    "L10H10": 0.08,
    "L10H6": 0.05,
}


def circuit(t):
    once = np.array([[t.words.count(word) == 1 for word in t.words]])
    mover = t.head(SHARES, 3 * t.first_token + 3 * t.key_is("name") + 2 * t.key_is("name") * once)
    suppressor = t.head(
        {"L10H7": 0.68, "L11H10": 0.32}, 3 * t.first_token + 3 * t.key_is("name") + 2 * t.key_is("name") * once
    )
    scores = 12 * copy(mover) - 4 * copy(suppressor) + 1.5 * copy(t.anywhere)
    return locals()


def run(tokens, swap=None):
    return run_circuit(circuit, tokens, swap)


def trace(tokens, swap=None):
    return trace_circuit(circuit, tokens, swap)


HEADS = heads_of(circuit)
