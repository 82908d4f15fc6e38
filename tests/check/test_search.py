"""The search for counterexamples, on margins whose failures are planted."""

from itertools import groupby, product

import numpy as np
import pytest

from w2c.check.domains import Case, Domain, RowsDomain, TaskDomain
from w2c.check.search import agreement_margin, search
from w2c.tasks.tokens.algorithms import ALGORITHMS
from w2c.tasks.tokens.base import Alphabet, Example
from w2c.tasks.tokens.generated import BuiltinTask
from w2c.tasks.tokens.languages import LANGUAGES


def seek(domain, margin, seed=0, **options):
    return search(domain, lambda cases: [margin(*case) for case in cases], np.random.default_rng(seed), **options)


def test_one_short_input_at_one_offset_is_found():
    found = seek(Domain(range(30), range(1, 40), 60), lambda *case: -1 if case == ((17,), 43) else 1, budget=40_000)
    assert (found.failures, found.complete) == ([Case((17,), 43)], False)


def test_a_long_run_is_found_and_shrunk_without_a_margin_to_climb():
    def margin(steps, offset):
        return -1 if max(len(list(run)) for _, run in groupby(steps)) > 12 else 1

    assert seek(Domain(range(10), range(1, 60)), margin, budget=30_000).failures[0] == Case((0,) * 13)


def test_climbing_reaches_an_input_that_draws_would_not():
    def margin(steps, offset):
        return 5.5 - sum(step == wanted for step, wanted in zip(steps, (3, 1, 4, 1, 5, 9), strict=False))

    assert seek(Domain(range(10), [6]), margin, budget=100_000).failures == [Case((3, 1, 4, 1, 5, 9))]


@pytest.mark.parametrize("fault", [None, Case((1, 0, 1, 1, 0), 2), Case((0,), 6)])
def test_few_inputs_are_all_tried(fault):
    found = seek(Domain((0, 1), range(1, 6), 7), lambda *case: -1 if case == fault else 1, budget=0, exhaust=10_000)
    assert (found.complete, found.failures) == (True, [fault] if fault else [])
    assert found.tried == sum(2**length * (8 - length) for length in range(1, 6))


def test_a_failure_that_does_not_replay_is_neither_shown_nor_a_proof():
    def margins(cases):
        return [1 if len(cases) == 1 else -1] * len(cases)

    found = search(Domain((0, 1), [3]), margins, np.random.default_rng(0), exhaust=1000)
    assert (found.failures, found.complete) == ([], False)


@pytest.mark.parametrize("name", [*ALGORITHMS, *LANGUAGES])
def test_a_task_lists_what_it_accepts_and_accepts_what_it_draws(name):
    task = BuiltinTask(name=name, max_length=12)
    domain = TaskDomain(task, alphabet := task.alphabet(len(task.letters) + 4, task.positions))
    for example in task.draw(alphabet, np.random.default_rng(0), 12):
        assert domain.holds(case := domain.case(example))
        assert domain.example(case) == example
    size = max((one for one in domain.lengths if len(domain.symbols) ** one < 700), default=0)
    if size and name != "count":
        assert set(domain.every(size)) == set(filter(domain.size, product(domain.symbols, repeat=size)))


def test_mutated_rows_keep_their_markers_and_have_no_targets():
    rows = [Example((5, *ids), 0, (False, *[True] * 4), 5, (None, 0, 0, 0, 0)) for ids in [(0, 1, 2, 3), (3, 3, 1, 0)]]
    domain, seen = RowsDomain(rows, Alphabet(tuple("abcdeB"), (5,), 8)), []
    found = seek(domain, lambda steps, offset: seen.append((steps, offset)) or 3.5 - steps.count(2), budget=5000)
    assert found.failures == [Case((5, 2, 2, 2, 2))]
    assert {(steps[0], len(steps), max(steps[1:]) < 4, offset) for steps, offset in seen} == {(5, 5, True, 0)}
    assert domain.example(domain.case(rows[0])).target is None


@pytest.mark.parametrize(("other", "agrees"), [(0.51, True), (0.53, False), (np.nan, False)])
def test_real_outputs_agree_within_a_tolerance(other, agrees):
    assert (agreement_margin(np.array([[0.0], [0.5]]), np.array([[0.0], [other]]), "real") >= 0) == agrees


def test_the_margin_of_agreement_is_negative_only_where_predictions_differ():
    logits = np.array([[2.0, 1.0], [-1.0, 3.0]])
    assert agreement_margin(logits, 9 * logits, "argmax") > agreement_margin(logits, logits, "argmax") > 0
    assert agreement_margin(logits, logits - 1.5, "argmax") > 0 > agreement_margin(logits, logits - 1.5, "multilabel")
    assert agreement_margin(logits, logits[::-1], "argmax") < 0
