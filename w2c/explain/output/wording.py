"""Writes the variable name and the comment of each head group, from its rules and from the outputs that read it."""

from collections.abc import Mapping

from w2c.circuitlib.operators import OPERATORS
from w2c.circuitlib.relations import RELATIONS
from w2c.explain.circuit import (
    ANYWHERE,
    AT_SUBJECT,
    HERE,
    CircuitTree,
    GroupPath,
    HeadGroup,
    Output,
    path_of,
    reads_a_group,
)
from w2c.fit.rules.rules import Condition, Rule

_WORTH_SAYING = 0.35  # A comment omits a rule or an output that is weaker than this share of the strongest.
_MOST_SAID = 2  # A comment names at most this many places, places avoided, and effects.

# Phrases for the conditions on the text, as the first factor of a rule and as a later one. Relations have their own.
_PLACES = {
    "itself": "at their own token",
    "previous_token": "at the previous token",
    "duplicate": "at an earlier copy of this word",
    "induction": "at what followed this word before",
    "same_word": "at copies of this word",
    "occurs_once": "at a word that has occurred once",
    "log_distance": "far back",
    "same_sentence": "in this sentence",
    "previous_sentence": "in the previous sentence",
    "same_clause": "in this clause",
    "same_context": "at a token that follows the same word as this one",
    "same_tag": "at a word of this one's kind",
    "subject": "at the subject",
    "after_subject": "at the word after the subject",
    "subject_modifier": "at words after the subject that are no nouns",
    "key_listed": "at a word of TABLE",
    "key_is": "at {}",
    "key_follows": "just after {}",
    "latest": "at the nearest {}",
    "back": "{} tokens back",
    "key_in": "at {}",
}
_NARROWINGS = {
    "key_is": "if that is {}",
    "key_listed": "if that is a word of TABLE",
    "query_is": "when on {}",
    "query_in": "when on {}",
    "query_is_subject": "when on the subject",
}
_KINDS = {
    **{kind: f"{kind} word" for kind in ("content", "capitalised", "repeated", "quoted")},
    "punctuation": "punctuation mark",
    "first_sentence": "word of the first sentence",
    "word_piece": "later part of a word or number",
}
# The variable name for a head group that attends mainly by one of these conditions.
_NAMES = {
    "itself": "itself",
    "same_word": "itself",
    "previous_token": "previous",
    "duplicate": "duplicate",
    "induction": "induction",
    "subject": "subject",
    "after_subject": "after_subject",
    "subject_modifier": "modifier",
}
_UNNAMED = {ANYWHERE[0]: "t.anywhere", AT_SUBJECT[0]: "t.at_subject"}


def group_names(circuit: CircuitTree) -> dict[int, str]:
    """Return a distinct identifier for each group. If a name is taken, the group's main head is appended to it."""
    names: dict[int, str] = {}
    for number, group in circuit.groups.items():
        name = _name(group, _outputs_of(circuit, number), names, _is_avoided(circuit, number))
        main = max(zip(group.shares, group.heads, strict=True))[1]
        names[number] = f"{name}_{str(main).lower()}" if name in names.values() else name
    return names


def path_text(path: GroupPath, names: Mapping[int, str]) -> str:
    """Return a path as code, such as `mover.via(induction)`."""
    first, *later = ["t.here"] if path == HERE else [_UNNAMED.get(number) or names[number] for number in path]
    return first + "".join(f".via({name})" for name in later)


def describe(circuit: CircuitTree, number: int, names: Mapping[int, str]) -> str:
    """Return the comment on a group, such as "look at a name, but not ... This raises the fetched token"."""
    rules = _main_rules(circuit.groups[number])
    phrases = {rule: " ".join(_phrase(part, at == 0, names) for at, part in enumerate(rule.term)) for rule in rules}
    wanted, avoided = ([phrases[rule] for rule in rules if sign * rule.weight > 0][:_MOST_SAID] for sign in (1, -1))
    alone = len(circuit.groups[number].heads) == 1
    sentence = f"{'looks' if alone else 'look'} {', or '.join(wanted) or 'anywhere'}" + (
        f", but not {', nor '.join(avoided)}" if avoided else ""
    )
    outputs = _outputs_of(circuit, number)
    if not outputs:
        return f"{sentence}."
    strong = [output for output in outputs if abs(output.weight) >= _WORTH_SAYING * abs(outputs[0].weight)]
    effects = dict.fromkeys(_effect(output, names) for output in strong[:_MOST_SAID])
    return f"{sentence}. This {' and '.join(effects)}."


