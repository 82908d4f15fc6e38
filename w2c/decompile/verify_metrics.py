"""The stored figures of a `decompile` run against the same figures, measured again on its own test sequences."""

import ast
from collections.abc import Iterator, Sequence

from w2c.check.result import Check, not_measured
from w2c.decompile.figures import Agreement, ConstantBaseline, ProgramFigures, pooled_agreement
from w2c.decompile.history import NAMING, TRANSLATION, front
from w2c.decompile.output.measurement import Outcome
from w2c.decompile.output.patching_agreement import MeasuredSwaps
from w2c.decompile.output.summary import by_length, constant_baseline, first_differences, is_at_chance, shares
from w2c.decompile.record import CHECKSUMS, DecompileRecord, code_bytes, emitted_source
from w2c.drasp.learnt import FILE_NAME as LEARNT
from w2c.runs.store import Run, read_arrays

SHARES = ("match", "program_accuracy", "model_accuracy")
ROUNDING = 1e-6  # Of a count that is computed from a share.
STATEMENTS = ("select", "aggregate", "element_wise_op", "project")


def outcome_checks(run: Run, record: DecompileRecord, outcomes: Sequence[Outcome]) -> Iterator[Check]:
    """The shares, the same by length, the listed differences and the baseline.

    Each count must be the same, but for the sequences on which rounding could tip a prediction of the model's.
    """
    rule, alphabet, ties = record.decision, record.alphabet, sum(outcome.near_tie for outcome in outcomes)
    measured = shares(outcomes, rule)
    for name in SHARES:
        stored, due = getattr(record, name), getattr(measured, name)
        if (stored, due) != (None, None):
            same = record.sequences == len(outcomes) and _close(stored, due, len(outcomes), ties)
            detail = f"{_percent(due)} of {len(outcomes):,}; the run has {_percent(stored)} of {record.sequences:,}"
            yield Check(f"{name.replace('_', ' ')} on the held-out sequences", same, detail)
    bands = by_length(outcomes, rule, _longest(run, record))
    wrong = [band for band in bands | record.bands if not _agree(record.bands.get(band), bands.get(band), ties)]
    yield Check("figures by length", not wrong, f"they differ for lengths {', '.join(wrong)}" if wrong else "the same")
    differences = first_differences(outcomes, alphabet)
    same = sum(one not in differences for one in record.differences) <= ties
    same &= abs(len(record.differences) - len(differences)) <= ties
    yield Check("listed differences", same, f"{len(differences)}; the run lists {len(record.differences)}")
    constant = constant_baseline(outcomes, alphabet)
    if record.format_version == 1:
        yield from _first_format_checks(record, constant)
    elif record.constant is not None:
        yield _baseline_check(record.constant, constant, len(outcomes), ties)
        due = is_at_chance(outcomes, rule)
        yield Check("the warning of a model at chance", record.at_chance == due, "it is due" if due else "none is due")


def _first_format_checks(record: DecompileRecord, constant: ConstantBaseline) -> Iterator[Check]:
    """Format 1 has a laxer rule, so a later run must not pass for one. Its verdict could not say `constant`."""
    later = (record.constant, record.swaps, record.swap_agreement, record.program and record.program.reads_token)
    if any(figure is not None for figure in later):
        yield Check("the run's format", False, "it says 1, but holds figures that only later formats have")
    if not constant.model_varies:
        yield Check("the model always predicts the same", None, f"{constant.prediction}, on every test sequence")


def _longest(run: Run, record: DecompileRecord) -> int | None:
    """Where the bands of length end. A task's own class need not have stored that in the config."""
    ends = [int(end) for band in record.bands if (end := band.rpartition("-")[2]).isdecimal()]
    return run.config["task"].get("max_length") or max(ends, default=None)


def _percent(share: float | None) -> str:
    return "nothing" if share is None else f"{share:.2%}"


def _close(stored: float | None, due: float | None, sequences: int, ties: int) -> bool:
    if stored is None or due is None:
        return stored == due
    return abs(stored - due) * sequences <= ties + ROUNDING


def _agree(stored: Agreement | None, due: Agreement | None, ties: int) -> bool:
    if stored is None or due is None or stored.sequences != due.sequences:
        return False
    return all(_close(getattr(stored, name), getattr(due, name), due.sequences, ties) for name in SHARES)


