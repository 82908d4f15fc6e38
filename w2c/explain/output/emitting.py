"""A circuit as the source of a program that stands alone."""

import textwrap
from collections.abc import Iterable, Mapping

from w2c.explain.circuit import ANYWHERE, HERE, RELATIONS, Circuit, Line, Output, path_of
from w2c.explain.output.wording import describe, line_names, path_text
from w2c.fit.rules.rules import Condition
from w2c.runs.source import format_source

_WIDTH = 88
_REMARKS = {
    HERE: "`t.here` is the last token itself, which reaches the output through no head.",
    ANYWHERE: "`t.anywhere` is every token of the prompt: the work of heads not named here.",
}
_PROGRAM = """\
from w2c.circuitlib import {imports}
{table}

def circuit(t):
{lines}{remarks}
    scores = {scores}
    return locals()


def run(tokens, swap=None):
    return run_circuit(circuit, tokens, swap)


def trace(tokens, swap=None):
    return trace_circuit(circuit, tokens, swap)


HEADS = heads_of(circuit)
"""


def to_source(circuit: Circuit, table: Mapping[str, str]) -> str:
    """Formatted code, as yet without a docstring. Weights are rounded."""
    names = line_names(circuit)
    lines = "".join(_line(circuit, number, names) for number in circuit.lines)
    outputs = sorted(circuit.outputs, key=lambda output: -output.weight)
    scores = _sum((output.weight, _output(output, names)) for output in outputs)
    remarks = "".join(f"\n    # {text}" for path, text in _REMARKS.items() if path in {one.path for one in outputs})
    imports = {"heads_of", "run_circuit", "trace_circuit", *(output.operator for output in outputs)}
    imports |= {name for line in circuit.lines.values() for name, _ in line.relations()}
    terms = [rule.term for line in circuit.lines.values() for rule in line.rules]
    listed = "lookup" in imports or any(part.name == "key_listed" for term in terms for part in term)
    return format_source(
        _PROGRAM.format(
            imports=", ".join(sorted(imports)),
            table=_table(table) * listed,
            lines=lines.rstrip("\n"),
            remarks=remarks,
            scores=scores,
        )
    )


def _line(circuit: Circuit, number: int, names: Mapping[int, str]) -> str:
    line = circuit.lines[number]
    shares = _shares(line)
    comment = textwrap.fill(
        f"{', '.join(shares)}: {describe(circuit, number, names)}",
        _WIDTH,
        initial_indent="    # ",
        subsequent_indent="    # ",
        break_long_words=False,
    )
    rules = sorted(line.rules, key=lambda rule: (rule.term[0].name != "first_token", -rule.weight))
    score = _sum((rule.weight, " * ".join(_condition(part, names) for part in rule.term)) for rule in rules)
    return f"{comment}\n    {names[number]} = t.head({shares}, {score})\n"


def _shares(line: Line) -> dict[str, float]:
    ranked = sorted(zip(line.heads, line.shares, strict=True), key=lambda pair: -pair[1])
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
    arguments = ["TABLE"] if condition.name == "key_listed" else list(map(repr, condition.arguments))
    return f"t.{condition.name}" + (f"({', '.join(arguments)})" if arguments else "")


def _output(output: Output, names: Mapping[int, str]) -> str:
    more = ", TABLE" if output.operator == "lookup" else "" if output.space is None else f", space={output.space}"
    return f"{output.operator}({path_text(output.path, names)}{more})"


def _table(table: Mapping[str, str]) -> str:
    entries = []
    for output, words in table.items():
        rows = textwrap.wrap(words, _WIDTH - 12, break_long_words=False, break_on_hyphens=False, drop_whitespace=False)
        entries.append(f"{output!r}: ({' '.join(map(repr, rows))})," if len(rows) > 1 else f"{output!r}: {words!r},")
    return f"\n# Each next token, and the words that the model links with it.\nTABLE = {{{''.join(entries)}}}\n"
