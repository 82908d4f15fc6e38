import re

import pytest

from w2c.circuitlib import lookup, run_circuit
from w2c.circuitlib.variables import CircuitRun

NUMBER = {" is": "<noun> <noun>ss skater", " are": "<noun>s men skaters"}
FACTS = {" Paris": "capital+France", " French": "language+France", " Berlin": "capital+Germany"}


def tokens(text):
    """Words become tokens, and | divides a word."""
    return ["<s>", *(part.lstrip("|") for part in re.findall(r"[ |]?\w+|[.,]", text))]


@pytest.mark.parametrize(
    ("text", "subject"),
    [
        ("The authors near the minister", " authors"),
        ("The old author that saw the young senators", " author"),
        ("The chefs that the farmer liked", " chefs"),
        ("The chefs that the farmer", " farmer"),
        ("The guards knew that the pilot", " pilot"),
        ("The keys to the cabinet in the hall", " keys"),
        ("The dog barked. The cats on the roof", " cats"),
        ("The sk|aters behind the guard", "aters"),
    ],
)
def test_the_subject_is_the_noun_whose_verb_is_still_to_come(text, subject):
    t = CircuitRun(own := tokens(text), own, {})
    assert [token for token, flag in zip(own, t.subject[-1], strict=True) if flag] == [subject]
    assert t.when(t.query_is_subject) == (own[-1] == subject)
    for end in range(2, len(own)):  # No query depends on later tokens.
        assert (CircuitRun(own[:end], own, {}).subject == t.subject[:end, :end]).all()


@pytest.mark.parametrize(
    ("text", "verb"),
    [("The men", " are"), ("The tables", " are"), ("The boss", " is"), ("The lamp", " is"), ("The sk|aters", " are")],
)
def test_a_word_outside_the_table_takes_the_class_of_its_longest_ending(text, verb):
    def circuit(t):
        return {"scores": lookup(t.at_subject, NUMBER)}

    assert run_circuit(circuit, tokens(f"{text} near the doors")) == {verb: 1}


def test_a_pair_needs_both_of_its_words_and_is_patched_with_the_head_that_fetches_it():
    def circuit(t):
        return {"scores": lookup(t.head({"L0H0": 1}, 50 * t.previous_token), FACTS)}

    capital, language = tokens("The capital of France is"), tokens("The language of France is")
    assert run_circuit(circuit, capital) == pytest.approx({" Paris": 1})
    assert run_circuit(circuit, capital, {"L0H0": language}) == pytest.approx({" French": 1})
    assert run_circuit(circuit, tokens("The language of Germany is")) == {}