def _main_rules(group: HeadGroup) -> list[Rule]:
    """Return the rules worth describing, strongest first. Rules for the first-token attention sink are left out."""
    rules = [rule for rule in group.rules if all(part.name != "first_token" for part in rule.term)]
    rules = [rule for rule in rules if rule.term[0].name != "log_distance"] or rules
    rules.sort(key=_strength, reverse=True)
    first_wanted = next((rule for rule in rules if rule.weight > 0), None)
    return [rule for rule in rules if rule is first_wanted or _strength(rule) >= _WORTH_SAYING * _strength(rules[0])]


def _strength(rule: Rule) -> float:
    """Return a rule's prominence. One that reads a group counts double, since readers of a circuit look for those."""
    return abs(rule.weight) * (1 + reads_a_group(rule.term))


def _outputs_of(circuit: CircuitTree, number: int) -> list[Output]:
    return sorted(
        (output for output in circuit.outputs if output.path[:1] == (number,)), key=lambda one: -abs(one.weight)
    )


def _is_avoided(circuit: CircuitTree, number: int) -> bool:
    """Return whether the strongest rule that follows this group to a key turns attention away from that key."""
    weights = [
        rule.weight
        for group in circuit.groups.values()
        for rule in group.rules
        if (first := rule.term[0]).name in RELATIONS
        and not RELATIONS[first.name].reads_at_key
        and path_of(first)[0] == number
    ]
    return max(weights, key=abs, default=0) < 0


def _name(group: HeadGroup, outputs: list[Output], names: Mapping[int, str], avoided: bool) -> str:
    """Return a head group's name: after its main rule if that has one, or else after what reads the group."""
    wanted = [part for rule in _main_rules(group) if rule.weight > 0 for part in rule.term]
    main = wanted[0].name if wanted else ""
    if name := RELATIONS[main].group_name if main in RELATIONS else _NAMES.get(main):
        return name
    if flagged := [path_of(part) for part in wanted if part.name == "key_has"]:
        source = names[flagged[0][-1]].removeprefix("at_")
        return "at_repeat" if source.startswith(("duplicate", "induction")) else f"at_{source}"
    if avoided and not any(output.weight > 0 and len(output.path) == 1 for output in outputs):
        return "inhibitor"
    if outputs:
        suppresses = outputs[0].operator == "copy" and outputs[0].weight < 0
        return "suppressor" if suppresses else OPERATORS[outputs[0].operator].group_name
    kinds = [str(part.arguments[0]) for part in wanted if part.name in ("key_is", "latest")]
    return kinds[0] if kinds else "context"


def _effect(output: Output, names: Mapping[int, str]) -> str:
    through = f" through `{path_text(output.path[1:], names)}`" if output.path[1:] else ""
    operator = OPERATORS[output.operator]
    return (operator.positive if output.weight > 0 else operator.negative) + through


def _phrase(condition: Condition, is_first: bool, names: Mapping[int, str]) -> str:
    """Put one factor of a rule into words. A condition without a phrase is given by its name."""
    if relation := RELATIONS.get(condition.name):
        phrase = relation.place if is_first else relation.narrowing
        subject = f"`{path_text(path_of(condition), names)}`"
    else:
        phrase, subject = (_PLACES if is_first else _NARROWINGS).get(condition.name, ""), _noun(condition)
    return phrase.format(subject) or f"by `{condition.name}`"


def _noun(condition: Condition) -> str:
    if not condition.arguments or not isinstance(kind := condition.arguments[0], str) or condition.is_word_list:
        return ", ".join(map(repr, condition.arguments))
    noun = _KINDS.get(kind, kind.replace("_", " "))
    return noun if condition.name == "latest" else f"{'an' if noun[:1] in 'aeiou' else 'a'} {noun}"
