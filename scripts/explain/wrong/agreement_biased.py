"""A wrong program, model-written: its changes are right, but it always answers " is"."""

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
    subject, link, later, table = grammar(t)
    sink, resting = t.first_token, t.first_token * subject.T
    previous = t.head({"L4H3": 0.66, "L4H11": 0.34}, 1.4 * sink + 3.4 * t.previous_token)
    relay = t.head(
        {"L6H0": 0.44, "L5H2": 0.36, "L7H8": 0.2}, 2.5 * sink + 2 * resting + 1.5 * subject + 0.6 * link + 1.2 * later
    )
    modifier = t.head({"L7H4": 1.0}, 2.7 * sink + 1.7 * resting + 1.4 * later)
    linker = t.head({"L8H5": 1.0}, 2 * sink + 0.7 * resting + 0.6 * subject + 1.6 * link)
    mover = t.head({"L10H9": 0.53, "L10H5": 0.24, "L11H10": 0.23}, 1.7 * sink + 2 * resting + 1.6 * subject)
    scores = (
        1.6 * lookup(relay.via(t.anywhere), table)
        + 1.1 * lookup(modifier.via(t.anywhere), table)
        + 2.3 * lookup(linker.via(previous), table)
        + 0.5 * lookup(linker.via(t.anywhere), table)
        + 3.0 * lookup(mover, table)
        + 0.5 * lookup(previous, table)
        + 4.2 * float(subject[0, -1]) * lookup(t.here, table)
    )
    scores += {" is": 12.0}
    return locals()


def run(tokens, swap=None):
    return run_circuit(circuit, tokens, swap)


def trace(tokens, swap=None):
    return trace_circuit(circuit, tokens, swap)


HEADS = heads_of(circuit)
