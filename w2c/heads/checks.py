"""The checks that `verify` makes on runs of both `synth-heads` and `replace-eval`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from w2c.check.compare import DIFFERENCES_SHOWN, compare
from w2c.check.result import Check
from w2c.check.shrinking import shrink
from w2c.heads.overlap import iou
from w2c.heads.programs import WEIGHT_ROUNDING, HeadPrograms
from w2c.heads.record import DOCUMENTS, PROGRAMS, SCORES, read_programs
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.pairs import Ids, PromptPair
from w2c.models.pretrained.prompt_sample import sample_prompts
from w2c.models.pretrained.record import ModelEntry
from w2c.models.pretrained.tokens import ids_fingerprint
from w2c.models.sites import Head, parse_head
from w2c.runs.emitted import before_edits
from w2c.runs.errors import UserError
from w2c.runs.store import METRICS, Run, damaged
from w2c.tasks.prompts.file import further_prompts
from w2c.tasks.text import TextFile, fingerprint

# Rounding differs between machines, by far more in bfloat16.
TOLERANCES = {"float32": 1e-4, "bfloat16": 2e-2}
_NEW_DOCUMENTS = 100  # The most documents that are taken from the file `data`.
_DISAGREEMENT = 0.02  # A program whose IoU is within this of 1 has no counterexample worth showing.


def stored_array(run: Run, arrays: Mapping[str, np.ndarray], name: str, *shape: int) -> np.ndarray:
    """Return one of the `arrays` of scores.npz. One that is missing or has another shape is reported as damage."""
    found = arrays.get(name)
    if found is None or found.shape != shape or found.dtype.kind != "f":
        raise damaged(run.path / SCORES, f"it has no {name} that fits the run's other files.")
    return found


def stored_heads(run: Run, arrays: Mapping[str, np.ndarray], names: Iterable[str]) -> list[Head]:
    """Return the heads with these names in rising order, which must be those of the `arrays` of scores.npz."""
    heads = sorted(map(parse_head, names))
    if list(map(str, heads)) != np.ravel(arrays.get("heads", [])).tolist():
        raise damaged(run.path / METRICS, f"it has other heads than {SCORES}.")
    return heads


def open_programs(run: Run, model: LanguageModel, heads: Sequence[Head]) -> HeadPrograms[Head]:
    """Load the run's programs for `heads`, as they now stand, into a sandbox."""
    sources = read_programs(run.path / PROGRAMS)
    if missing := [head for head in heads if head not in sources]:
        raise damaged(run.path / PROGRAMS / f"{missing[0]}.py", "it cannot be read.")
    return HeadPrograms({head: sources[head] for head in heads}, causal=model.causal, cores=model.cores)


def soundness(programs: HeadPrograms[Head]) -> Check:
    """Check that no program has failed on anything that it was given so far."""
    name = "the programs run and are causal" if programs.causal else "the programs run"
    reasons = [f"{head} {reason}" for head, reason in programs.rejected.items()]
    return Check(name, not reasons, "; ".join(reasons[:DIFFERENCES_SHOWN]) or f"all {len(programs.accepted)} of them")


def check_fit(run: Run, model: LanguageModel, documents: Iterable[Sequence[int]], longest: int) -> None:
    """Refuse stored documents that have over `longest` tokens, or that the model cannot read."""
    longest = min(longest, model.max_positions)
    if any(len(ids) > longest or max(ids) >= model.vocabulary_size for ids in documents):
        raise damaged(run.path / DOCUMENTS, "a document does not fit the model.")


def new_ids(model: LanguageModel, data: Path, used: Collection[str], max_tokens: int, seed: int) -> list[Ids]:
    """Return the token ids of documents of the file `data`, but not of those whose fingerprints are in `used`."""
    drawn, seen = TextFile(path=data).sample(_NEW_DOCUMENTS + len(used), seed), set(used)
    texts = [text for text in drawn if fingerprint(text) not in seen][:_NEW_DOCUMENTS]
    encoded = [tuple(model.tokenizer.encode(text, max_tokens)) for text in texts]
    usable = [ids for ids in encoded if len(ids) >= model.tokenizer.fewest]
    if len(usable) < 2:
        raise UserError(f"{data} needs at least two documents that the programs were not made from.")
    return usable


def new_prompts(run: Run, model: LanguageModel, data: Path, used: Collection[str], seed: int) -> list[PromptPair]:
    """Return prompts of the file `data`, but not those whose fingerprints are in `used`."""
    pairs = sample_prompts(further_prompts(data, run.path), model, seed).unseen(used)[:_NEW_DOCUMENTS]
    if len(pairs) < 2:
        raise UserError(f"{data} needs at least two prompts that the programs were not made from.")
    return pairs


