"""What the checks of `synth-heads` and of `replace-eval` share."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from w2c.check.compare import DIFFERENCES_SHOWN, compare
from w2c.check.result import Check, not_measured
from w2c.check.shrinking import shrink
from w2c.heads.overlap import iou
from w2c.heads.programs import HeadPrograms
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.pairs import PromptPair
from w2c.models.pretrained.prompt_sample import sample_prompts
from w2c.models.pretrained.record import DOCUMENTS, PROGRAMS, SCORES, ModelEntry, read_programs
from w2c.models.pretrained.tokens import ids_fingerprint
from w2c.models.sites import Head
from w2c.runs.errors import UserError
from w2c.runs.record import Record
from w2c.runs.store import Run, damaged, read_arrays
from w2c.tasks.prompts.file import further_prompts
from w2c.tasks.text import TextFile, fingerprint

# Rounding differs between machines, by far more in bfloat16.
TOLERANCES = {"float32": 1e-4, "bfloat16": 2e-2}
_NEW_DOCUMENTS = 100
_DISAGREEMENT = 0.02  # Of IoU. A program that is closer to its head than this has no counterexample worth showing.


class StoredScores:
    """The arrays of scores.npz. One that is missing or has the wrong shape is reported as damage."""

    def __init__(self, run: Run) -> None:
        self._path = run.path / SCORES
        self._arrays = read_arrays(self._path)
        self.heads: list[str] = np.ravel(self._arrays.get("heads", [])).tolist()

    def array(self, name: str, *shape: int) -> np.ndarray:
        """The array `name`, which must be of numbers and have this shape."""
        found = self._arrays.get(name)
        if found is None or found.shape != shape or found.dtype.kind != "f":
            raise damaged(self._path, f"it has no {name} that fits the run's other files.")
        return found


def open_programs(run: Run, model: LanguageModel, heads: Sequence[Head]) -> HeadPrograms[Head]:
    """The run's programs for `heads`, as they now stand, in a sandbox."""
    sources = read_programs(run.path / PROGRAMS)
    if missing := [head for head in heads if head not in sources]:
        raise damaged(run.path / PROGRAMS / f"{missing[0]}.py", "it cannot be read.")
    return HeadPrograms({head: sources[head] for head in heads}, causal=model.causal, cores=model.cores)


def soundness(programs: HeadPrograms[Head]) -> Check:
    """Whether every program has got through all that it was given so far."""
    name = "the programs run and are causal" if programs.causal else "the programs run"
    reasons = [f"{head} {reason}" for head, reason in programs.rejected.items()]
    return Check(name, not reasons, "; ".join(reasons[:DIFFERENCES_SHOWN]) or f"all {len(programs.accepted)} of them")


def check_fit(run: Run, model: LanguageModel, documents: Iterable[Sequence[int]], longest: int) -> None:
    """Refuse stored documents that have over `longest` tokens, or that the model cannot read."""
    longest = min(longest, model.max_positions)
    if any(len(ids) > longest or max(ids) >= model.vocabulary_size for ids in documents):
        raise damaged(run.path / DOCUMENTS, "a document does not fit the model.")


def new_ids(model: LanguageModel, data: Path, used: Collection[str], max_tokens: int, seed: int) -> list[list[int]]:
    """Documents of the file `data`, other than those whose fingerprints are in `used`."""
    drawn, seen = TextFile(path=data).sample(_NEW_DOCUMENTS + len(used), seed), set(used)
    texts = [text for text in drawn if fingerprint(text) not in seen][:_NEW_DOCUMENTS]
    encoded = [model.tokenizer.encode(text, max_tokens) for text in texts]
    usable = [ids for ids in encoded if len(ids) >= model.tokenizer.fewest]
    if len(usable) < 2:
        raise UserError(f"{data} needs at least two documents that the programs were not made from.")
    return usable


def new_prompts(run: Run, model: LanguageModel, data: Path, used: Collection[str], seed: int) -> list[PromptPair]:
    """Prompts of the file `data`, other than those whose fingerprints are in `used`."""
    pairs = sample_prompts(further_prompts(data, run.path), model, seed).unseen(used)[:_NEW_DOCUMENTS]
    if len(pairs) < 2:
        raise UserError(f"{data} needs at least two prompts that the programs were not made from.")
    return pairs


def model_checks(entry: ModelEntry, model: LanguageModel) -> Iterator[Check]:
    """Whether the run describes its model rightly."""
    sizes = {"layers": len(model.blocks), "heads_per_layer": model.heads_per_layer, "causal": model.causal}
    sizes["parameters"] = model.network.num_parameters()
    sizes["adds_bos"] = model.causal and bool(model.tokenizer.opening)
    yield compare("the model's description", entry.model_dump(include=set(sizes)), sizes, tolerance=0)
    yield not_measured("the names of the model and of the text", "a hash and the stored documents stand for those")


def held_out_check(test: Iterable[Sequence[int]], seen: Iterable[Sequence[int]], used_tokens: Collection[str]) -> Check:
    """Whether the `test` documents are apart from those `seen` in this run, and from those that made the programs."""
    others = {*used_tokens, *map(ids_fingerprint, seen)}
    shared = sum(ids_fingerprint(ids) in others for ids in test)
    detail = f"{shared or 'none'} of them helped to make or to order the programs"
    return Check("the test documents were held out", not shared, detail)


def relabelling_checks(record: Record, entry: ModelEntry, later_data: bool) -> Iterator[Check]:
    """A failure for a run that claims format 1, whose rule is laxer, although it holds what only a later one writes."""
    if record.format_version == 1 and (later_data or entry.tokenizer_fingerprint is not None):
        yield Check("format", False, "the run claims format 1, but its data is of a later one")


def overlap_check(
    model: LanguageModel,
    programs: HeadPrograms[Head],
    heads: Sequence[Head],
    documents: Sequence[Sequence[int]],
    stored: np.ndarray,
    again: np.ndarray,
    tolerance: float,
) -> tuple[Check, dict[str, object] | None]:
    """Compare IoU (documents, heads) entry by entry, so that a small edit cannot hide in a mean.

    Where it differs, also look for a counterexample.
    """
    name, gaps = "IoU of each head on each document", np.abs(again - stored).max(axis=0)
    if not (differing := int((~(gaps <= tolerance)).sum())):
        return Check(name, True, f"{len(heads)} heads on {len(documents)} documents, as in the run"), None
    slot = int(gaps.argmax())
    detail = (
        f"{differing} of {len(heads)} heads differ. {heads[slot]} differs by up to {gaps[slot]:.4f}: "
        f"its mean is {again[:, slot].mean():.4f}, and the run has {stored[:, slot].mean():.4f}"
    )
    worst = documents[int((again - stored)[:, slot].argmin())]
    return Check(name, False, detail), _counterexample(model, programs, heads[slot], list(worst))


def _counterexample(
    model: LanguageModel, programs: HeadPrograms[Head], head: Head, ids: list[int]
) -> dict[str, object] | None:
    """A short text on which the program is at least as far from the head as on the whole document."""
    opening, closing = model.tokenizer.opening, model.tokenizer.closing

    def compare(inner: list[int]) -> tuple[list[str], np.ndarray, np.ndarray]:
        whole = [*opening, *inner, *closing]
        ((actual,),), tokens = model.attention([whole], [head]), model.tokenizer.strings(whole)
        found = programs.attend(tokens, [head])
        return tokens, actual, model.confine(found[head][None], [head])[0] if found else actual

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
