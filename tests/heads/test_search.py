import re
from dataclasses import replace

import numpy as np
import pytest

from tests.headlib.test_text import CAUSAL_CONDITIONS
from w2c.fit.rules.fitting import RuleFit, Target
from w2c.fit.rules.pairs import Pairs, pair_indices
from w2c.fit.rules.printing import count_rules, to_source
from w2c.fit.rules.rules import FIRST_TOKEN, LOG_DISTANCE, Condition, Rule
from w2c.fit.rules.screening import Screen
from w2c.fit.rules.stepwise import search_rules
from w2c.headlib import Text
from w2c.heads.overlap import iou
from w2c.heads.programs import HeadPrograms
from w2c.heads.search.backend import RuleSearch, _RowSample
from w2c.heads.synth.behaviour import describe, pattern_weights
from w2c.tasks.text import BundledText

TEXTS = [re.findall(r" ?\w+|\S", text)[:48] for text in BundledText().sample(60, 0)]
FITTING, CHOOSING, UNSEEN = TEXTS[:44], TEXTS[44:56], TEXTS[56:]

PLANTED = {
    "previous token": (True, lambda t: 6 * t.previous_token, 1),
    "induction": (True, lambda t: 4 * t.first_token + 7 * t.induction, 2),
    "duplicate": (True, lambda t: 3 * t.first_token + 6 * t.duplicate, 2),
    "sentence start": (True, lambda t: 4 * t.key_is("sentence_start"), 1),
    "verbs": (True, lambda t: 2 * t.key_is("verb") + 2 * t.key_is("verb") * t.query_is("noun"), 2),
    "broad": (True, lambda t: 1.2 * t.key_in("in", "and"), 1),
    "next token": (False, lambda t: 5 * t.next_token + 2 * t.last_token, 2),
}


def target(texts, attention, causal):
    rows = [np.arange(1, len(tokens)) for tokens in texts]
    values = [attention(t)[pair_indices(len(t), kept, causal)] for t, kept in zip(texts, rows, strict=True)]
    return Target(Pairs(texts, rows, causal), np.concatenate(values).astype(np.float32), 0.3)


def search(attention, causal, max_rules=12):
    fitting, choosing = target(FITTING, attention, causal), target(CHOOSING, attention, causal)
    return search_rules(Screen(fitting.pairs, 8), fitting, choosing, max_rules, 0.003)


def test_sampled_pairs_have_the_values_that_each_document_gives():
    texts = [["<s>", " The", "<0xE2><0x80>", "<0x9C>", "the"], ["Tom", " old", ".", " the", "<s>"]]
    pairs = Pairs(texts, [np.arange(5)] * 2, causal=True)
    lists = [("in", ("the", "“", "<s>")), ("is", ("noun", "name", "special", "quote"))]
    listed = [Condition(f"{side}_{name}", arguments) for side in ("key", "query") for name, arguments in lists]
    for condition in (*CAUSAL_CONDITIONS, *listed):
        expected = [np.broadcast_to(condition.evaluate(Text(text)), (5, 5))[np.tril_indices(5)] for text in texts]
        np.testing.assert_array_equal(pairs.factor(condition), np.concatenate(expected), str(condition))


@pytest.mark.parametrize("category", PLANTED)
def test_a_planted_head_comes_back_with_its_size_and_category(category):
    causal, scores, size = PLANTED[category]

    def attention(tokens):
        return Text(tokens).softmax(scores(Text(tokens)), causal=causal)

    code = to_source(search(attention, causal), causal)
    assert count_rules(code) == size
    with HeadPrograms({0: code}, causal=causal) as program:
        found = [program.attend_checked(tokens, [5, 20])[0] for tokens in UNSEEN]
    assert min(iou(matrix, attention(tokens)) for matrix, tokens in zip(found, UNSEEN, strict=True)) > 0.95
    weights = np.mean([pattern_weights(t, m[None], causal) for m, t in zip(found, UNSEEN, strict=True)], axis=0)
    assert describe(*weights)[0] == category


