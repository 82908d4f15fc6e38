"""Executes a circuit's emitted code, to see what its variables fetch and what each of its outputs scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from w2c.explain.circuit import HERE, CircuitTree, GroupPath, Output
from w2c.explain.output.emitting import emit, source_text
from w2c.explain.output.scoring import IMPORTS
from w2c.explain.output.wording import group_names
from w2c.explain.trials import RUNS, Spell, Trial
from w2c.sandbox import Sandbox


@dataclass(frozen=True)
class CircuitValues:
    """A circuit's values at the last position, each as (runs, trials, tokens).

    For `fetched` the tokens are the `vocabulary` of the trials' texts. For `scores` they are the `candidates`, and
    each output has the weight 1.
    """

    vocabulary: list[str]
    candidates: list[str]
    fetched: dict[GroupPath, np.ndarray]
    scores: dict[Output, np.ndarray]


def probe(circuit: CircuitTree, trials: Sequence[Trial], candidates: Sequence[int], spell: Spell) -> CircuitValues:
    """Run `circuit` on the three runs of each trial."""
    names = group_names(circuit)
    paths = list(dict.fromkeys([*((at,) for at in circuit.groups), *(output.path for output in circuit.outputs), HERE]))
    probed = [f"copy({source_text(path, names)})" for path in paths]
    probed += [source_text(output, names) for output in circuit.outputs]
    before, _, rest = emit(circuit).rpartition("\n    scores = ")
    scores = ", ".join(f"'{at}': dict({code})" for at, code in enumerate(probed))
    source = f"from w2c.circuitlib import copy\n{before}\n    scores = {{{scores}}}\n    {rest[rest.index('return') :]}"
    runs = [
        ((trial.prompt, (), ()), (trial.variation, (), ()), (trial.prompt, trial.group, trial.variation))
        for trial in trials
    ]
    calls = list(dict.fromkeys(run for three in runs for run in three))
    with Sandbox(IMPORTS) as box:
        arguments = [(spell(ids), dict.fromkeys(group, spell(other))) for ids, group, other in calls]
        results = dict(zip(calls, box.load_source(source).map("run", arguments), strict=True))

    def values(at: int, tokens: Sequence[str]) -> np.ndarray:
        found = {call: [result[str(at)].get(token, 0) for token in tokens] for call, result in results.items()}
        return np.array([[found[three[run]] for three in runs] for run in RUNS], np.float32)

    vocabulary, outputs = sorted({token for ids, _, _ in calls for token in spell(ids)}), spell(candidates)
    fetched = {path: values(at, vocabulary) for at, path in enumerate(paths)}
    return CircuitValues(
        vocabulary,
        outputs,
        fetched,
        {output: values(at, outputs) for at, output in enumerate(circuit.outputs, len(paths))},
    )
