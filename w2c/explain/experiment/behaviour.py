"""Metrics of the model alone: whether it shows the behaviour, and how much of its heads' effect passes MLPs."""

from collections.abc import Sequence

import numpy as np

from w2c.explain.metrics import Behaviour, Pathways
from w2c.models.pretrained.batches import chunks
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.pairs import PromptPair
from w2c.models.pretrained.prompts import candidate_logits, run_prompts
from w2c.models.sites import Head

BEHAVIOUR_PROMPTS = 64  # The most prompts on which the model is checked for the behaviour.
_PATHWAY_PROMPTS = 32  # The most prompts that `measure_pathways` patches.
_NEGLIGIBLE = 0.05  # Heads that recover less of the logit difference have no effect to divide among pathways.


def measure_behaviour(model: LanguageModel, pairs: Sequence[PromptPair]) -> Behaviour:
    """Measure how often and how strongly the model prefers the answers, on the prompts and their counterfactuals.

    This is a run's first measurement, so it also refuses a model whose pathways could not be measured at the end.
    """
    _ = model.mlps
    candidates = [pair.candidates for pair in pairs]
    own, other = (
        np.array(list(map(PromptPair.logit_difference, pairs, candidate_logits(model, sequences, candidates))))
        for sequences in ([pair.ids for pair in pairs], [pair.counterfactual for pair in pairs])
    )
    return Behaviour(
        prompts=len(pairs),
        accuracy=(own > 0).mean(),
        lowered=(other < own).mean(),
        logit_difference=own.mean(),
        counterfactual_logit_difference=other.mean(),
        worst=pairs[int(own.argmin())].place,
    )


def measure_pathways(model: LanguageModel, pairs: Sequence[PromptPair], heads: Sequence[Head]) -> Pathways:
    """Patch `heads` with their outputs on the counterfactual, once freely and once with every MLP's output frozen."""
    pairs = pairs[:_PATHWAY_PROMPTS]
    batches = [_four_runs(model, pairs[chunk], heads) for chunk in chunks([pair.ids for pair in pairs])]
    own, other, patched, direct = sum(batches) + np.zeros(4)
    carried = (own - patched) / (own - other) if own != other else None
    has_effect = carried is not None and carried >= _NEGLIGIBLE
    return Pathways(carried=carried, through_mlps=1 - (own - direct) / (own - patched) if has_effect else None)


def _four_runs(model: LanguageModel, pairs: Sequence[PromptPair], heads: Sequence[Head]) -> np.ndarray:
    """Return the summed logit difference on the prompts, on their counterfactuals, and in the two patched runs."""
    prompts = [pair.ids for pair in pairs]
    other, donated = run_prompts(model, [pair.counterfactual for pair in pairs], record=[head.output for head in heads])
    own, frozen = run_prompts(model, prompts, record=model.mlps)
    runs = (own, other, *(run_prompts(model, prompts, patch).output for patch in (donated, {**donated, **frozen})))
    return np.array(
        [
            sum(
                pair.logit_difference(row[list(pair.candidates)])
                for pair, row in zip(pairs, run.cpu().numpy(), strict=True)
            )
            for run in runs
        ]
    )