def model_check(entry: ModelEntry, model: LanguageModel) -> Check:
    """Check that the run describes its model rightly."""
    sizes = {"layers": len(model.blocks), "heads_per_layer": model.heads_per_layer, "causal": model.causal}
    sizes["parameters"] = model.network.num_parameters()
    sizes["adds_bos"] = model.causal and bool(model.tokenizer.opening)
    return compare("the model's description", entry.model_dump(include=set(sizes)), sizes, tolerance=0)


def held_out_check(test: Iterable[Ids], seen: Iterable[Ids], used_tokens: Collection[str]) -> Check:
    """Check that no `test` document was `seen` in this run, or is among those that made the programs."""
    name, others = "the test documents were held out", {*used_tokens, *map(ids_fingerprint, seen)}
    shared = sum(ids_fingerprint(ids) in others for ids in test)
    return Check(name, not shared, f"{shared or 'none'} of them helped to make or to order the programs")


def edited_programs(run: Run) -> dict[str, str]:
    """Return the text that the run measured of each program that has been edited since, by the name of its head."""
    return {PurePosixPath(name).stem: source for name, source in before_edits(run.path).items()}


def edit_checks(run: Run, model: LanguageModel, programs: HeadPrograms[Head], documents: Sequence[Ids]) -> list[Check]:
    """Compare edited programs with the measured ones, weight by weight. IoU can hide a small change."""
    sources = edited_programs(run)
    gaps = {head: 0.0 for head in programs.accepted if str(head) in sources}
    if not gaps:
        return []
    with HeadPrograms({head: sources[str(head)] for head in gaps}, causal=model.causal) as measured:
        for tokens in map(model.tokenizer.strings, documents):
            new, old = programs.attend(tokens, gaps), measured.attend(tokens)
            for head in new.keys() & old.keys():
                gaps[head] = max(gaps[head], float(np.abs(new[head] - old[head]).max()))
    changed = [f"a weight of {head} differs by {gap:.2g}" for head, gap in gaps.items() if gap > WEIGHT_ROUNDING]
    detail = "; ".join(changed[:DIFFERENCES_SHOWN]) or f"the same attention on {len(documents)} documents"
    return [Check("the edited programs compute what was measured", not changed, detail)]


def overlap_check(
    model: LanguageModel,
    programs: HeadPrograms[Head],
    documents: Sequence[Ids],
    stored: np.ndarray,
    again: np.ndarray,
    tolerance: float,
) -> tuple[Check, dict[str, object] | None]:
    """Compare IoU (documents, programs) entry by entry, so that a small edit cannot hide in a mean.

    Where it differs, also return a counterexample, if one is found.
    """
    heads = list(programs.sources)
    by_head = (dict(zip(heads, side.T.tolist(), strict=True)) for side in (stored, again))
    check = compare("IoU of each head on each document", *by_head, tolerance=0, absolute=tolerance)
    if check.passed:
        return check, None
    slot = int(np.abs(again - stored).max(axis=0).argmax())
    worst = documents[int((again - stored)[:, slot].argmin())]
    return check, _counterexample(model, programs, heads[slot], list(worst))


def _counterexample(
    model: LanguageModel, programs: HeadPrograms[Head], head: Head, ids: list[int]
) -> dict[str, object] | None:
    """Return a short text on which the program is at least as far from the head as on the whole document."""
    opening, closing = model.tokenizer.opening, model.tokenizer.closing

    def attention(inner: list[int]) -> tuple[list[str], np.ndarray, np.ndarray]:
        whole = [*opening, *inner, *closing]
        ((actual,),), tokens = model.attention([whole], [head]), model.tokenizer.strings(whole)
        found = programs.attend(tokens, [head])
        return tokens, actual, model.confine(found[head][None], [head])[0] if found else actual

    def overlap(inner: list[int]) -> float:
        return float(iou(*attention(inner)[1:]))

    inner = ids[len(opening) : len(ids) - len(closing)]
    if (bar := overlap(inner)) > 1 - _DISAGREEMENT:
        return None
    tokens, actual, predicted = attention(shrink(inner, lambda trial: overlap(trial) <= bar, max_trials=100))
    row = int(np.abs(actual - predicted).sum(axis=1).argmax())
    weights = {"model": actual[row], "program": predicted[row]}
    return {
        "head": str(head),
        "tokens": tokens,
        "query": row,
        **{side: [round(weight, 3) for weight in values.tolist()] for side, values in weights.items()},
    }
