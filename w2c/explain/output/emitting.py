"""Prints a circuit as the source of a standalone Python program."""

import re
import textwrap
from collections.abc import Iterable, Mapping

from w2c.circuitlib.relations import RELATIONS
from w2c.explain.circuit import (
    ANYWHERE,
    AT_SUBJECT,
    HERE,
    KEY_LISTED,
    CircuitTree,
    GroupPath,
    HeadGroup,
    NeuronTerm,
    Output,
    path_of,
)
from w2c.explain.output.wording import describe, group_names, path_text
from w2c.fit.rules.rules import Condition
from w2c.runs.source import format_source

_WIDTH = 88  # The line length of an emitted program.
_REMARKS = {
    HERE: "`t.here` is the last token itself, which reaches the output through no head.",
    ANYWHERE: "`t.anywhere` is every token of the prompt. It stands for the heads not named here.",
    AT_SUBJECT: "`t.at_subject` is the clause's subject, as heads not named here pass it on.",
}
_KEY_FORMS = {
    r"\S\+\S": "A key such as a+b needs both words in the prompt.",
    r"<\w+>": "A key such as <noun>s covers unlisted words by their longest listed ending.",
}
_PROGRAM = """\
from w2c.circuitlib import {imports}
{table}

def circuit(t):
{body}
    scores = {scores}
    return locals()


def run(tokens, swap=None):
    return run_circuit(circuit, tokens, swap)


def trace(tokens, swap=None):
    return trace_circuit(circuit, tokens, swap)


HEADS = heads_of(circuit)
"""


def emit(circuit: CircuitTree) -> str:
    """Return the circuit's formatted code, without a docstring. Weights are rounded, and the largest come first."""
    names = group_names(circuit)
    groups = "".join(_group(circuit, number, names) for number in circuit.groups)
    outputs = sorted(circuit.outputs, key=lambda output: -output.weight)
    scores = _sum((output.weight, _output(output, names)) for output in outputs)
    remarks = "".join(
        f"\n    # {text}" for path, text in _REMARKS.items() if path in {one.path[-1:] for one in outputs}
    )
    imports = {"heads_of", "run_circuit", "trace_circuit", *(output.operator for output in outputs)}
    imports |= {name for group in circuit.groups.values() for name, _ in group.relations()}
    terms = [rule.term for group in circuit.groups.values() for rule in group.rules]
    listed = "lookup" in imports or any(KEY_LISTED in term for term in terms)
    table, body = _table(circuit.table) * listed, groups.rstrip("\n") + remarks
    if circuit.neurons:
        body, scores = body + _neurons(circuit, names), f"{scores} + neurons"
        imports |= {"neuron", "neurons_of"}
        imports |= {term.function for neuron in circuit.neurons for term in (*neuron.reads, *neuron.writes)}
    code = _PROGRAM.format(imports=", ".join(sorted(imports)), table=table, body=body, scores=scores)
    return format_source(code + ("NEURONS = neurons_of(circuit)\n" if circuit.neurons else ""))


def _group(circuit: CircuitTree, number: int, names: Mapping[int, str]) -> str:
    """Return the statement that defines a head group, under a comment that says what the group does."""
    group = circuit.groups[number]
    shares = _shares(group)
    comment = textwrap.fill(
        f"{', '.join(shares)}: {describe(circuit, number, names)}",
        _WIDTH,
        initial_indent="    # ",
        subsequent_indent="    # ",
        break_long_words=False,
    )
    rules = sorted(group.rules, key=lambda rule: (rule.term[0].name != "first_token", -rule.weight))
    score = _sum((rule.weight, " * ".join(_condition(part, names) for part in rule.term)) for rule in rules)
    return f"{comment}\n    {names[number]} = t.head({shares}, {score})\n"


def source_text(source: GroupPath | Output, names: Mapping[int, str]) -> str:
    """Return the code of what a neuron reads from: a variable, or an output without its weight."""
    return _output(source, names) if isinstance(source, Output) else path_text(source, names)


def _neurons(circuit: CircuitTree, names: Mapping[int, str]) -> str:
    """Return the statements that sum the neurons. Their weights differ widely in size, so each keeps two digits."""

    def code(term: NeuronTerm) -> str:
        source = "" if term.source is None else f"{source_text(term.source, names)}, "
        return f"{term.function}({source}{term.arguments})"

    def call(term: NeuronTerm) -> str:
        return f"{float(f'{term.weight:.2g}')} * {variables.get(code(term), code(term))}"

    variables: dict[str, str] = {}  # A read of the table is long, and many neurons share it, so it gets a name.
    for term in (term for neuron in circuit.neurons for term in neuron.reads):
        if isinstance(term.source, Output) and code(term) not in variables:
            name = "from_" + path_text(term.source.path[:1], names).removeprefix("t.")
            variables[code(term)] = f"{name}_{len(variables)}" if name in variables.values() else name
    terms = []
    for neuron in circuit.neurons:
        reads = [*map(call, neuron.reads), *([str(float(f"{neuron.bias:.2g}"))] if neuron.bias else [])]
        sums = (" + ".join(parts).replace(" + -", " - ") for parts in (reads, map(call, neuron.writes)))
        terms.append(f"neuron({neuron.name!r}, {', '.join(sums)})")
    lines = [f"{name} = {read}" for read, name in variables.items()]
    lines += ["# MLP neurons: what each reads, and what it writes. `scores` adds what they leave."]
    return "".join(f"\n    {line}" for line in (*lines, f"neurons = {' + '.join(terms)}"))


def _shares(group: HeadGroup) -> dict[str, float]:
    ranked = sorted(zip(group.heads, group.shares, strict=True), key=lambda pair: -pair[1])
    return {str(head): max(round(share, 2), 0.01) for head, share in ranked}


def _sum(terms: Iterable[tuple[float, str]]) -> str:
    signed = [
        f"{'-' if weight < 0 else '+'} {abs(weight):.{1 if abs(weight) >= 0.3 else 2}f} * {term}"
        for weight, term in terms
    ]
    return " ".join(signed).removeprefix("+ ") or "0"


def _condition(condition: Condition, names: Mapping[int, str]) -> str:
    if condition.name in RELATIONS:
        return f"{condition.name}({path_text(path_of(condition), names)})"
    arguments = ["TABLE"] if condition == KEY_LISTED else list(map(repr, condition.arguments))
    return f"t.{condition.name}" + (f"({', '.join(arguments)})" if arguments else "")


def _output(output: Output, names: Mapping[int, str]) -> str:
    more = ", TABLE" if output.operator == "lookup" else "" if output.space is None else f", space={output.space}"
    when = f"t.when({_condition(output.when, names)}) * " if output.when else ""
    return f"{when}{output.operator}({path_text(output.path, names)}{more})"


def _table(table: Mapping[str, str]) -> str:
    """Return the definition of TABLE, with long word lists wrapped into adjacent string literals."""
    entries = []
    for output, words in table.items():
        rows = textwrap.wrap(words, _WIDTH - 12, break_long_words=False, break_on_hyphens=False, drop_whitespace=False)
        entries.append(f"{output!r}: ({' '.join(map(repr, rows))})," if len(rows) > 1 else f"{output!r}: {words!r},")
    keys = " ".join(table.values())
    comment = "# For each next token, these are the words that the model links with it."
    comment += "".join(f"\n# {text}" for form, text in _KEY_FORMS.items() if re.search(form, keys))
    return f"\n{comment}\nTABLE = {{{''.join(entries)}}}\n"
