"""A wrong program, model-written: every head looks at the subject, though some read the words after it."""

import numpy as np

from w2c.circuitlib import heads_of, lookup, run_circuit, trace_circuit


def grammar(t):
    """Return the keys that are the subject, the word after it, and any later word but a noun, and a table of number."""
    words, size = t.words, len(t.words)
    opens = [word in ("the", "old", "young", "tall") for word in words]
    nouns = [at for at in range(1, size) if opens[at - 1] and not opens[at]]
    reports = {"said", "thought", "heard", "claimed", "knew"}.intersection(words)
    place = nouns[-1 if reports else 0] if nouns else size
    keys, is_noun = np.arange(size)[None, :], np.isin(np.arange(size), nouns)
    table = {
        verb: " ".join(t.tokens[at] for at in nouns if words[at].endswith("s") == (verb == " are"))
        for verb in (" are", " is")
    }
    return 1.0 * (keys == place), 1.0 * (keys == place + 1), 1.0 * ((keys > place) & ~is_noun), table


def circuit(t):
    subject, _, _, table = grammar(t)
    at_subject = 2 * t.first_token + 3 * subject + 4 * t.first_token * subject.T
    relay = t.head({"L6H0": 0.44, "L5H2": 0.36, "L7H8": 0.2}, at_subject)
    modifier = t.head({"L7H4": 1.0}, at_subject)
    linker = t.head({"L8H5": 1.0}, at_subject)
    mover = t.head({"L10H9": 0.53, "L10H5": 0.24, "L11H10": 0.23}, at_subject)
    scores = (
        1.3 * lookup(relay, table)
        + 1.0 * lookup(modifier, table)
        + 1.4 * lookup(linker, table)
        + 1.6 * lookup(mover, table)
        + 4.2 * float(subject[0, -1]) * lookup(t.here, table)
    )
    return locals()


def run(tokens, swap=None):
    return run_circuit(circuit, tokens, swap)


def trace(tokens, swap=None):
    return trace_circuit(circuit, tokens, swap)


HEADS = heads_of(circuit)
