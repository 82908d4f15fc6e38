"""Attention replacement: the matrices of programs and of baselines, and the patch that puts them into a model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import numpy as np
import torch

from w2c.heads.overlap import TextBlind, first_token, uniform
from w2c.heads.programs import HeadPrograms
from w2c.models.patching import Patch
from w2c.models.pretrained.batches import Batch
from w2c.models.pretrained.model import LanguageModel
from w2c.models.sites import Head

Replacements = Mapping[Head, torch.Tensor]  # For each head, its new attention on one batch: (rows, columns, columns).

_SHARED_BASELINES: dict[str, Callable[[int, bool], np.ndarray]] = {
    "uniform": uniform,
    "first_token": lambda tokens, _: first_token(tokens),
    "removed": lambda tokens, _: np.zeros((tokens, tokens), np.float32),
}


class ProgramLostError(Exception):
    """A program failed during a measurement, which therefore has to start again without it."""


def program_replacements(
    model: LanguageModel, programs: HeadPrograms[Head], batch: Batch, heads: Sequence[Head], queries: int = 0
) -> Replacements:
    """Return the programs' matrices for `heads` on `batch`. Raises ProgramLostError if one of them fails.

    With `queries`, each matrix has only that many of its last rows, for a step with a key-value cache.
    """

    def matrices(ids: Sequence[int]) -> Iterable[np.ndarray]:
        found = programs.attend(model.tokenizer.strings(ids), heads)
        if lost := [head for head in heads if head not in found]:
            raise ProgramLostError(f"The program for {lost[0]} {programs.rejected[lost[0]]}.")
        return model.confine(np.array(list(found.values())), heads) if heads else []

    return dict(zip(heads, _lay_out(model, batch, len(heads), matrices)[:, :, -queries:], strict=True))


def baseline_replacements(
    model: LanguageModel, name: str, batch: Batch, heads: Sequence[Head], blind: Callable[[], TextBlind]
) -> Replacements:
    """Return the matrices of the baseline `name` on `batch`. `blind()` holds the means of `heads`, in that order."""
    if name == "text_blind":
        means = _lay_out(model, batch, len(heads), lambda ids: model.confine(blind().predict(len(ids)), heads))
        return dict(zip(heads, means, strict=True))
    kinds = {model.windows[head.layer]: head for head in heads}  # Heads with the same window share one matrix.

    def matrices(ids: Sequence[int]) -> np.ndarray:
        matrix = _SHARED_BASELINES[name](len(ids), model.causal)
        return model.confine(np.tile(matrix, (len(kinds), 1, 1)), list(kinds.values()))

    shared = dict(zip(kinds, _lay_out(model, batch, len(kinds), matrices), strict=True))
    return {head: shared[model.windows[head.layer]] for head in heads}


def replacing(matrices: Replacements, gates: Mapping[Head, torch.Tensor] | None = None) -> Patch:
    """Return the patch that replaces the heads' attention. A head with a gate goes only that share of the way."""

    def edit(head: Head, own: torch.Tensor) -> torch.Tensor:
        new = matrices[head][..., -own.shape[-1] :]  # A cache forgets the keys that a window has passed.
        return own.lerp(new, gates[head]) if gates and head in gates else new

    return {head.attention: partial(edit, head) for head in matrices}


def _lay_out(
    model: LanguageModel, batch: Batch, count: int, matrices: Callable[[Sequence[int]], Iterable[np.ndarray]]
) -> torch.Tensor:
    """Return a tensor (count, rows, columns, columns) with each sequence's `count` matrices where its tokens lie."""
    rows, columns = batch.shape
    laid_out = np.zeros((count, rows, columns, columns), np.float32)
    for span in batch.spans:
        block = span.block
        for target, matrix in zip(laid_out[:, span.row], matrices(span.ids), strict=True):
            target[block] = matrix
    return torch.from_numpy(laid_out).to(model.device)
