"""Answers and slot words of several tokens."""

import numpy as np
import pytest

from tests.explain import planted
from tests.models.pretrained.test_prompts import model
from w2c.explain.experiment.distractors import draw_distractors
from w2c.explain.experiment.variations import Varier
from w2c.models.pretrained.pairs import PromptPair
from w2c.models.pretrained.prompts import encode_prompts
from w2c.models.pretrained.words import at_first_difference, in_step, with_whole_words

SHE, HE = " she", " he"
NAMES = {SHE: [" Ann", " Eve", " Ros|alind", " Phil|ippa"], HE: [" Tom", " Bob", " Th|addeus", " Barn|aby"]}
PIECES = ["<s>", " met", " the", " big", " dog", SHE, HE, " New", " York", " South", " Africa"]
PIECES += [piece for names in NAMES.values() for name in names for piece in name.split("|")]


def spell(ids):
    return [PIECES[token] for token in ids]


def ids(text):
    return tuple(map(PIECES.index, text.split("|")))


def pair(name, other, answer, rival):
    return PromptPair("", *(ids(f"<s>|{one}| met| the| dog| big") for one in (name, other)), ids(answer), ids(rival))


def pairs():
    return [pair(a, b, x, y) for x, y in ((SHE, HE), (HE, SHE)) for a in NAMES[x] for b in NAMES[y]]


@pytest.mark.parametrize(
    ("answers", "rivals", "expected"),
    [
        ([(1, 2)], [(3,)], ((), (1,), (3,))),
        ([(1, 2, 5)], [(1, 3)], ((1,), (2,), (3,))),
        ([(1, 2)], [(1, 3), (4,)], ((), (1,), (4,))),
        ([(1, 2)], [], ((), (1,), ())),
        ([(1,)], [(1, 2)], None),
    ],
)
def test_an_answer_is_scored_where_it_parts_from_its_rivals(answers, rivals, expected):
    assert at_first_difference(answers, rivals) == expected


def test_a_counterfactual_of_another_length_gets_a_word_of_its_own_kind():
    for old, new in zip(pairs(), in_step(pairs(), spell, np.random.default_rng(0)), strict=True):
        assert len(new.counterfactual) == len(new.ids)
        assert "|".join(spell(new.counterfactual[1:-4])) in NAMES[spell(new.rivals)[0]]
        assert (new == old) == (len(old.ids) == len(old.counterfactual))


def test_variations_and_distractors_move_whole_words():
    random = np.random.default_rng(0)
    whole = with_whole_words(in_step(pairs(), spell, random), spell)
    variations = Varier(whole, random).draw(3)
    distractors = draw_distractors(variations, spell, random)
    words = {
        "<s>",
        "met",
        "the",
        "big",
        "dog",
        *(name.replace("|", "").strip() for own in NAMES.values() for name in own),
    }
    for made in (variations, distractors):
        assert {word for one in made for word in "".join(spell(one.ids)).split()} <= words
        assert all(len(one.ids) == len(one.pair.ids) for one in made)
    assert any("Thaddeus" in "".join(spell(one.ids[3:])) for one in distractors)


def test_a_name_of_two_words_is_one_slot():
    places = [" New| York", " South| Africa"]
    given = [pair(a, b, SHE, HE) for a, b in (places, places[::-1])]
    given += [PromptPair("", (*one.ids, 1), (*one.counterfactual, 1), one.answers, one.rivals) for one in given]
    assert {one.spans[0].indices(9) for one in with_whole_words(given, spell)} == {(1, 3, 1)}


def test_the_start_that_answers_share_joins_both_texts(tmp_path):
    rows = planted.rows(24)
    longer = [row | {"answer": f" cod{row['answer']} yak", "wrong": f" cod{row['wrong']}"} for row in rows]
    plain, found = (encode_prompts(planted.task(tmp_path, own), model(), 0, True) for own in (rows, longer))
    cod = planted.WORDS.index("cod") + 1
    assert [(one.ids, one.counterfactual, one.candidates) for one in found.pairs] == [
        ((*one.ids, cod), (*one.counterfactual, cod), one.candidates) for one in plain.pairs
    ]
    assert "24 prompts have answers of several tokens" in found.notes[0]
