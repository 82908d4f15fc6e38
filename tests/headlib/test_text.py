import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from w2c.fit.rules.rules import ALWAYS_TRIED, key_kinds, main_relations, other_relations, token_conditions
from w2c.headlib import Text, read
from w2c.headlib.fragments import readings, spell_bytes

STORY = ["One", " day", " Mia", " quickly", " painted", " the", " old", " fen", "ce", ".", " The", " old", " dog"]
WORDS = st.sampled_from(
    [*STORY, ",", ' "', "\n", " ", "", " and", " she", "'s", " 12", "<s>", "<0xE2><0x80>", "<0x9D>", "[SEP]"]
) | st.text(max_size=3)
CAUSAL_CONDITIONS = [
    *main_relations(True),
    *other_relations(True),
    *key_kinds(),
    *token_conditions("key"),
    *token_conditions("query"),
    *(condition for term in ALWAYS_TRIED for condition in term),
]


@given(st.lists(WORDS, min_size=2, max_size=14), st.integers(1, 13))
def test_no_condition_for_a_decoder_depends_on_later_tokens(tokens, cut):
    cut = min(cut, len(tokens))
    whole, prefix = Text(tokens), Text(tokens[:cut])
    for condition in CAUSAL_CONDITIONS:
        expected = np.broadcast_to(condition.evaluate(whole), (len(tokens), len(tokens)))[:cut, :cut]
        np.testing.assert_array_equal(np.broadcast_to(condition.evaluate(prefix), (cut, cut)), expected, str(condition))


def test_tags():
    expected = "number noun name adverb verb determiner adjective noun word_piece full_stop determiner adjective noun"
    assert read(STORY).tags == expected.split()


def test_relations():
    text = read(STORY)
    assert np.argwhere(np.tril(text.duplicate)).tolist() == [[10, 5], [11, 6]]
    assert np.argwhere(text.induction).tolist() == [[10, 6], [11, 7]]
    assert np.argwhere(text.long_induction).tolist() == [[11, 7]]
    assert np.flatnonzero(text.occurs_once[9] - text.occurs_once[11]).tolist() == [5, 6]
    assert np.expm1(text.query_depth[8:, 0]).round().tolist() == [8, 9, 0, 1, 2]
    assert np.expm1(text.content_distance[12, 8:]).round().tolist() == [2, 2, 2, 1, 0]
    assert np.flatnonzero(text.same_sentence[12]).tolist() == [10, 11, 12]
    assert np.flatnonzero(text.latest("adjective")[11]).tolist() == [6]
    assert np.flatnonzero(text.key_in("THE", "one")).tolist() == [5, 10]
    assert np.flatnonzero(text.query_in("THE", "one")).tolist() == [0, 5, 10]


@pytest.mark.parametrize("causal", [True, False])
def test_softmax_takes_any_shape_of_scores(causal):
    text = read(STORY)
    for scores in (0, 500 * text.first_token, text.query_position, -text.log_distance):
        weights = text.softmax(scores, causal=causal)
        np.testing.assert_allclose(weights.sum(axis=1), np.ones(len(STORY)), rtol=1e-5)
        assert not (causal and np.triu(weights, 1).any())


def test_one_program_cannot_change_the_conditions_that_the_next_reads():
    with pytest.raises(ValueError, match="read-only"):
        read(STORY).induction[0, 0] = 1
    read(STORY).words.reverse()
    read(STORY).tags.clear()
    assert np.flatnonzero(read(STORY).query_in("dog")).tolist() == [12]
    assert len(read(STORY).tags) == len(STORY)


def test_an_unknown_tag_lists_the_known_ones():
    with pytest.raises(ValueError, match="'nouns' is not one of noun, name"):
        read(STORY).key_is("nouns")


def test_it_imports_numpy_alone():
    code = "import sys, w2c.headlib; print(sorted({'torch', 'scipy', 'pydantic', 'numpy'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "['numpy']"


@given(st.text(min_size=1, max_size=6), st.lists(st.integers(1, 20), max_size=6))
def test_a_character_that_is_split_over_tokens_is_read_where_it_ends(text, cuts):
    data = f"{text}é".encode()
    ends = sorted({0, len(data), *(cut for cut in cuts if cut < len(data))})
    tokens = [spell_bytes(data[start:end]) for start, end in pairwise(ends)]
    ignored = dict.fromkeys(map(ord, "ª\ufffd"))
    assert "".join(readings(tokens)).translate(ignored) == data.decode().translate(ignored)


def test_split_quotes_and_stops_are_recognised_and_their_parts_stay_distinct():
    text = read(
        ["He", " <0xE2><0x80>", "<0x9C>", "<0xE4><0xB8>", "<0xAD>", "<0xE2><0x80>", "<0x9D>", "<0xE3><0x80>", "<0x82>"]
    )
    assert text.tags[1:] == ["symbol", "quote", "noun", "word_piece", "symbol", "quote", "symbol", "full_stop"]
    assert np.flatnonzero(text.query_is("quoted")).tolist() == [2, 3, 4, 5]
    assert np.flatnonzero(text.key_in("”", "<0xAD>")).tolist() == [4, 6]
    assert np.argwhere(np.tril(text.duplicate)).tolist() == [[5, 1]]
