"""Mends the chosen program where a search finds that it differs from the model, if changing one number does that.

A coefficient is fitted on typical inputs, and so may be too small for rare ones. The search here never runs a test
input, and has no targets: a program is moved towards the model, and not towards the task.
"""

from collections.abc import Iterator, Sequence

from numpy.random import Generator

from w2c.check.domains import Case, TokenDomain
from w2c.check.search import search
from w2c.decompile.circuit.evidence import ObservedBatch, observe
from w2c.decompile.circuit.fitting import form_matrix
from w2c.decompile.circuit.graph import OUTPUT, Circuit, Form
from w2c.decompile.circuit.predictions import supervised_logits
from w2c.decompile.circuit.scoring import Scorer
from w2c.decompile.output.disagreement import Effort, model_logits, sure_margin
from w2c.decompile.output.drafts import ProgramDraft, draft_program
from w2c.decompile.prune.subject import ModelAndInputs
from w2c.runs.seeds import stream
from w2c.tasks.tokens.base import Example

ROUNDS = 4  # Each seeks counterexamples anew, and makes one change.
FACTORS = (2, 0.5, 1.5, 4, 0.25, 10)  # Of equally good changes, the first is made.
MAX_TERMS = 80  # A program with more is mostly tables, whose entries are fitted one by one anyway.
# Changes are ranked on a small sample, and the best are checked on a large one. At most FINALISTS are proposed.
RANKING_INPUTS, CHECKING_INPUTS, FINALISTS = 96, 800, 3
# A change must mend this share of the disagreements, and this many, beyond any that it causes. Otherwise it would
# chase a quirk of the model's.
LEAST_SHARE, LEAST_MENDED = 0.25, 3
SWAP_SLACK = 0.01  # How much swap agreement a repair may cost.


def repair(draft: ProgramDraft, subject: ModelAndInputs, floor: float, seed: int) -> ProgramDraft:
    """Return the draft with the changes that mend counterexamples, and cost neither its match nor its mechanism."""
    terms = sum(len(form) for read in draft.circuit.reads.values() for form in read.forms.values())
    if subject.domain is None or not 0 < terms <= MAX_TERMS:
        return draft
    rng = stream(seed, "repair")
    for _ in range(ROUNDS):
        failing, passing = _seek(draft, subject, subject.domain, rng)
        trials = (draft_program(circuit, subject) for circuit in _mending(draft.circuit, subject, failing, passing))
        if (
            better := next((one for one in trials if _is_no_worse(one, draft, len(subject.validation), floor)), None)
        ) is None:
            break
        draft = better
    return draft


def _seek(
    draft: ProgramDraft, subject: ModelAndInputs, domain: TokenDomain, rng: Generator
) -> tuple[list[Example], list[Example]]:
    """Search for disagreements, from those in the validation split on. Return them, and the other inputs tried."""
    program, fails = draft.exported.program, dict[Example, bool]()

    def margins(cases: Sequence[Case]) -> list[float]:
        examples, found = [domain.example(case) for case in cases], [0.0] * len(cases)
        for indices, logits in model_logits(subject.model, examples):
            for index, theirs in zip(indices, logits, strict=True):
                ours = supervised_logits(program.run(*examples[index].key), examples[index], program.outputs)
                found[index] = sure_margin(theirs, ours, subject.rule) or 0.0
                fails[examples[index]] = found[index] < 0
        return found

    shortest = sorted(subject.validation, key=lambda example: example.length)
    known = list(filter(domain.holds, map(domain.case, shortest)))
    starts = [case for _, case in sorted(zip(margins(known), known, strict=True), key=lambda pair: pair[0] >= 0)]
    search(domain, margins, rng, **Effort.of(subject.model, subject.validation).for_both, starts=starts, keep=0)
    return [one for one in fails if fails[one]], [one for one in fails if not fails[one]]


def _mending(
    circuit: Circuit, subject: ModelAndInputs, failing: Sequence[Example], passing: Sequence[Example]
) -> Iterator[Circuit]:
    """Yield the few changes that mend the most of `failing`, if they break few enough of `passing`."""
    if len(failing) < LEAST_MENDED:
        return
    few = Scorer(_sample(subject, failing, RANKING_INPUTS), circuit)
    ranked = sorted(((few(changed).match, changed) for changed in _changes(circuit)), key=lambda pair: -pair[0])
    if not (finalists := [one for match, one in ranked if match >= LEAST_SHARE][: FINALISTS**2]):
        return
    groups = [(Scorer(_sample(subject, one, CHECKING_INPUTS), circuit), len(one)) for one in (failing, passing) if one]

    def agreed(one: Circuit) -> float:
        return sum(score(one).match * count for score, count in groups)

    least = agreed(circuit) + max(LEAST_MENDED, LEAST_SHARE * len(failing))
    gains = sorted(((round(agreed(finalist)), finalist) for finalist in finalists), key=lambda pair: -pair[0])
    yield from (one for count, one in gains[:FINALISTS] if count >= least)


def _sample(subject: ModelAndInputs, examples: Sequence[Example], most: int) -> list[ObservedBatch]:
    return [
        batch.decisions_only() for batch in observe(subject.model, examples[:: 1 + len(examples) // most], subject.rule)
    ]


def _changes(circuit: Circuit) -> Iterator[Circuit]:
    """Yield the circuit with one coefficient scaled, or with all of one selector's."""
    for factor in FACTORS:
        for port, read in circuit.reads.items():
            for source, form in read.forms.items():
                choices: list[Sequence[int]] = [[index] for index in range(len(form))]
                if port != OUTPUT and len(form) > 1:
                    choices.append(range(len(form)))
                for chosen in choices:
                    new = _scaled(form, chosen, factor)
                    matrix = form_matrix(new, read.weights[source].shape, circuit.device)
                    yield circuit.with_reads({port: read.with_matrix(source, matrix, new)})


def _scaled(form: Form, chosen: Sequence[int], factor: float) -> Form:
    return tuple(
        term.scaled_to(float(f"{term.coefficient * factor:.4g}")) if index in chosen else term
        for index, term in enumerate(form)
    )


def _is_no_worse(new: ProgramDraft, old: ProgramDraft, sequences: int, floor: float) -> bool:
    """Return whether `new` is as readable and as faithful as `old`. It may lose one of the validation `sequences`."""
    least = max(min(floor, old.match), old.match - 1.5 / sequences)
    if new.match < least or new.lines > old.lines or new.symbolic < old.symbolic:
        return False
    if old.swap_agreement is not None and (new.swap_agreement or 0) < old.swap_agreement - SWAP_SLACK:
        return False
    return new.attends_alike >= old.attends_alike
