"""Results for each construction: the test prompts of one `group` of the user's file, or else of one template."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from w2c.explain.effects import top1_agreement
from w2c.explain.experiment.evidence import RecordedEvidence
from w2c.explain.experiment.splitting import templates_of
from w2c.explain.metrics import Construction, Disagreement
from w2c.explain.output.scoring import CircuitProgram
from w2c.explain.trials import PROMPT, VARIATION, Spell, Trial
from w2c.models.pretrained.pairs import PromptPair

_MOST_TEMPLATES = 12  # Free text has about as many templates as prompts, so the rarer ones share a row.
_DISAGREEMENTS = 3  # For each construction, the number of prompts kept on which the two sides differ most.


def plain_trials(pairs: Sequence[PromptPair]) -> list[Trial]:
    """Return for each pair a trial that only reads its prompt's logits."""
    return [
        Trial(prompt=pair.ids, variation=pair.ids, slots=(), candidates=pair.candidates, group=()) for pair in pairs
    ]


def measure_constructions(
    program: CircuitProgram, evidence: RecordedEvidence, pairs: Sequence[PromptPair], varied: Sequence[Trial]
) -> list[Construction]:
    """Return the accuracy of model and program on each construction of `pairs`, and their agreement on `varied`."""
    members: dict[str, list[PromptPair]] = defaultdict(list)
    for name, pair in zip(_names(pairs, evidence.spell), pairs, strict=True):
        members[name].append(pair)
    return [_construction(name, members[name], program, evidence, varied) for name in sorted(members)]


def _construction(
    name: str, pairs: Sequence[PromptPair], program: CircuitProgram, evidence: RecordedEvidence, varied: Sequence[Trial]
) -> Construction:
    """Return the results on the `pairs` of one construction, with the prompts on which the two sides differ most."""
    texts, plain = {pair.ids for pair in pairs}, plain_trials(pairs)
    real, predicted = (
        np.array(
            [pair.logit_difference(logits[PROMPT]) for pair, logits in zip(pairs, side.logits(plain), strict=True)]
        )
        for side in (evidence, program)
    )
    own = [trial for trial in varied if trial.prompt in texts]
    both = zip(evidence.logits(own), program.logits(own), strict=True)
    agreement = [top1_agreement(one[VARIATION], other[VARIATION]) for one, other in both]
    # Prompts on which only one of the two is right come first.
    order = np.lexsort((-np.abs(real - predicted), (real > 0) == (predicted > 0)))[:_DISAGREEMENTS]
    return Construction(
        name=name,
        prompts=len(pairs),
        model_accuracy=(real > 0).mean(),
        program_accuracy=(predicted > 0).mean(),
        top1=float(np.mean(agreement)) if agreement else None,
        disagreements=[
            Disagreement(prompt="".join(evidence.spell(pairs[at].ids)), model=real[at], program=predicted[at])
            for at in order
        ],
    )


def _names(pairs: Sequence[PromptPair], spell: Spell) -> list[str]:
    """Return each pair's group. A template is named by its first prompt, with _ in the slots."""
    if any(pair.group for pair in pairs):
        return [pair.group or "no group" for pair in pairs]
    templates, names = templates_of(pairs), {}
    for template, _ in Counter(templates).most_common(_MOST_TEMPLATES):
        first = pairs[templates.index(template)]
        names[template] = "".join(" _" if at in first.slots else text for at, text in enumerate(spell(first.ids)))
    return [names.get(template, "other templates") for template in templates]
