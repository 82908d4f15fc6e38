import json
import re
from collections import Counter
from itertools import groupby, pairwise, product
from pathlib import Path

import numpy as np
import pytest

from w2c.runs.catalog import configure
from w2c.runs.errors import UserError
from w2c.tasks.tokens.algorithms import ALGORITHMS
from w2c.tasks.tokens.base import SplitSizes, length_bands
from w2c.tasks.tokens.languages import LANGUAGES


def task_and_alphabet(name, **settings):
    task = configure("task", name, **settings)
    return task, task.alphabet(len(task.letters) + 4, task.positions)


def majority(bits):
    return Counter(bits).most_common(1)[0][0]


def added(question):
    left, right = "".join("01+"[token] for token in question).split("+")
    return [int(bit) for bit in f"{int(left, 2) + int(right, 2):b}"]


ANSWERS = {
    "unique_copy": list,
    "unique_bigram_copy": list,
    "unique_reverse": lambda question: question[::-1],
    "sort": sorted,
    "count": lambda question: list(range(question[0], question[1] + 1)),
    "most_frequent": lambda question: [majority(question)],
    "bin_majority": lambda question: [majority(question)],
    "bin_majority_interleave": lambda question: [majority(question[start::3]) for start in range(3)],
    "addition": added,
}


def is_dyck(limit):
    def accepts(word):
        depths = np.cumsum([0, *(1 if letter == "a" else -1 for letter in word)])
        return depths.min() == depths[-1] == 0 and depths.max() <= limit

    return accepts


def is_tomita3(word):
    runs = [(letter, len(list(run)) % 2) for letter, run in groupby(word)]
    return (("1", 1), ("0", 1)) not in pairwise(runs)


PATTERNS = {
    "tomita1": "1*",
    "tomita2": "(10)*",
    "tomita4": "(?!.*000).*",
    "tomita7": "0*1*0*1*",
    "aastar": "(aa)*",
    "aaaastar": "(aaaa)*",
    "ababstar": "(abab)*",
    "abcde": "a+b+c+d+e+",
    "ab_d_bc": "[ab]*d[bc]*",
    "ends_0_2": "[012]*02*",
}
ACCEPTS = {name: re.compile(pattern).fullmatch for name, pattern in PATTERNS.items()} | {
    "tomita3": is_tomita3,
    "tomita5": lambda word: word.count("0") % 2 == word.count("1") % 2 == 0,
    **{f"dyck{limit}": is_dyck(limit) for limit in (2, 3, 4)},
}


def test_there_are_24_tasks_and_each_has_a_reference():
    assert set(ALGORITHMS) == set(ANSWERS)
    assert set(LANGUAGES) == set(ACCEPTS)
    assert len(ALGORITHMS) + len(LANGUAGES) == 24


@pytest.mark.parametrize("name", ALGORITHMS)
def test_answers_follow_from_questions(name):
    task, alphabet = task_and_alphabet(name)
    bos, sep, eos, _ = alphabet.special
    for example in task.draw(alphabet, np.random.default_rng(0), 30):
        ids = list(example.input_ids)
        split = ids.index(sep)
        answer = [token for token in ids[split + 1 :] if token != eos]
        assert ids[0] == bos
        assert answer == ANSWERS[name](ids[1:split])
        assert list(example.target) == [None] * split + ids[split + 1 :] + [None]
        assert example.position_offset + len(ids) <= task.positions


@pytest.mark.parametrize("name", LANGUAGES)
def test_words_and_targets_agree_with_an_independent_recogniser(name):
    task, alphabet = task_and_alphabet(name)
    for example in task.draw(alphabet, np.random.default_rng(0), 15):
        word = "".join(alphabet.tokens[token] for token in example.input_ids[1:-1])
        assert len(word) == example.length
        assert ACCEPTS[name](word)
        for at, allowed in enumerate(example.target[:-1]):
            assert (alphabet.special[2] in allowed) == bool(ACCEPTS[name](word[:at]))
            assert example.input_ids[at + 1] in allowed
    for length in (4, 5, 6):
        words = map("".join, product(task.letters, repeat=length))
        assert sorted(LANGUAGES[name].every(length)) == [word for word in words if ACCEPTS[name](word)]


def test_no_bigram_repeats():
    question = ALGORITHMS["unique_bigram_copy"].draw(np.random.default_rng(1), 150)
    assert len(set(pairwise(question))) == 149


def test_the_published_samples_have_our_targets(shared):
    for row in (shared / "models/index.csv").read_text().splitlines()[1:]:
        folder, name = row.split(",")[:2]
        task, alphabet = task_and_alphabet(name)
        config = json.loads((shared / "models" / folder / "config.json").read_text())
        assert (config["vocab_size"], config["n_positions"]) == (len(alphabet.tokens), alphabet.positions)
        for line in (
            (shared / "models" / folder / "samples.jsonl").read_text().splitlines() if name in LANGUAGES else ()
        ):
            sample = json.loads(line)
            ours = task.laid_out(sample["input_ids"][1:-1])
            assert [target and list(target) for target in ours.target] == sample["target"]


def test_the_test_split_shares_no_input_even_when_there_are_few():
    task, alphabet = task_and_alphabet("aaaastar")
    splits = task.splits(alphabet, SplitSizes(300, 300, 300), seed=0)
    assert not {one.key for one in splits.test} & {one.key for one in splits.fit + splits.validation}
    assert Counter((one.length - 1) // 50 for one in splits.test) == {0: 100, 1: 100, 2: 100}


def test_a_task_with_no_input_to_spare_is_refused():
    task, alphabet = task_and_alphabet("aastar", max_length=4, random_offsets=False)
    with pytest.raises(UserError, match="too few different inputs"):
        task.splits(alphabet, SplitSizes(30, 30, 30), seed=0)


def test_models_that_do_not_fit_are_refused():
    task = configure("task", "unique_copy")
    with pytest.raises(UserError, match="vocabulary of 6 tokens, and task=unique_copy has 154"):
        task.alphabet(6, 303)
    with pytest.raises(UserError, match=r"Lower task\.max_length"):
        task.alphabet(154, 100)


@pytest.mark.parametrize("longest", [1, 2, 3, 10, 150])
def test_bands_cover_every_length_once(longest):
    assert [n for low, high in length_bands(longest) for n in range(low, high + 1)] == list(range(1, longest + 1))


def manuals_task(old="", new=""):
    manual = (Path(__file__).parents[2] / "docs/extending.md").read_text(encoding="utf-8")
    namespace = {}
    exec(re.search(r"# mine/my_task.py\n(.*?)```", manual, re.DOTALL)[1].replace(old, new), namespace)
    return namespace["LastLetter"](name="last_letter", max_length=30)


def test_a_users_task_may_draw_lists_of_numpy_numbers():
    task = manuals_task()
    for example in task.splits(task.alphabet(7, 32), SplitSizes(9, 9, 9), seed=0).test:
        record = json.loads(json.dumps(example.record()))
        assert record["target"][-1] == record["input_ids"][-2]


@pytest.mark.parametrize(
    ("old", "new", "cause"), [("3, 4", "3, 7", "the id 7"), ("(length + 1)", "length", "one entry for each")]
)
def test_a_users_faulty_example_is_refused_at_once(old, new, cause):
    with pytest.raises(UserError, match=f"task=last_letter drew a faulty example.*{cause}"):
        manuals_task(old, new).alphabet(7, 32)
