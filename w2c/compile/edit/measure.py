"""Measures an edit on held-out prompts and documents. The run and `verify` both get their metrics here."""

from collections.abc import Mapping, Sequence

import numpy as np

from w2c.compile.edit.reading import OpenCircuit
from w2c.compile.edit.record import EditMeasurements, HeldOut, Shift
from w2c.compile.edit.weights import exchange_rows
from w2c.explain.effects import Effects, changes, estimate, numbered, resampled
from w2c.models.pretrained.batches import chunks, padded
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.pairs import Ids, PromptPair
from w2c.models.pretrained.prompts import candidate_logits
from w2c.runs.progress import say


def measure(
    model: LanguageModel, original: Mapping[str, np.ndarray], base: OpenCircuit, edited: OpenCircuit, held_out: HeldOut
) -> EditMeasurements:
    """Compare the edited `model` with what it was when it had the `original` rows, and `edited` with `base`."""
    pairs, spell = held_out.prompts, model.tokenizer.strings
    texts = [*(pair.ids for pair in pairs), *(pair.counterfactual for pair in pairs)]
    candidates = 2 * [pair.candidates for pair in pairs]
    real, losses, rows = [], [], original
    for state in ("before", "after"):
        say(f"Measuring the model {state} the edit")
        rows = exchange_rows(model, rows)
        real.append(candidate_logits(model, texts, candidates))
        losses.append(_losses(model, held_out.documents))
    predicted = [
        [
            np.array([scores.get(text, 0.0) for text in spell(ids)])
            for scores, ids in zip(found, candidates, strict=True)
        ]
        for found in (program.scores(list(map(spell, texts))) for program in (base, edited))
    ]
    prompts = np.repeat(np.tile(numbered([pair.ids for pair in pairs]), 2), list(map(len, candidates)))
    effects = Effects(_changes(*real), _changes(*predicted), prompts)
    tokens = np.array([len(ids) - 1 for ids in held_out.documents])
    added = resampled(lambda more, count: np.expm1(more / count), np.arange(len(tokens)), losses[1] - losses[0], tokens)
    return EditMeasurements(
        prompts=len(pairs),
        change=effects.fit(),
        slope=effects.real @ effects.predicted / max(effects.predicted @ effects.predicted, 1e-12),
        real=_shift(pairs, *real),
        predicted=_shift(pairs, *predicted),
        documents=len(tokens),
        perplexity_before=np.exp(losses[0].sum() / tokens.sum()),
        perplexity_after=np.exp(losses[1].sum() / tokens.sum()),
        added_perplexity=estimate(added),
    )


def _changes(before: Sequence[np.ndarray], after: Sequence[np.ndarray]) -> np.ndarray:
    return changes([np.stack(both) for both in zip(before, after, strict=True)], run=1)


def _shift(pairs: Sequence[PromptPair], before: Sequence[np.ndarray], after: Sequence[np.ndarray]) -> Shift:
    old, new = (np.array(list(map(PromptPair.logit_difference, pairs, logits))) for logits in (before, after))
    return Shift(
        accuracy_before=(old > 0).mean(),
        accuracy_after=(new > 0).mean(),
        logit_difference_before=old.mean(),
        logit_difference_after=new.mean(),
        flipped=((old > 0) & (new < 0)).mean(),
    )


def _losses(model: LanguageModel, documents: Sequence[Ids]) -> np.ndarray:
    """Return the loss of each document's next tokens, summed, in nats."""
    losses = []
    for chunk in chunks(documents):
        for ids, hidden in zip(documents[chunk], model.hidden(padded(documents[chunk], causal=True)), strict=True):
            losses.append(-float(model.log_probabilities(hidden[: len(ids) - 1])[range(len(ids) - 1), ids[1:]].sum()))
    return np.array(losses)
