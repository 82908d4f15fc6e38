"""Metrics of the model alone: whether it shows the behaviour, and how much of its heads' effect passes MLPs."""

from collections.abc import Sequence

import numpy as np
import torch

from w2c.explain.record import Behaviour, Pathways
from w2c.models.pretrained.batches import chunks
from w2c.models.pretrained.mlps import find_mlps, holding
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.pairs import PromptPair
from w2c.models.pretrained.prompts import candidate_logits, final_logits
from w2c.models.sites import Head

BEHAVIOUR_PROMPTS = 64
_PATHWAY_PROMPTS = 32
_NEGLIGIBLE = 0.05  # Heads that recover less of the logit difference have no effect to divide among pathways.


def measure_behaviour(model: LanguageModel, pairs: Sequence[PromptPair]) -> Behaviour:
    """Measure how often and how strongly the model prefers the answers, on the prompts and their counterfactuals.

    This is a run's first measurement, so it also refuses a model whose pathways could not be measured at the end.
    """
    find_mlps(model)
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
    pairs, mlps = pairs[:_PATHWAY_PROMPTS], find_mlps(model)
    own, other, swapped, direct = sum(
        _four_runs(model, pairs[chunk], heads, mlps) for chunk in chunks([pair.ids for pair in pairs])
    ) + np.zeros(4)
    carried = (own - swapped) / (own - other) if own != other else None
    has_effect = carried is not None and carried >= _NEGLIGIBLE
    return Pathways(carried=carried, through_mlps=1 - (own - direct) / (own - swapped) if has_effect else None)


def _four_runs(
    model: LanguageModel, pairs: Sequence[PromptPair], heads: Sequence[Head], mlps: Sequence[torch.nn.Module]
) -> np.ndarray:
    """Return the summed logit difference on the prompts, on their counterfactuals, and in the two patched runs."""
    prompts, fetched = [pair.ids for pair in pairs], dict[int, torch.Tensor]()

    def swap(layer: int, outputs: torch.Tensor) -> torch.Tensor:
        numbers = [head.number for head in heads if head.layer == layer]
        outputs[:, numbers] = fetched[layer][:, numbers]
        return outputs

    other = final_logits(model, [pair.counterfactual for pair in pairs], edit_outputs=fetched.setdefault)
    with holding(mlps):
        own, direct = final_logits(model, prompts), final_logits(model, prompts, edit_outputs=swap)
    runs = (own, other, final_logits(model, prompts, edit_outputs=swap), direct)
    return np.array(
        [
            sum(
                pair.logit_difference(row[list(pair.candidates)])
                for pair, row in zip(pairs, run.cpu().numpy(), strict=True)
            )
            for run in runs
        ]
    )
