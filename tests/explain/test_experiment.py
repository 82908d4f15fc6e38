from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
import torch

from tests import tiny_models
from tests.explain import planted
from w2c.explain.experiment.activation_patching import draw_trials, record
from w2c.explain.experiment.distractors import draw_distractors
from w2c.explain.experiment.plan import plan_variations, sequences_of
from w2c.explain.experiment.sources import record_sources
from w2c.explain.experiment.splitting import split_prompts
from w2c.explain.experiment.table import read_table
from w2c.explain.experiment.variations import Variation, Varier
from w2c.explain.settings import PromptCounts
from w2c.models.pretrained.loading import load_model
from w2c.models.pretrained.pairs import PromptPair
from w2c.models.pretrained.prompts import encode_prompts
from w2c.models.sites import Head, parse_head
from w2c.runs.errors import UserError

NAMES = range(100, 130)


def spell(ids):
    return [f" w{chr(97 + token % 26)}{token}" for token in ids]


def random(seed=0):
    return np.random.default_rng(seed)


def name_pairs():
    """A B A -> B, in two templates."""
    return [
        PromptPair("", (0, frame, a, b, 7, a, 8), (0, frame, a, b, 7, b, 8), (b,), (a,))
        for a, b in permutations(NAMES, 2)
        for frame in (1, 2)
    ]


def fact_pairs(templates, frame=lambda number: (0, 10 + number, 20 + number, 7)):
    """Word w -> answer w + 100, which no operator gives."""
    return [
        PromptPair("", (*frame(number), word), (*frame(number), other), (word + 100,), (other + 100,))
        for number in range(templates)
        for word, other in zip(NAMES, np.roll(NAMES, 1).tolist(), strict=True)
    ]


@pytest.mark.parametrize("seed", range(3))
def test_test_words_stay_out_of_all_that_is_fitted(seed):
    split = split_prompts(name_pairs(), PromptCounts(), spell, random(seed))
    plan, tested = (
        plan_variations(split, PromptCounts(), seed, spell),
        {word for pair in split.test for word in pair.words},
    )
    assert (split.held_out, len(split.test)) == ("words", 100)
    assert tested.isdisjoint(token for ids in plan.used for token in ids)


@pytest.mark.parametrize(("templates", "held_out"), [(5, "templates"), (1, "prompts")])
def test_knowledge_of_words_is_tested_on_other_templates_where_there_are_any(templates, held_out):
    split = split_prompts(fact_pairs(templates), PromptCounts(), spell, random())
    plan = plan_variations(split, PromptCounts(), 0, spell)
    assert (split.held_out, split.rests_on_words) == (held_out, True)
    tested, fitted = ({pair.ids[:-1] for pair in side} for side in (split.test, split.fitting))
    assert tested.isdisjoint(fitted) == (templates > 1)
    assert plan.unseen.isdisjoint(plan.used)


def grouped_pairs():
    """Five templates as groups. The last has only three prompts."""
    return [replace(pair, group=f"g{pair.ids[1] - 10}") for pair in fact_pairs(5)[:123]]


@pytest.mark.parametrize("seed", range(3))
def test_every_side_covers_every_group_even_when_it_is_cut_short(seed):
    split = split_prompts(grouped_pairs(), PromptCounts(fit=8, choose=5, test=5), spell, random(seed))
    assert [len({pair.group for pair in side}) for side in (split.fitting, split.choosing, split.test)] == [5, 5, 5]


def test_groups_may_be_held_out_or_ignored_instead():
    def split(pairs, hold_out):
        return split_prompts(pairs, PromptCounts(hold_out=hold_out), spell, random())

    held = split(grouped_pairs(), ["g1"])
    assert (held.held_out, {pair.group for pair in held.test}) == ("groups", {"g1"})
    assert "g1" not in {pair.group for pair in (*held.fitting, *held.choosing)}
    assert repr(split(grouped_pairs(), None)) == repr(split(fact_pairs(5)[:123], []))
    for names, message in ((["g9"], "The groups are: g0, g1"), (["g4"], "3 to test on")):
        with pytest.raises(UserError, match=message):
            split(grouped_pairs(), names)


def test_one_other_word_does_not_make_another_template():
    pairs = fact_pairs(10, frame=lambda number: (0, 10 + number, 5, 6, 7))
    assert split_prompts(pairs, PromptCounts(), spell, random()).held_out == "prompts"


def test_variations_change_the_slots_in_the_ways_that_the_behaviour_allows():
    shapes = set()
    for one in Varier(name_pairs()[::7], random()).draw(3):
        a, b, _ = one.pair.words
        assert [token for token in one.ids if token not in NAMES] == [t for t in one.pair.ids if t not in NAMES]
        assert set(one.candidates) == {a, b, *(one.ids[at] for at in one.pair.slots)}
        shapes.add("".join({a: "A", b: "B"}.get(one.ids[at], "C") for at in one.pair.slots))
    assert shapes >= {"BAB", "BAA", "ABB", "ABC", "CBC", "ACA"}


def test_a_variation_brings_the_answer_of_its_own_words():
    for one in Varier(fact_pairs(2), random()).draw(3):
        assert one.ids[-1] + 100 in one.candidates