def _baseline_check(stored: ConstantBaseline, due: ConstantBaseline, sequences: int, ties: int) -> Check:
    counts = max(abs(stored.wins - due.wins), abs(stored.losses - due.losses)) <= ties
    counts &= _close(stored.match, due.match, sequences, ties)
    model = ties > 0 or (stored.prediction, stored.model_varies) == (due.prediction, due.model_varies)
    detail = f"always {due.prediction} matches on {due.match:.2%}; the run has {stored.match:.2%}"
    return Check("the constant baseline", counts and model and stored.program_varies == due.program_varies, detail)


def program_check(run: Run, program: ProgramFigures) -> Check:
    """The program's size and what it reads, counted in its text as it was emitted, and in its learnt arrays."""
    source = emitted_source(run)
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return Check("the program's size", False, "its emitted text is not Python")
    calls = {
        node.targets[0].id: node.value.func.id
        for node in tree.body
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
        if isinstance(node.value, ast.Call) and isinstance(node.value.func, ast.Name)
    }
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    names |= {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    arrays = read_arrays(run.path / LEARNT) if "Learnt" in names else {}
    counted = {
        "lines": sum(function in STATEMENTS for function in calls.values()),
        "opaque_parameters": sum(array.size for array in arrays.values()),
        "code_bytes": code_bytes(source),
        "position_free": not names & {"pos", "distance", "rotary"},
        "reads_token": "token" in names,
        "heads": sorted(name for name, function in calls.items() if function == "aggregate"),
    }
    stored = dict(program) | {"heads": sorted(name for name, heads in program.heads.items() if heads)}
    wrong = [
        f"{key} is {value}, and the run has {stored[key]}"
        for key, value in counted.items()
        if stored[key] not in (value, None)
    ]
    return Check("the program's size", not wrong, "; ".join(wrong) or f"{counted['lines']} lines, as the run has")


def swap_checks(record: DecompileRecord, measured: MeasuredSwaps) -> Iterator[Check]:
    """The swap agreement, and as notes its parts. A run of format 1 made no claim about it."""
    agreement = pooled_agreement(measured.counts)
    found = "undefined" if agreement is None else f"{agreement:.3f}"
    if record.format_version == 1 or record.swaps is None:
        yield Check("swap agreement", None, found)
    else:
        pairs = list(zip(record.swaps, measured.counts, strict=False))
        same = len(record.swaps) == len(measured.counts)
        same &= all((old.heads, old.aggregates) == (new.heads, new.aggregates) for old, new in pairs)
        apart = sum(max(abs(old.changed - new.changed), abs(old.agreed - new.agreed)) for old, new in pairs)
        stored = "undefined" if record.swap_agreement is None else f"{record.swap_agreement:.3f}"
        yield Check("swap agreement", same and apart <= measured.near_ties, f"{found}; the run has {stored}")
    for counts in measured.counts:
        name = (
            f"swapping {' and '.join(counts.heads)}, and {' and '.join(counts.aggregates) or 'nothing'} in the program"
        )
        yield Check(
            name, None, f"predictions changed at {counts.changed:,} positions, in the same way at {counts.agreed:,}"
        )


def search_checks(run: Run, record: DecompileRecord) -> Iterator[Check]:
    """What the run says of its search. The circuits are not kept, so this can only be held against itself."""
    program, history = record.program, record.history
    last = None if program is None else (NAMING, program.lines, program.validation_match)
    holds = {
        "min_match": record.min_match == run.config["min_match"],
        "min_swap_agreement": record.min_swap_agreement == run.config.get("min_swap_agreement"),
        "swap_agreement": record.swap_agreement == pooled_agreement(record.swaps or ()),
        "program": (program is not None) == (run.path / CHECKSUMS).exists(),
        "history": bool(history) and last in (None, (history[-1].stage, history[-1].lines, history[-1].match)),
        "front": record.front == front(history),
        "failed_stage": record.failed_stage == record.due_failed_stage(),
        "linearity": record.linearity.match == {one.stage: one.match for one in history if one.stage in TRANSLATION},
    }
    wrong = [key for key, fits in holds.items() if not fits]
    detail = f"{', '.join(wrong)} in the run does not fit the rest" if wrong else "its parts fit each other"
    yield Check("the record of the search", not wrong, detail)
    yield not_measured(
        "history, linearity, validation match, time, and the heads behind each aggregate",
        "the circuits and the validation sequences are not kept",
    )
