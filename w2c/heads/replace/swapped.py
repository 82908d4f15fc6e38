"""A transformers model whose heads are programs, for generating text or for experiments of one's own."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import Cache

from w2c.fit.rules.printing import from_source
from w2c.fit.rules.rules import Rule, attention_of
from w2c.headlib import Text
from w2c.heads.programs import HeadPrograms, prefix_cuts
from w2c.heads.replace.library import open_library
from w2c.heads.replace.replacements import ProgramLostError, Replacements, program_replacements, replacing
from w2c.models.pretrained.batches import Batch, Span
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.source import ModelArgument, model_source
from w2c.models.sites import Head, parse_heads
from w2c.runs.devices import DeviceName
from w2c.runs.errors import UserError
from w2c.runs.store import Run
from w2c.sandbox import stored_code

_PROBE = 'The dog saw Anna, and Anna saw the dog. "Is it yours?" she asked. Later, it ran home to her old house.'


@contextmanager
def swapped_model(
    programs: Path | str | Run,
    heads: Sequence[str] | None = None,
    *,
    model: ModelArgument = "from_programs",
    device: DeviceName = "auto",
    trust: bool = False,
) -> Iterator[tuple[Any, Any]]:
    """Yield `(model, tokenizer)` with `heads` (by default, all that have a program) replaced by their programs.

    `programs` is a run directory or a folder of files such as L4H11.py. `model` is as for `synth_heads`; a run
    knows its own. After the block, the model has its own heads again. A model from memory is copied, and not changed.
    `trust` lets a run's programs run without isolation, even if they are not plain.
    """
    library = open_library(Path(programs), parse_heads(heads))
    network = library.load_model(model_source(model), device)
    network.check_heads(list(library.sources), 1)
    with stored_code(library.stored_in, trust):
        running = HeadPrograms(library.sources, causal=network.causal)
    with running:
        probe = network.tokenizer.strings(network.tokenizer.encode(_PROBE, network.max_positions))
        running.attend_checked(probe, prefix_cuts(len(probe), 0))
        if running.rejected:
            raise UserError(" ".join(f"The program for {head} {why}." for head, why in running.rejected.items()))
        with swapped(network, running):
            yield network.network, network.tokenizer.backend


@contextmanager
def swapped(model: LanguageModel, programs: HeadPrograms[Head]) -> Iterator[None]:
    """Within the block, every ordinary call of the network runs the programs on its `input_ids`."""
    follower = _CacheFollower(model, programs)
    with model.body.register_forward_pre_hook(follower.before_forward, with_kwargs=True):
        model.network._reorder_cache = follower.reorder  # Beam search calls this, where a model has it.
        try:
            yield
        finally:
            follower.patch.close()
            del model.network._reorder_cache


class _CacheFollower:
    """Keeps the tokens that went into the key-value cache, since a program needs the whole text at every step."""

    def __init__(self, model: LanguageModel, programs: HeadPrograms[Head]) -> None:
        self._model, self._programs, self._heads = model, programs, programs.accepted
        self.patch = ExitStack()  # Holds the patch of the current forward pass.
        self._history = np.zeros((0, 0), np.int64)
        parsed = {head: from_source(programs.sources[head], model.causal) for head in self._heads}
        self._rules = {head: rules for head, rules in parsed.items() if rules is not None}

    def before_forward(self, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Put the programs' last rows in force. After the first step, a list of rules makes only those."""
        new = args[0] if args else kwargs.get("input_ids")
        mask = kwargs.get("attention_mask")
        if new is None or (mask is not None and mask.ndim != 2):
            raise UserError("Programs read tokens: call the model with input_ids, and a 2-D attention_mask if any.")
        cache = next((value for value in (*args, *kwargs.values()) if isinstance(value, Cache)), None)
        ids = self._extend(new.reshape(-1, new.shape[-1]).cpu().numpy(), 0 if cache is None else cache.get_seq_length())
        present = np.ones_like(ids, bool) if mask is None else mask.cpu().numpy() != 0
        spans = [
            Span(tuple(ids[row, kept].tolist()), row, np.flatnonzero(kept))
            for row, kept in enumerate(present)
            if kept.any()
        ]
        batch = Batch(spans, self._model.causal, ids.shape)
        queries = new.shape[-1]
        rules = self._rules if queries < ids.shape[1] else {}
        others = [head for head in self._heads if head not in rules]
        try:
            replacements = program_replacements(self._model, self._programs, batch, others, queries) if others else {}
        except ProgramLostError as error:
            raise UserError(str(error)) from None
        matrices = {**replacements, **_new_rows(self._model, rules, batch, queries)}
        self.patch.close()
        self.patch.enter_context(self._model.patched(replacing(matrices)))

    def reorder(self, cache: Cache, beams: torch.Tensor) -> Cache:
        """Reorder the remembered tokens along with the cache, when beam search picks its `beams`."""
        self._history = self._history[beams.cpu().numpy()]
        cache.reorder_cache(beams)  # type: ignore[arg-type]
        return cache

    def _extend(self, new: np.ndarray, cached: int) -> np.ndarray:
        if cached and (len(self._history) != len(new) or self._history.shape[1] < cached):
            raise UserError("This key-value cache was not filled by the previous call of the swapped model.")
        self._history = np.hstack([self._history[:, :cached], new]) if cached else new.copy()
        return self._history


def _new_rows(model: LanguageModel, rules: Mapping[Head, Sequence[Rule]], batch: Batch, queries: int) -> Replacements:
    """Return each head's weights (rows, queries, columns) from the last `queries` columns of `batch`."""
    (rows, columns), heads = batch.shape, list(rules)
    laid_out, first = np.zeros((len(heads), rows, queries, columns), np.float32), columns - queries
    for span in batch.spans:
        new = np.flatnonzero(span.columns >= first)  # Padding has no place in a span.
        if heads and new.size:
            text = Text(model.tokenizer.strings(span.ids), new)
            weights = model.confine(np.array([attention_of(rules[head], text, causal=True) for head in heads]), heads)
            laid_out[:, span.row][:, span.columns[new, None] - first, span.columns] = weights
    return dict(zip(heads, torch.from_numpy(laid_out).to(model.device), strict=True))
