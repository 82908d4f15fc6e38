"""The files that a run leaves for its readers, for `verify` and for `report`."""

import json
import textwrap
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import safetensors.torch

from w2c.decompile.metrics import DecompileMetrics, FoundProgram
from w2c.decompile.output.drafts import ProgramDraft
from w2c.decompile.output.examples import explain, is_learnt
from w2c.decompile.output.outcomes import Outcome
from w2c.decompile.record import CHECKSUMS, LINES, PICTURES, PROGRAM, TEST, ShownLine, ShownLines
from w2c.decompile.verdict import mechanism_sentence, scope_sentence
from w2c.drasp.bases import basis
from w2c.drasp.learnt import FILE_NAME, LearntOperator
from w2c.drasp.nodes import Aggregate, ElementWise, Selector, Statement
from w2c.models.small.network import Network
from w2c.models.small.options import MODEL_CONFIG, WEIGHTS
from w2c.runs.directory import RunDirectory
from w2c.runs.errors import UserError
from w2c.runs.source import docstring_text
from w2c.tasks.tokens.base import Alphabet, Example

SHOWN_TOKENS = 18
EXPLAINED_EXAMPLES = 24  # Learnt statements are illustrated from roughly this many inputs.
MAX_NAME = 80  # The most characters of the model's name in the program's docstring.
RULES = {
    "argmax": "The prediction is the largest logit.",
    "multilabel": "The prediction is the set of logits above 0.",
    "real": "The logits are real outputs, and agree with the model's if they lie within 0.01 plus 1%.",
}


def write_model(run: RunDirectory, model: Network) -> None:
    """Copy the model into the run directory, which can then be loaded as a model folder."""
    config = json.dumps(model.config, indent=2, sort_keys=True) + "\n"
    weights = {name: weight.detach().cpu().contiguous() for name, weight in model.weights.items()}
    run.write_text(MODEL_CONFIG, config)
    run.write_bytes(WEIGHTS, safetensors.torch.save(weights, metadata={"format": "pt", "config": config}))


def write_program(
    run: RunDirectory, code: str, arrays: Mapping[str, np.ndarray], docstring: str = "It has not been measured yet."
) -> None:
    """Write `program.py` and its learnt arrays."""
    if arrays:
        run.write_arrays(FILE_NAME, arrays)
    run.write_text(PROGRAM, f'"""{docstring}\n"""\n\n{code}')


def describe_program(task: str, size: FoundProgram, measured: DecompileMetrics) -> str:
    """Return the text of a measured program's docstring."""
    model = docstring_text(measured.model.name[-MAX_NAME:])
    origin = "given by the user, and scored against" if size.given else "decompiled from"
    text = f"It was {origin} the model {model}. {RULES[measured.decision]}"
    if size.opaque_parameters and not size.given:
        text += " report.html plots what is learnt, and gives examples."
    if not size.reads_token:
        text += " It ignores its input." if size.position_free else " It ignores its input's tokens."
    text += f" It agrees with the model at every scored position of {measured.match:.1%} of"
    text += f" {measured.sequences:,} {'test ' if size.given else ''}sequences"
    text += f"{'' if size.given else ' that played no part in making it'}. {mechanism_sentence(measured)}"
    text += f" {scope_sentence(measured)}"
    title = f"The logits of a model on the task {docstring_text(task[: MAX_NAME // 2])}, as a D-RASP program."
    return f"{title}\n\n{textwrap.fill(text, 88, break_long_words=False, break_on_hyphens=False)}"


def write_checksums(run: RunDirectory, outcomes: Sequence[Outcome]) -> None:
    """Keep a checksum of the program's predictions on each test sequence."""
    run.write_arrays(CHECKSUMS, {"test": np.array([outcome.checksum for outcome in outcomes], dtype=np.uint16)})


def write_test(run: RunDirectory, examples: Sequence[Example]) -> None:
    """Store the test sequences. A resumed run must keep its own, since it may have been fitted on any others."""
    text = "".join(json.dumps(example.record(), separators=(",", ":")) + "\n" for example in examples)
    if run.resumed and (path := run.path / TEST).is_file() and path.read_text(encoding="utf-8") != text:
        raise UserError(
            f"The task's sequences have changed since the run in {run.path} began, so its test would not be fresh. "
            f"Put them back, or start a new run with model.path={run.path}."
        )
    run.write_text(TEST, text)


def write_lines(run: RunDirectory, draft: ProgramDraft, alphabet: Alphabet, examples: Sequence[Example]) -> None:
    """Store what the page shows of each statement: its tensor, its values on one input, and examples if learnt."""
    program = draft.exported.program
    shown = min(examples, key=lambda example: abs(len(example.input_ids) - SHOWN_TOKENS))
    ids, offset = shown.input_ids[: 2 * SHOWN_TOKENS], shown.position_offset
    values = program.trace(ids, offset)
    pictures = {f"values/{name}": value for name, value in values.items()}
    pictures |= {f"tensor/{program.names[node]}": tensor for node, tensor in program.tensors.items()}
    some = sorted(examples, key=lambda example: example.length)[: 2 * len(examples) // 3 + 1]
    explanations = explain(program, some[:: max(1, len(some) // EXPLAINED_EXAMPLES)], alphabet.tokens)
    lines = []
    for node in program.statements:
        name = program.names[node]
        if isinstance(node, ElementWise) and isinstance(node.op, LearntOperator):
            pictures[f"tensor/{name}"] = node.op.arrays["embed"]
        lines.append(_shown(node, name, explanations.get(name, [])))
    stored = ShownLines(input_ids=list(ids), position_offset=offset, lines=lines, both_ways=program.both_ways)
    run.write_json(LINES, stored.model_dump())
    run.write_arrays(PICTURES, {name: array.astype(np.float32) for name, array in pictures.items()})


def _shown(node: Statement, name: str, examples: list[str]) -> ShownLine:
    line = partial(ShownLine, name=name, learnt=is_learnt(node), examples=examples)
    if isinstance(node, Selector):
        return line(kind="select", rows=basis(node.q), columns=basis(node.k))
    if isinstance(node, Aggregate):
        return line(kind="aggregate", rows="", columns=basis(node))
    if isinstance(node, ElementWise):
        return line(kind="element_wise_op", rows="", columns=basis(node))
    return line(kind="project", rows=basis(node.v), columns="output")
