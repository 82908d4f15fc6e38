"""Computes a run's metrics: those of the emitted file on the test split, and the outcome of each seed."""

import hashlib
from collections import Counter
from collections.abc import Sequence

import numpy as np

from w2c.discrete.evaluate.baselines import last_outputs, leads
from w2c.discrete.evaluate.execute import as_lists, as_shown, run_as_judged, run_one_step
from w2c.discrete.evaluate.scores import Comparison, labels, network_outputs, score, varies, wrong_steps
from w2c.discrete.evaluate.selection import Candidate
from w2c.discrete.figures import (
    CallingConvention,
    Counterexample,
    FoundProgram,
    HeldOutFigures,
    MachineFigures,
    NetworkFigures,
    Outcome,
    PopulationFigures,
    SeedFigures,
    SelectionFigures,
)
from w2c.discrete.network.graph import Network
from w2c.expr.words import Vocabulary
from w2c.sandbox import Limits, Program, ProgramError
from w2c.tasks.numeric.data import Dataset, Sequences

LONGEST_EXAMPLE = 60  # A counterexample shows at most this many steps: more than any lag, and few enough to read.
LIMITS = Limits(seconds=120, memory_mb=4096)  # Enough for one call on the longest table that is read.
WORST_OBJECTIVE = 1e9  # Sweepers need a finite number.


def measure_held_out(
    loaded: Program, calling: CallingConvention, network: Network, part: Sequences, data: Dataset
) -> HeldOutFigures:
    """Run the program on one part of the test split, and compare it with the labels, the network and the baselines."""
    expected, failure, by = labels(part), None, Comparison.of(network, data)
    try:
        given = run_as_judged(loaded, calling, part)
    except ProgramError as error:
        given, failure = expected + np.inf, f"The program {error.reason}"
    computed = network_outputs(network, part, given, by.flow)
    one_step = repeat_last_error = None
    if not data.generated and not failure:
        repeat_last_error = score(last_outputs(part, by), expected, by).error
        if not calling.output_lag or calling.chaotic:
            one_step = given  # Without feedback there is no difference between one step ahead and running free.
        elif calling.input_lag is not None:
            one_step = run_one_step(loaded, calling, part)
    return HeldOutFigures(
        length=(part.lengths - part.scored_from).max(),
        sequences=len(part),
        task=score(given, expected, by),
        network=score(given, computed, by),
        counterexample=counterexample(part, given, expected, by, data.words),
        network_counterexample=counterexample(part, given, computed, by, data.words),
        failure=failure,
        target_varies=varies(part),
        one_step_error=None if one_step is None else score(one_step, expected, by).error,
        repeat_last_error=repeat_last_error,
        leads=leads(part, given, one_step, by),
    )


def counterexample(
    data: Sequences, given: np.ndarray, expected: np.ndarray, by: Comparison, words: Vocabulary
) -> Counterexample | None:
    """Return the earliest wrong step with the inputs that lead up to it, or None if the outputs are exact."""
    wrong = np.argwhere(wrong_steps(given, expected, by).T)
    if not len(wrong) or score(given, expected, by).exact:
        return None
    step, sequence = wrong[0].tolist()
    return Counterexample(
        step=step,
        inputs=as_lists(data.inputs[sequence, max(step + 1 - LONGEST_EXAMPLE, 0) : step + 1], words, words.inputs),
        program=as_shown(given[sequence, step], words),
        expected=as_shown(expected[sequence, step], words),
    )


def network_metrics(chosen: Candidate) -> NetworkFigures:
    """Describe the chosen network and its score on the validation split."""
    member = chosen.member
    return NetworkFigures(
        size=member.size, rung=member.rung, seed=member.seed, validation=chosen.network_score, wiring=member.wiring
    )


def machine_metrics(network: Network, words: Vocabulary) -> MachineFigures | None:
    """Describe the network's state head by its states and its guessed transitions, or return None if it has none."""
    if not (heads := network.machines):
        return None
    symbols = zip(*as_lists(np.array(heads[0].combinations, dtype=float), words, words.inputs), strict=True)
    names = [", ".join(map(repr, values)) for values in symbols]
    untaken = [f"state {state} on {names[symbol]}" for state, symbol in np.argwhere(~heads[0].taken)]
    return MachineFigures(states=len(heads[0].following), untaken=untaken)


def selection_metrics(candidates: Sequence[Candidate], chosen: Candidate, within_rounding: bool) -> SelectionFigures:
    """Describe how the chosen program, and the networks that competed with it, did on the validation split."""
    seen = chosen.on_training
    return SelectionFigures(
        error=min(chosen.error, WORST_OBJECTIVE),
        exact=chosen.exact,
        training_error=None if seen is None or seen.exact else seen.error,
        within_rounding=within_rounding and not chosen.exact,
        a_network_is_exact=any(candidate.network_score.exact for candidate in candidates),
        problem=chosen.problem,
    )


def seeds_beside(candidates: Sequence[Candidate], chosen: Candidate) -> list[Candidate]:
    """Return every seed of the chosen architecture, in order."""
    seeds = [c for c in candidates if c.member.rung == chosen.member.rung and c.member.stage == "finished"]
    return sorted(seeds, key=lambda candidate: candidate.member.seed)


def seed_metrics(seed: Candidate, formula: str | None) -> SeedFigures:
    """Describe the outcome of a seed, from which `formula` was extracted."""
    outcome: Outcome = "exact" if seed.exact else "did not extract" if seed.network_score.exact else "did not train"
    return SeedFigures(
        seed=seed.member.seed,
        network_error=seed.network_score.error,
        outcome=outcome,
        formula=formula,
        wiring=seed.member.wiring,
        table=_table_digest(seed.member.network),
    )


def _table_digest(network: Network) -> str | None:
    """Return a short digest of the network's machines, whose formulas are alike whatever their tables hold."""
    heads = network.machines
    text = repr([(head.following.tolist(), head.answers.tolist()) for head in heads])
    return hashlib.sha256(text.encode()).hexdigest()[:6] if heads else None


def population_metrics(each: Sequence[SeedFigures]) -> PopulationFigures:
    """Count the seeds that succeeded, and the distinct programs that they found."""
    texts = [seed.formula and seed.formula + (f"  # table {seed.table}" if seed.table else "") for seed in each]
    exact = {text: seed.outcome == "exact" for text, seed in zip(texts, each, strict=True)}
    counts = Counter(filter(None, texts))
    return PopulationFigures(
        succeeded=sum(seed.outcome == "exact" for seed in each),
        total=len(each),
        each=list(each),
        programs=[FoundProgram(formula=text, seeds=count, exact=exact[text]) for text, count in counts.most_common()],
    )