@pytest.mark.parametrize(
    ("frame", "places"), [((" the", " dog", " of"), {2}), ((" of", " the", ":"), {1, 2, 3}), ((), set())]
)
def test_a_distractor_takes_the_place_of_a_noun_or_else_of_any_token_outside_the_slots(frame, places):
    def spelt(ids):
        return ["<s>", *frame, *spell(ids[-1:])]

    variations = Varier(fact_pairs(1, lambda _: range(len(frame) + 1)), random()).draw(2)
    found = draw_distractors(variations, spelt, random())
    assert {at for one in found for at, token in enumerate(one.ids[:-1]) if token in NAMES} == places
    assert {one.ids[-1] == one.pair.ids[-1] for one in found} == ({True, False} if places else set())
    assert all(token + 100 in one.candidates for one in found for token in one.ids if token in NAMES)


def test_the_source_of_the_planted_induction_head_is_the_word_that_it_copies():
    model, prompt, other = load_model(planted.model(), "cpu"), (0, 1, 2, 3, 4, 1), (0, 1, 5, 3, 6, 1)
    trial = Variation(PromptPair("", prompt, other, (2,), (5,)), other, (2, 5)).trial()
    [[idle, induction]] = record_sources(model, [trial], [Head(1, 0), Head(1, 2)])
    logits = record(model, [trial]).logits[0]
    assert induction[5, 2] == pytest.approx(np.linalg.norm(logits[1] - logits[0]), rel=0.05)
    assert np.abs(induction).sum() + np.abs(idle).sum() == pytest.approx(induction[5, 2], rel=0.05)


def test_groups_are_most_of_the_heads_in_a_few_adjacent_layers():
    heads = [Head(layer, number) for layer in range(2, 12) for number in range(4)]
    variations = [Variation(pair, pair.counterfactual, pair.candidates) for pair in name_pairs()[:300]]
    layers = [[parse_head(name).layer for name in trial.group] for trial in draw_trials(variations, heads, random())]
    assert {max(own) - min(own) for own in layers} == {0, 1, 2, 3}
    assert np.mean([len(own) / 4 / len(set(own)) for own in layers]) == pytest.approx(0.7, abs=0.03)


@pytest.mark.parametrize(("family", "projection"), [("gpt2", "attn.c_proj"), ("llama", "self_attn.o_proj")])
def test_swapped_runs_equal_hooks_on_transformers_own_pass(family, projection):
    model, network, draw = tiny_models.tiny_model(family), tiny_models.plain_network(family), random()
    texts = [[tuple(ids) for ids in draw.integers(3, 400, (2, size)).tolist()] for size in (5, 9, 6, 9)]
    texts += [(own, own[:at] + other[at:]) for own, other in texts[:2] for at in (2, 4)]  # These share columns.
    variations = [Variation(PromptPair("", own, other, (5,), (9,)), other, (9, 5, 77)) for own, other in texts]
    trials = draw_trials(variations, model.heads, draw)
    recording = record(model, trials, model.heads)
    projections = [module for name, module in network.named_modules() if name.endswith(projection)]
    for trial, logits, attention in zip(trials, recording.logits, recording.attention, strict=True):

        def swap(module, inputs, trial=trial):
            by_head = inputs[0].unflatten(-1, (4, -1)).clone()
            numbers = [head.number for head in map(parse_head, trial.group) if projections[head.layer] is module]
            by_head[2, :, numbers] = by_head[1, :, numbers]
            return by_head.flatten(-2)

        hooks = [module.register_forward_pre_hook(swap) for module in projections]
        output = network(torch.tensor([trial.prompt, trial.variation, trial.prompt]), output_attentions=True)
        for hook in hooks:
            hook.remove()
        expected = output.logits[:, -1, trial.candidates].numpy()
        assert logits - logits[:, :1] == pytest.approx(expected - expected[:, :1], abs=1e-4)
        assert attention == pytest.approx(torch.cat(output.attentions, dim=1).numpy(), abs=1e-3)


def test_the_table_comes_from_the_model_and_covers_every_word(tmp_path):
    """The model says the word after "ant", whatever the file calls the answer."""
    model, words = load_model(planted.model(), "cpu"), planted.WORDS[3:]
    rows = [
        {"prompt": f"<s> {frame} ant {word} ant", "counterfactual": f"<s> {frame} ant {words[at - 1]} ant"}
        | {"answer": f" {words[at - 2]}", "wrong": f" {words[at - 3]}"}
        for frame in ("bee", "cat")
        for at, word in enumerate(words)
    ]
    pairs = encode_prompts(planted.task(tmp_path, rows), model, 0).pairs
    table = read_table(model, pairs, pairs[:3], {pair.ids for pair in pairs[3:]}, random())
    assert table == {f" {word}": word for word in words}


@pytest.mark.parametrize(("templates", "held_out"), [(5, "templates"), (1, "prompts"), (0, "words")])
def test_pairs_that_share_a_text_stay_on_one_side(templates, held_out):
    pairs = fact_pairs(templates) or name_pairs()
    pairs += [replace(pair, counterfactual=(*pair.ids[:-1], word), rivals=(9,)) for pair in pairs for word in (98, 99)]
    split = split_prompts(pairs, PromptCounts(), spell, random())
    plan, sides = plan_variations(split, PromptCounts(), 0, spell), (split.fitting, split.choosing, split.test)
    assert split.held_out == held_out
    assert sum(len({pair.ids for pair in side}) for side in sides) == len({pair.ids for side in sides for pair in side})
    assert {*sequences_of(plan.test), *(pair.ids for pair in split.test)}.isdisjoint(plan.used)
    if templates == 1:
        assert sum(map(len, sides)) == len(pairs)
