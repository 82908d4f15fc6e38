"""Edited head programs against those that were measured. An IoU can hide a small change, above all in bfloat16."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

import numpy as np

from w2c.lm.model import LanguageModel
from w2c.lm.names import Head
from w2c.lm.programs import HeadPrograms
from w2c.runs.emitted import before_edits
from w2c.runs.store import Run
from w2c.verify.result import Check

_ROUNDING = 1e-6  # Of a weight, in single precision.


def edit_checks(
    run: Run, model: LanguageModel, programs: HeadPrograms[Head], documents: Sequence[Sequence[int]]
) -> Iterator[Check]:
    """One check if any program's text has changed, and else none."""
    sources = {PurePosixPath(name).stem: source for name, source in before_edits(run.path).items()}
    gaps = {head: 0.0 for head in programs.accepted if str(head) in sources}
    if not gaps:
        return
    with HeadPrograms({head: sources[str(head)] for head in gaps}, causal=model.causal) as measured:
        for tokens in map(model.tokenizer.strings, documents):
            new, old = programs.attend(tokens, gaps), measured.attend(tokens)
            for head in new.keys() & old.keys():
                gaps[head] = max(gaps[head], float(np.abs(new[head] - old[head]).max()))
    changed = [f"a weight of {head} differs by {gap:.2g}" for head, gap in gaps.items() if gap > _ROUNDING]
    detail = "; ".join(changed[:3]) or f"the same attention on {len(documents)} documents"
    yield Check("the edited programs compute what was measured", not changed, detail)
