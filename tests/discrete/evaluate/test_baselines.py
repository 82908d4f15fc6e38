import numpy as np

from w2c.discrete.evaluate.baselines import leads
from w2c.discrete.evaluate.scores import Comparison
from w2c.tasks.numeric.data import Sequences


def unbeaten(target, given):
    data = Sequences.whole(np.zeros((1, len(target), 1)), target[None, :, None])
    return {
        lead.baseline
        for lead in leads(data, given[None, :, None], None, Comparison((False,)))
        if lead.lead <= lead.margin
    }


def test_a_good_program_beats_every_baseline_on_a_dozen_rows():
    target, noise = np.random.default_rng(0).normal(size=(2, 12))
    assert not unbeaten(target, target + 0.01 * noise)


def test_a_lucky_guess_at_noise_seldom_beats_them_all():
    draws = np.random.default_rng(0).normal(size=(300, 2, 20))
    assert sum(not unbeaten(target, 0.3 * guess) for target, guess in draws) <= 3


def test_following_a_random_walk_loosely_does_not_beat_repeating_it():
    steps, noise = np.random.default_rng(0).normal(size=(2, 2000))
    assert unbeaten(steps.cumsum(), steps.cumsum() + 2 * noise) == {"repeating the last output"}


def test_silence_about_rare_events_is_no_better_than_the_median():
    assert "the median" in unbeaten(1.0 * (np.arange(2000) % 170 == 9), np.zeros(2000))


def test_a_few_neighbouring_labels_do_not_define_the_last_output():
    target = np.random.default_rng(0).normal(size=(1, 300, 1))
    target[:, 7::2] = np.nan
    found = leads(Sequences.whole(np.zeros(target.shape), target), target + 0.01, None, Comparison((False,)))
    assert [lead.baseline for lead in found if np.isinf(lead.margin)] == ["repeating the last output"]
