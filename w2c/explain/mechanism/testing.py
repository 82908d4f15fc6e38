"""Runs all the tests of a program's mechanism, on the prompts of any side of the split."""

from collections.abc import Sequence
from contextlib import suppress

from w2c.explain.effects import Effects
from w2c.explain.experiment.evidence import NotRecordedError, RecordedEvidence
from w2c.explain.mechanism.edges import ProgramEdges
from w2c.explain.mechanism.groups import patch_groups, source_attention
from w2c.explain.mechanism.heads import patch_heads
from w2c.explain.metrics import Estimate, Mechanism
from w2c.explain.output.scoring import CircuitProgram
from w2c.explain.trials import VARIATION, Trial

_SOURCE_VARIATIONS = 100  # Each takes a backward pass.
_EDGE_VARIATIONS = 32  # Each takes two patched runs for every edge, and one for every head.


def measure_mechanism(
    program: CircuitProgram,
    evidence: RecordedEvidence,
    variations: Sequence[Trial],
    distractors: Sequence[Trial],
    also: Sequence[Trial] = (),
    patch_edges: bool = True,
) -> Mechanism:
    """Return the program's results in the tests of its mechanism, edges included. What `evidence` lacks stays None.

    Args:
        program: The program to execute.
        evidence: The model's results. Programs that share it share the model's runs.
        variations: A trial with no group for each usual variation.
        distractors: The same for the distractors. If the prompts have room for none, `variations` stand in.
        also: Further trials to record in the same pass, which saves running their texts again.
        patch_edges: Whether to run the model for the edges' path patches, which no criterion needs.
    """
    traced, few = _spread(variations, _SOURCE_VARIATIONS), _spread(variations, _EDGE_VARIATIONS)
    claims = program.trace_groups(traced, [*few, *_spread(distractors, _EDGE_VARIATIONS)])
    wiring, distracting = ProgramEdges(program, few), distractors or variations
    alone = [variation.patching(heads) for variation in variations for heads in program.groups.values()]
    # The heads of `also` are patched alone too, so that other programs can be scored on the same evidence.
    names = sorted({*map(str, program.heads), *(name for one in also for name in one.group)})
    alone += [trial.patching([name]) for trial in few for name in names]
    groups, sources, heads, group_sources = None, None, None, dict[str, Estimate]()
    with suppress(NotRecordedError):
        evidence.logits([*also, *variations, *distracting, *alone, *wiring.trials * patch_edges])
    with suppress(NotRecordedError):
        heads = patch_heads(program, evidence, few) if program.heads else None
    if program.groups:
        with suppress(NotRecordedError):
            groups = patch_groups(program, evidence, variations)
        with suppress(NotRecordedError):
            sources, group_sources = source_attention(program, evidence, traced, claims)
    return Mechanism(
        shows_groups=bool(program.groups),
        groups=groups,
        source_attention=sources,
        distractors=Effects.of(distracting, evidence.logits(distracting), program.logits(distracting), VARIATION).r2(),
        distractor_trials=len(distractors),
        edges=wiring.test(evidence if patch_edges else RecordedEvidence(None)),
        heads=heads,
        group_sources=group_sources,
    )


def _spread(trials: Sequence[Trial], most: int) -> list[Trial]:
    """Return at most this many trials, at even distances."""
    count = min(most, len(trials))
    return [trials[at * len(trials) // count] for at in range(count)]
