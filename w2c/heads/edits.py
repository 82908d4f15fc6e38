"""Edited head programs against those that were measured. An IoU can hide a small change, above all in bfloat16."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

import numpy as np

from w2c.check.result import Check
from w2c.heads.programs import WEIGHT_ROUNDING, HeadPrograms
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.record import PROGRAMS, read_programs
from w2c.models.sites import Head
from w2c.runs.emitted import before_edits
from w2c.runs.store import Run


def measured_sources(run: Run, heads: Sequence[Head]) -> dict[Head, str]:
    """The programs for `heads` as the run measured them. If it does not keep that text, as they now stand."""
    now, edited = read_programs(run.path / PROGRAMS), _before_edits(run)
    return {head: edited.get(str(head), now[head]) for head in heads}


def _before_edits(run: Run) -> dict[str, str]:
    return {PurePosixPath(name).stem: source for name, source in before_edits(run.path).items()}


def edit_checks(
    run: Run, model: LanguageModel, programs: HeadPrograms[Head], documents: Sequence[Sequence[int]]
) -> Iterator[Check]:
    """One check if any program's text has changed, and else none."""
    sources = _before_edits(run)
    gaps = {head: 0.0 for head in programs.accepted if str(head) in sources}
    if not gaps:
        return
    with HeadPrograms({head: sources[str(head)] for head in gaps}, causal=model.causal) as measured:
        for tokens in map(model.tokenizer.strings, documents):
            new, old = programs.attend(tokens, gaps), measured.attend(tokens)
            for head in new.keys() & old.keys():
                gaps[head] = max(gaps[head], float(np.abs(new[head] - old[head]).max()))
    changed = [f"a weight of {head} differs by {gap:.2g}" for head, gap in gaps.items() if gap > WEIGHT_ROUNDING]
    detail = "; ".join(changed[:3]) or f"the same attention on {len(documents)} documents"
    yield Check("the edited programs compute what was measured", not changed, detail)
