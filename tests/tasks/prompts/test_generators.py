import re

import pytest

from w2c.runs.errors import UserError
from w2c.tasks.prompts.generators import Acronym, GreaterThan, IndirectObject, Induction


def split(text):
    return re.findall(r" ?[A-Za-z]+| ?\d\d|.", text, re.DOTALL)


def indirect_object(tokens):
    return {token for token in tokens if re.fullmatch(" [A-Z].*", token) and tokens.count(token) == 1}


def later_years(tokens):
    (start,) = [token for token in tokens if token.isdigit()]
    return {f"{year:02}" for year in range(int(start) + 1, 100)}


def what_followed(tokens):
    return {tokens[tokens.index(tokens[-1]) + 1]}


def third_letter(tokens):
    return {tokens[tokens.index("(") - 2][1]}


@pytest.mark.parametrize(
    ("kind", "rule"),
    [
        (IndirectObject, indirect_object),
        (GreaterThan, later_years),
        (Induction, what_followed),
        (Acronym, third_letter),
    ],
)
def test_answers_follow_the_rule_and_counterfactuals_change_them(kind, rule):
    prompts = kind(count=100).read(0, split)
    assert len(prompts) > 90
    assert prompts == kind(count=100).read(0, split) != kind(count=100).read(1, split)
    for prompt in prompts:
        tokens, other = split(prompt.text), split(prompt.counterfactual)
        assert set(prompt.answers) == rule(tokens) != rule(other)
        assert len(tokens) == len(other)
        assert not set(prompt.answers) & set(prompt.rivals)


def test_a_tokenizer_that_splits_years_into_digits_is_refused():
    with pytest.raises(UserError, match="years that split into two tokens"):
        GreaterThan().read(0, list)