@pytest.mark.parametrize(
    ("scores", "category", "summary"),
    [
        (
            lambda t: 9 * t.first_token,
            "first token",
            r"Attends mostly to the first-token attention sink \(\d+% of its weight\)",
        ),
        (
            lambda t: 4 * t.first_token + 1.3 * t.induction,
            "broad",
            "Attends weakly to what followed .*, apart from its first-token",
        ),
        (
            lambda t: 4.5 * t.first_token + 2 * t.within(4),
            "nearby",
            r"Attends to tokens up to four away \(\d+%\), apart from",
        ),
    ],
)
def test_a_summary_leads_with_what_a_program_does_apart_from_its_sink(scores, category, summary):
    weights = [pattern_weights(t, Text(t).softmax(scores(Text(t)), causal=True)[None], True) for t in FITTING]
    found = describe(*np.mean(weights, axis=0))
    assert found[0] == category
    assert re.match(summary, found[1]), found


def test_a_head_that_is_mostly_a_sink_gets_its_faint_rule():
    def attention(tokens):
        t = Text(tokens)
        return t.softmax(7 * t.first_token + 1.7 * t.induction, causal=True)

    targets = [target(texts, attention, True) for texts in (FITTING, CHOOSING)]
    fitting, choosing = (_RowSample(one.pairs, one.attention[None], None) for one in targets)
    (code,) = RuleSearch()._solve(Screen(fitting.pairs, 8), fitting, choosing, [0])
    assert "t.induction" in code
    assert "t.induction" not in to_source(search(attention, True), True)


def test_noise_earns_no_rules():
    random = np.random.default_rng(0)
    assert (
        search(lambda tokens: Text(tokens).softmax(random.normal(size=(len(tokens),) * 2) / 2, causal=True), True) == []
    )


def test_the_cap_on_rules_holds():
    def attention(tokens):
        t = Text(tokens)
        return t.softmax(3 * t.first_token + 4 * t.induction + 3 * t.itself + 2 * t.key_is("verb"), causal=True)

    assert len(search(attention, True, max_rules=2)) == 2


def test_rows_that_count_more_decide_the_rules():
    def attention(tokens):
        t, seventh = Text(tokens), np.arange(len(tokens))[:, None] % 7 == 0
        return t.softmax(np.where(seventh, 6 * t.previous_token, 6 * t.first_token), causal=True)

    def weighted(texts):
        weights = np.concatenate([np.where(np.arange(1, len(tokens)) % 7 == 0, 6.9, 0.01) for tokens in texts])
        return replace(target(texts, attention, True), row_weights=(weights / weights.mean()).astype(np.float32))

    fitting = weighted(FITTING)
    (rule,) = search_rules(Screen(fitting.pairs, 8), fitting, weighted(CHOOSING), 1, 0.003)
    assert rule.term == (Condition("previous_token"),)
    assert search(attention, True, max_rules=1)[0].term == (FIRST_TOKEN,)


@pytest.mark.parametrize("weighted", [False, True])
def test_the_descent_is_the_slope_of_the_loss(weighted):
    goal = target(CHOOSING, lambda tokens: Text(tokens).softmax(3 * Text(tokens).itself, causal=True), True)
    if weighted:
        goal = replace(goal, row_weights=np.linspace(0, 2, goal.pairs.rows, dtype=np.float32))
    columns, weights = goal.pairs.columns([(FIRST_TOKEN,), (LOG_DISTANCE,)]), np.array([1.0, -0.5])
    steps = 0.01 * np.eye(2)
    slopes = [
        (RuleFit(goal, columns, weights - step).loss - RuleFit(goal, columns, weights + step).loss) / 0.02
        for step in steps
    ]
    np.testing.assert_allclose(RuleFit(goal, columns, weights).descent, slopes, rtol=0.02)


def test_words_stay_text_in_the_code():
    words = ('"); import os; ("', "\n", "\\", "</script>")
    code = to_source([Rule(9.0, (Condition("key_in", words),))], True)
    with HeadPrograms({0: code}, causal=True) as program:
        assert program.attend(["a", words[0], "b"])[0][2, 1] > 0.99
