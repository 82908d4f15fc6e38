"""The model's loss on a batch of documents, and its KL divergence from the original, with some heads replaced."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch

from w2c.heads.replace.replacements import Replacements, replacing
from w2c.models.pretrained.batches import TOKENS_PER_BATCH, chunks, padded
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.pairs import PromptPair
from w2c.models.sites import Head
from w2c.runs.seeds import stream

MASKED_SHARE = 0.15  # An encoder is scored on this share of the tokens, as in BERT's training.


@dataclass(frozen=True)
class Example:
    """The model reads `ids`, and its outputs at `positions` are scored against `targets`."""

    ids: tuple[int, ...]
    positions: tuple[int, ...]
    targets: tuple[int, ...]


@dataclass(frozen=True)
class PromptExample(Example):
    """A prompt. At its one position, the last, any of `targets` is right, and `rivals` are wrong."""

    rivals: tuple[int, ...]


def prompt_example(pair: PromptPair) -> PromptExample:
    """Return the example for the prompt of `pair`, without its counterfactual."""
    return PromptExample(pair.ids, (len(pair.ids) - 1,), pair.answers, pair.rivals)


def make_example(model: LanguageModel, ids: Sequence[int], seed: int) -> Example:
    """Return what to score in a text: a decoder's next tokens, or masked tokens, which programs see masked too."""
    if model.causal:
        return Example(tuple(ids), tuple(range(len(ids) - 1)), tuple(ids[1:]))
    inner = np.arange(1, len(ids) - 1)
    drawn = stream(seed, f"mask {list(ids)}").choice(inner, max(1, round(MASKED_SHARE * len(inner))), replace=False)
    positions = tuple(sorted(drawn.tolist()))
    masked = tuple(model.tokenizer.backend.mask_token_id if at in positions else token for at, token in enumerate(ids))
    return Example(masked, positions, tuple(ids[at] for at in positions))


def batches_of(examples: Sequence[Example], tokens: int = TOKENS_PER_BATCH) -> list[Sequence[Example]]:
    """Return the examples in order, in groups that each fit one forward pass."""
    return [examples[chunk] for chunk in chunks([example.ids for example in examples], tokens)]


class ReferenceBatch:
    """One batch, with what the original model made of it. Layers below the first replaced head are not run again."""

    def __init__(self, model: LanguageModel, examples: Sequence[Example]) -> None:
        self._model = model
        self.batch = padded([example.ids for example in examples], causal=model.causal)
        tensor = partial(torch.tensor, device=model.device)
        self._rows = tensor([row for row, example in enumerate(examples) for _ in example.positions])
        self._positions = tensor([position for example in examples for position in example.positions])
        self._targets = tensor([target for example in examples for target in example.targets])
        self._prompts = [example for example in examples if isinstance(example, PromptExample)]
        hidden, self._residuals = model.run(self.batch, record=model.reusable_sites)
        self._original = self._predict(hidden)

    def measure(self, replacements: Replacements, gates: dict[Head, torch.Tensor] | None = None) -> np.ndarray:
        """Return the loss and the KL in nats, each summed over a document's scored tokens: (2, documents).

        Prompts have two more rows: the logit difference, and 1 where an answer is likelier than every rival.
        """
        predicted, rows = self._replaced(replacements, gates), self._rows.cpu().numpy()
        sums = np.array([np.bincount(rows, weights=values.cpu().numpy()) for values in self._losses(predicted)])
        if not self._prompts:
            return sums
        logits = zip(predicted.cpu().numpy(), self._prompts, strict=True)
        sides = [(row[list(prompt.targets)], row[list(prompt.rivals)]) for row, prompt in logits]
        scores = [(right.mean() - wrong.mean(), right.max() > wrong.max()) for right, wrong in sides]
        return np.vstack([sums, np.transpose(scores)])

    def token_losses(
        self, replacements: Replacements, gates: dict[Head, torch.Tensor] | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the loss and the KL of each scored token. A prompt's loss is that of all its answers together."""
        return self._losses(self._replaced(replacements, gates))

    def _replaced(self, replacements: Replacements, gates: dict[Head, torch.Tensor] | None) -> torch.Tensor:
        if not replacements:
            return self._original
        return self._predict(self._model.run(self.batch, replacing(replacements, gates), reuse=self._residuals).output)

    def _losses(self, predicted: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        if self._prompts:
            rows = enumerate(self._prompts)
            right = torch.stack([predicted[row, list(prompt.targets)].logsumexp(0) for row, prompt in rows])
        else:
            right = predicted.gather(1, self._targets[:, None])[:, 0]
        return -right, (self._original - predicted).mul_(self._probabilities).sum(dim=1)

    @cached_property
    def _probabilities(self) -> torch.Tensor:
        return self._original.exp()

    def _predict(self, hidden: torch.Tensor) -> torch.Tensor:
        return self._model.log_probabilities(hidden[self._rows, self._positions])
