"""A name and a sentence for each line of a circuit, from its rules and from the outputs that read it."""

from collections.abc import Mapping

from w2c.explain.circuit import (
    ANYWHERE,
    HERE,
    READS_AT_QUERY,
    RELATIONS,
    Circuit,
    Line,
    Output,
    Path,
    path_of,
    reads_a_line,
)
from w2c.fit.rules.rules import Condition, Rule

_WORTH_SAYING = 0.35  # Of the line's strongest rule.
_MOST_SAID = 2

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
    "key_listed": "at a word of TABLE",
    "key_is": "at {}",
    "key_follows": "just after {}",
    "latest": "at the nearest {}",
    "back": "{} tokens back",
    "key_in": "at {}",
    "looked_at": "where {} looked",
    "just_before": "just before where {} looked",
    "just_after": "just after where {} looked",
    "key_equals": "at the word that {} fetched",
    "fetched_query": "where {} fetched this word",
    "key_has": "where {} found something",
}
_NARROWINGS = {
    "key_is": "if that is {}",
    "key_listed": "if that is a word of TABLE",
    "key_has": "if {} found something there",
    "query_is": "when on {}",
    "query_in": "when on {}",
    "query_has": "when {} has found something",
}
_KINDS = {
    **{kind: f"{kind} word" for kind in ("content", "capitalised", "repeated", "quoted")},
    "punctuation": "punctuation mark",
    "first_sentence": "word of the first sentence",
    "word_piece": "later part of a word or number",
}
# For each operator: what a line that feeds it is called, and what it does with a weight above 0, and below.
_OUTPUTS = {
    "copy": ("mover", "raises the fetched token", "suppresses the fetched token"),
    "first_letter": ("initial", "raises its first letter", "suppresses its first letter"),
    "next_in_list": ("item", "raises the item after it", "suppresses the item after it"),
    "larger": ("number", "favours larger numbers", "holds back larger numbers"),
    "difference": ("number", "favours larger numbers", "holds back larger numbers"),
    "near": ("number", "favours numbers near it", "holds back numbers near it"),
    "lookup": ("word", "raises what TABLE gives for it", "suppresses what TABLE gives for it"),
}
_NAMES = {
    "itself": "itself",
    "same_word": "itself",
    "previous_token": "previous",
    "duplicate": "duplicate",
    "induction": "induction",
    "fetched_query": "induction",
}


def line_names(circuit: Circuit) -> dict[int, str]:
    """Distinct identifiers. Where two lines earn the same name, the later one has its main head added."""
    names: dict[int, str] = {}
    for number, line in circuit.lines.items():
        name = _name(line, _outputs_of(circuit, number), names, _is_avoided(circuit, number))
        main = max(zip(line.shares, line.heads, strict=True))[1]
        names[number] = f"{name}_{str(main).lower()}" if name in names.values() else name
    return names


def path_text(path: Path, names: Mapping[int, str]) -> str:
    if path in (HERE, ANYWHERE):
        return "t.here" if path == HERE else "t.anywhere"
    return names[path[0]] + "".join(f".via({names[number]})" for number in path[1:])


def describe(circuit: Circuit, number: int, names: Mapping[int, str]) -> str:
    """What the heads of a line do, as in "look at a name, but not ... This raises the fetched token"."""
    telling = _telling(circuit.lines[number])
    wanted, avoided = (
        [_phrase(rule, names) for rule in telling if sign * rule.weight > 0][:_MOST_SAID] for sign in (1, -1)
    )
    alone = len(circuit.lines[number].heads) == 1
    sentence = f"{'looks' if alone else 'look'} {', or '.join(wanted) or 'anywhere'}" + (
        f", but not {', nor '.join(avoided)}" if avoided else ""
    )
    outputs = _outputs_of(circuit, number)
    if not outputs:
        return f"{sentence}."
    strong = [output for output in outputs if abs(output.weight) >= _WORTH_SAYING * abs(outputs[0].weight)]
    effects = dict.fromkeys(_effect(output, names) for output in strong[:_MOST_SAID])
    return f"{sentence}. This {' and '.join(effects)}."


def _telling(line: Line) -> list[Rule]:
    """The rules that say where to look, other than at rest. The strongest comes first."""
    rules = [rule for rule in line.rules if all(part.name != "first_token" for part in rule.term)]
    rules = [rule for rule in rules if rule.term[0].name != "log_distance"] or rules
    rules.sort(key=_strength, reverse=True)
    first_wanted = next((rule for rule in rules if rule.weight > 0), None)
    return [rule for rule in rules if rule is first_wanted or _strength(rule) >= _WORTH_SAYING * _strength(rules[0])]


def _strength(rule: Rule) -> float:
    """A rule that reads a line counts double: it is what a reader of a circuit looks for."""
    return abs(rule.weight) * (1 + reads_a_line(rule.term))


def _outputs_of(circuit: Circuit, number: int) -> list[Output]:
    return sorted((one for one in circuit.outputs if one.path[:1] == (number,)), key=lambda one: -abs(one.weight))


def _is_avoided(circuit: Circuit, number: int) -> bool:
    """Whether the strongest of the rules that follow this line to a key turns its heads away from there."""
    weights = [
        rule.weight
        for line in circuit.lines.values()
        for rule in line.rules
        if (first := rule.term[0]).name in READS_AT_QUERY and path_of(first)[0] == number
    ]
    return max(weights, key=abs, default=0) < 0


def _name(line: Line, outputs: list[Output], names: Mapping[int, str], avoided: bool) -> str:
    wanted = [part for rule in _telling(line) if rule.weight > 0 for part in rule.term]
    if wanted and wanted[0].name in _NAMES:
        return _NAMES[wanted[0].name]
    if flagged := [path_of(part) for part in wanted if part.name == "key_has"]:
        source = names[flagged[0][-1]].removeprefix("at_")
        return "at_repeat" if source.startswith(("duplicate", "induction")) else f"at_{source}"
    if avoided and not any(output.weight > 0 and len(output.path) == 1 for output in outputs):
        return "inhibitor"
    if outputs:
        return (
            "suppressor"
            if outputs[0].operator == "copy" and outputs[0].weight < 0
            else _OUTPUTS[outputs[0].operator][0]
        )
    kinds = [str(part.arguments[0]) for part in wanted if part.name in ("key_is", "latest")]
    return kinds[0] if kinds else "context"


def _effect(output: Output, names: Mapping[int, str]) -> str:
    through = f" through `{path_text(output.path[1:], names)}`" if output.path[1:] else ""
    return _OUTPUTS[output.operator][1 if output.weight > 0 else 2] + through


def _phrase(rule: Rule, names: Mapping[int, str]) -> str:
    first, *rest = rule.term
    parts = [_PLACES[first.name].format(_object(first, names))]
    return " ".join(parts + [_NARROWINGS[part.name].format(_object(part, names)) for part in rest])


def _object(condition: Condition, names: Mapping[int, str]) -> str:
    if condition.name in RELATIONS:
        return f"`{path_text(path_of(condition), names)}`"
    if not condition.arguments or not isinstance(kind := condition.arguments[0], str) or condition.is_word_list:
        return ", ".join(map(repr, condition.arguments))
    noun = _KINDS.get(kind, kind.replace("_", " "))
    return noun if condition.name == "latest" else f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"
