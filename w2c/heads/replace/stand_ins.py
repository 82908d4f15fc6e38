"""The matrices that stand in for heads: the programs', and those of the baselines."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import torch

from w2c.heads.overlap import TextBlind, first_token, uniform
from w2c.heads.programs import HeadPrograms
from w2c.models.pretrained.attention import Edit
from w2c.models.pretrained.batches import Batch
from w2c.models.pretrained.model import LanguageModel
from w2c.models.sites import Head

# For each head, its weights (rows, columns, columns) on one batch.
StandIns = Mapping[Head, torch.Tensor]

_SHARED_BASELINES: dict[str, Callable[[int, bool], np.ndarray]] = {
    "uniform": uniform,
    "first_token": lambda tokens, _: first_token(tokens),
    "removed": lambda tokens, _: np.zeros((tokens, tokens), np.float32),
}


class ProgramLostError(Exception):
    """A program failed during a measurement, which therefore has to start again without it."""


def program_stand_ins(
    model: LanguageModel, programs: HeadPrograms[Head], batch: Batch, heads: Sequence[Head], queries: int = 0
) -> StandIns:
    """The programs' matrices for `heads` on `batch`. Raises ProgramLostError if one of them fails.

    With `queries`, only that many of the last rows of each matrix, for a step with a key-value cache.
    """

    def matrices(ids: Sequence[int]) -> Iterable[np.ndarray]:
        found = programs.attend(model.tokenizer.strings(ids), heads)
        if lost := [head for head in heads if head not in found]:
            raise ProgramLostError(f"The program for {lost[0]} {programs.rejected[lost[0]]}.")
        return model.confine(np.array(list(found.values())), heads) if heads else []

    return dict(zip(heads, _lay_out(model, batch, len(heads), matrices)[:, :, -queries:], strict=True))


def baseline_stand_ins(
    model: LanguageModel, name: str, batch: Batch, heads: Sequence[Head], blind: Callable[[], TextBlind]
) -> StandIns:
    """The matrices of the baseline `name` on `batch`. `blind()` must hold the means of `heads`, in that order."""
    if name == "text_blind":
        means = _lay_out(model, batch, len(heads), lambda ids: model.confine(blind().predict(len(ids)), heads))
        return dict(zip(heads, means, strict=True))
    kinds = {model.windows[head.layer]: head for head in heads}  # Heads with the same window share one matrix.

    def matrices(ids: Sequence[int]) -> np.ndarray:
        matrix = _SHARED_BASELINES[name](len(ids), model.causal)
        return model.confine(np.tile(matrix, (len(kinds), 1, 1)), list(kinds.values()))

    shared = dict(zip(kinds, _lay_out(model, batch, len(kinds), matrices), strict=True))
    return {head: shared[model.windows[head.layer]] for head in heads}


def swapping(stand_ins: StandIns, gates: Mapping[Head, torch.Tensor] | None = None) -> Edit:
    """Put the stand-ins in the place of the heads' softmax. A head with a gate goes only that share of the way."""

    def edit(layer: int, weights: torch.Tensor) -> torch.Tensor:
        if not any(head.layer == layer for head in stand_ins):
            return weights
        by_head = list(weights.unbind(dim=1))
        for number, own in enumerate(by_head):
            if (head := Head(layer, number)) in stand_ins:
                stand_in = stand_ins[head][..., -own.shape[-1] :]  # A cache forgets the keys that a window has passed.
                by_head[number] = own.lerp(stand_in, gates[head]) if gates and head in gates else stand_in
        return torch.stack(by_head, dim=1)

    return edit


def _lay_out(
    model: LanguageModel, batch: Batch, count: int, matrices: Callable[[Sequence[int]], Iterable[np.ndarray]]
) -> torch.Tensor:
    """(count, rows, columns, columns), with each sequence's `count` matrices where its tokens lie."""
    rows, columns = batch.shape
    laid_out = np.zeros((count, rows, columns, columns), np.float32)
    for span in batch.spans:
        block = span.block
        for target, matrix in zip(laid_out[:, span.row], matrices(span.ids), strict=True):
            target[block] = matrix
    return torch.from_numpy(laid_out).to(model.device)
