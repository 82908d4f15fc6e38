"""Figures about the model alone: whether it shows the behaviour, and by which way some heads' effect goes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from transformers.pytorch_utils import Conv1D

from w2c.explain.record import Behaviour, Pathways
from w2c.lm.batches import chunks
from w2c.lm.model import LanguageModel
from w2c.lm.names import Head
from w2c.lm.pairs import PromptPair
from w2c.lm.prompts import candidate_logits, final_logits

BEHAVIOUR_PROMPTS = 64
_PATHWAY_PROMPTS = 32
_NEGLIGIBLE = 0.05  # Heads that carry less than this have no effect to divide among pathways.


def measure_behaviour(model: LanguageModel, pairs: Sequence[PromptPair]) -> Behaviour:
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
    """Swap all of `heads` for the counterfactual's, first freely, and then with every MLP's output held."""
    pairs = pairs[:_PATHWAY_PROMPTS]
    own, other, swapped, direct = sum(
        _four_runs(model, pairs[chunk], heads) for chunk in chunks([pair.ids for pair in pairs])
    ) + np.zeros(4)
    carried = (own - swapped) / (own - other) if own != other else None
    has_effect = carried is not None and carried >= _NEGLIGIBLE
    return Pathways(carried=carried, through_mlps=1 - (own - direct) / (own - swapped) if has_effect else None)


def _four_runs(model: LanguageModel, pairs: Sequence[PromptPair], heads: Sequence[Head]) -> np.ndarray:
    """The summed logit difference on the prompts, on their counterfactuals, and in the two swapped runs."""
    prompts, fetched, held = [pair.ids for pair in pairs], dict[int, torch.Tensor](), dict[object, torch.Tensor]()

    def swap(layer: int, outputs: torch.Tensor) -> torch.Tensor:
        numbers = [head.number for head in heads if head.layer == layer]
        outputs[:, numbers] = fetched[layer][:, numbers]
        return outputs

    other = final_logits(model, [pair.counterfactual for pair in pairs], edit_outputs=fetched.setdefault)
    with _editing_mlps(model, held.setdefault):  # The first run fills `held`, and the second is given its values.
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


@contextmanager
def _editing_mlps(model: LanguageModel, edit: Callable[[object, torch.Tensor], torch.Tensor]) -> Iterator[None]:
    """In every family, the last linear layer of a block is the one by which its MLP writes."""
    last = [[one for one in block.modules() if isinstance(one, torch.nn.Linear | Conv1D)][-1] for block in model.blocks]
    hooks = [layer.register_forward_hook(lambda layer, _, output: edit(layer, output)) for layer in last]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()
