"""Upgrades the metrics, documents and scores of `replace-eval` runs from earlier releases."""

from contextlib import suppress
from typing import Any

import numpy as np

from w2c.runs.store import Run

# For each format, what it was the last to lack.
NEVER_STORED: dict[int, tuple[str, ...]] = {
    1: (
        *("kl_margin", "ignores_tokens", "model.tokenizer_fingerprint"),
        *("documents.json:questions", "documents.json:masked tokens", "scores.npz:kl"),
    ),
    2: ("baseline_orders", "own_order"),
}
_DAMAGE = (KeyError, TypeError)  # What cannot be upgraded is left as it is, for its reader to report.


def upgrade(run: Run) -> dict[str, Any]:
    """Return the run's metrics with today's labels. Some runs of format 1 do not say that a cost is a share."""
    if run.metrics["format_version"] > 1 or not isinstance(headline := run.metrics.get("headline"), dict):
        return run.metrics
    labels = [
        key + (", as a share" if key.startswith("added perplexity") and key.endswith("%") else "") for key in headline
    ]
    return run.metrics | {"headline": dict(zip(labels, headline.values(), strict=True))}


def upgraded_documents(run: Run, documents: Any) -> Any:
    """Return the content of documents.json with calibration targets, which for a decoder are its next tokens."""
    if run.metrics["format_version"] == 1:
        with suppress(*_DAMAGE):
            texts = [{"ids": ids, "positions": range(len(ids) - 1), "targets": ids[1:]} for ids in documents["scored"]]
            return {"calibration": texts} | documents
    return documents


def upgraded_scores(run: Run, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the arrays of scores.npz with each head's damage, and with NaN for a KL that was not kept."""
    if run.metrics["format_version"] == 1:
        with suppress(*_DAMAGE):
            heads = [run.metrics["heads"][name] for name in arrays["heads"]]
            damage = np.array([(head["added_loss"], head["kl"]) for head in heads], float).reshape(-1, 2)
            return arrays | {"damage": damage, "kl": np.full(arrays["loss"].shape, np.nan)}
    return arrays
