"""Checks of a `synth-heads` run: its programs, as they now stand, against the model's attention."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from w2c.lm.model import LanguageModel
from w2c.lm.names import Head, parse_head
from w2c.lm.overlap import iou
from w2c.lm.programs import HeadPrograms, prefix_cuts
from w2c.lm.record import DOCUMENTS, PROGRAMS, SCORES, ModelEntry, read_programs
from w2c.runs.errors import UserError
from w2c.runs.progress import track
from w2c.runs.store import Run, damaged, read_arrays, read_json
from w2c.tasks.text import TextFile, fingerprint
from w2c.verify.head_edits import edit_checks
from w2c.verify.result import Check, Verification
from w2c.verify.sampling import mean_check, value_check
from w2c.verify.shrinking import shrink

# Rounding differs between machines, by far more in bfloat16.
TOLERANCES = {"float32": 1e-4, "bfloat16": 2e-2}
_NEW_DOCUMENTS = 100
_LONGER = 3
_DISAGREEMENT = 0.02


def verify(run: Run, *, data: Path | None, seed: int, device: str, model_path: str | None = None) -> Verification:
    model, heads = ModelEntry.of(run).reopen(run, device, model_path), list(map(parse_head, run.metrics["heads"]))
    if not heads:
        return Verification((Check("programs", None, "the run made none, so it claims nothing"),))
    stored, test = stored_ids(run, model), run.metrics["test"]
    with open_programs(run, model, heads) as programs:
        scores, check, counterexample = compare_scores(run, model, programs, heads, stored)
        # Heads that the run left without a program count as 0 in its mean.
        share = len(heads) / (len(heads) + len(run.metrics["rejected"]))
        tolerance = TOLERANCES[run.metrics["model"]["dtype"]]
        checks = [check, value_check("mean IoU", test["iou"], share * float(scores.mean()), absolute=tolerance)]
        checks += edit_checks(run, model, programs, stored)
        if data is not None:
            fresh = share * score(model, programs, heads, new_ids(run, model, data, seed)).mean(axis=1)
            checks.append(mean_check(f"mean IoU on {data.name}", test["iou"], test["documents"], fresh))
        longer = _joined(model, stored, len(heads))
        mean = score(model, programs, heads, [longer]).mean()
        checks.append(Check("a longer text", None, f"IoU {mean:.3f} on held-out text joined to {len(longer)} tokens"))
        return Verification((soundness(programs), *checks), counterexample)


def open_programs(run: Run, model: LanguageModel, heads: Sequence[Head]) -> HeadPrograms[Head]:
    sources = read_programs(run.path / PROGRAMS)
    if missing := [head for head in heads if head not in sources]:
        raise damaged(run.path / PROGRAMS / f"{missing[0]}.py", "it cannot be read.")
    model.check_heads(heads, 1)
    return HeadPrograms({head: sources[head] for head in heads}, causal=model.causal)


def soundness(programs: HeadPrograms[Head]) -> Check:
    name = "the programs run and are causal" if programs.causal else "the programs run"
    reasons = [f"{head} {reason}" for head, reason in programs.rejected.items()]
    return Check(name, not reasons, "; ".join(reasons[:3]) or f"all {len(programs.accepted)} of them")


def stored_ids(run: Run, model: LanguageModel) -> list[list[int]]:
    try:
        return [checked_ids(ids, model) for ids in read_json(run.path / DOCUMENTS)["scored"]]
    except (KeyError, TypeError, ValueError) as error:
        raise damaged(run.path / DOCUMENTS, error) from None


def checked_ids(ids: Sequence[int], model: LanguageModel) -> list[int]:
    vocabulary = model.network.config.vocab_size
    if not 0 < len(ids) <= model.max_positions or not all(type(one) is int and 0 <= one < vocabulary for one in ids):
        raise ValueError("a document does not fit the model.")
    return list(ids)


def new_ids(run: Run, model: LanguageModel, data: Path, seed: int) -> list[list[int]]:
    """Documents of a new file, other than those that the programs were made from."""
    used = set(read_json(run.path / DOCUMENTS).get("used", ()))
    texts = [
        text for text in TextFile(path=data).sample(_NEW_DOCUMENTS + len(used), seed) if fingerprint(text) not in used
    ]
    encoded = [model.tokenizer.encode(text, run.metrics["text"]["max_tokens"]) for text in texts[:_NEW_DOCUMENTS]]
    usable = [ids for ids in encoded if len(ids) >= model.tokenizer.fewest]
    if len(usable) < 2:
        raise UserError(f"{data} needs at least two documents that the programs were not made from.")
    return usable


def score(
    model: LanguageModel, programs: HeadPrograms[Head], heads: Sequence[Head], documents: Sequence[Sequence[int]]
) -> np.ndarray:
    """IoU (documents, heads), which is 0 once a program has been rejected."""
    scores = np.zeros((len(documents), len(heads)))
    with track("Comparing programs with attention", len(documents)) as progress:
        for index, actual in enumerate(model.attention(documents, heads)):
            tokens = model.tokenizer.strings(documents[index])
            found = programs.attend_checked(tokens, prefix_cuts(len(tokens), index))
            scores[index] = [iou(found[head], actual[at]) if head in found else 0 for at, head in enumerate(heads)]
            progress.advance()
    return scores


def compare_scores(
    run: Run, model: LanguageModel, programs: HeadPrograms[Head], heads: Sequence[Head], documents: list[list[int]]
) -> tuple[np.ndarray, Check, dict[str, object] | None]:
    """Score the stored documents again. Head by head and document by document, a small edit cannot hide in a mean."""
    arrays = read_arrays(run.path / SCORES)
    try:
        slots = [arrays["heads"].tolist().index(str(head)) for head in heads]
        stored = arrays["iou"][:, slots].reshape(len(documents), len(heads))
    except (KeyError, IndexError, ValueError) as error:
        raise damaged(run.path / SCORES, error) from None
    scores = score(model, programs, heads, documents)
    claimed = [run.metrics["heads"][str(head)]["iou"] for head in heads]
    gaps = np.maximum(np.abs(scores - stored).max(axis=0), np.abs(scores.mean(axis=0) - claimed))
    name, differing = "IoU of each head on each document", int((gaps > TOLERANCES[run.metrics["model"]["dtype"]]).sum())
    if not differing:
        return scores, Check(name, True, f"{len(heads)} heads on {len(documents)} documents, as in the run"), None
    slot = int(gaps.argmax())
    detail = (
        f"{differing} of {len(heads)} heads differ. {heads[slot]} differs by up to {gaps[slot]:.4f}: "
        f"its mean is {scores[:, slot].mean():.4f}, and the run has {claimed[slot]:.4f}"
    )
    worst = documents[int((scores - stored)[:, slot].argmin())]
    return scores, Check(name, False, detail), _counterexample(model, programs, heads[slot], worst)


def _counterexample(
    model: LanguageModel, programs: HeadPrograms[Head], head: Head, ids: list[int]
) -> dict[str, object] | None:
    """A short text on which the program is at least as far from the head as on the whole document."""
    opening, closing = model.tokenizer.opening, model.tokenizer.closing

    def compare(inner: list[int]) -> tuple[list[str], np.ndarray, np.ndarray]:
        whole = [*opening, *inner, *closing]
        ((actual,),), tokens = model.attention([whole], [head]), model.tokenizer.strings(whole)
        found = programs.attend(tokens, [head])
        return tokens, actual, found[head] if found else actual

    def overlap(inner: list[int]) -> float:
        return float(iou(*compare(inner)[1:]))

    inner = ids[len(opening) : len(ids) - len(closing)]
    if (bar := overlap(inner)) > 1 - _DISAGREEMENT:
        return None
    tokens, actual, predicted = compare(shrink(inner, lambda trial: overlap(trial) <= bar, max_trials=100))
    row = int(np.abs(actual - predicted).sum(axis=1).argmax())
    weights = {"model": actual[row], "program": predicted[row]}
    return {
        "head": str(head),
        "tokens": tokens,
        "query": row,
        **{side: [round(weight, 3) for weight in values.tolist()] for side, values in weights.items()},
    }


def _joined(model: LanguageModel, documents: Sequence[Sequence[int]], heads: int) -> list[int]:
    opening, closing = model.tokenizer.opening, model.tokenizer.closing
    inner = [token for ids in documents for token in ids[len(opening) : len(ids) - len(closing)]]
    length = min(_LONGER * max(map(len, documents)), model.longest_text(heads))
    return [*opening, *inner[: length - len(opening) - len(closing)], *closing]
