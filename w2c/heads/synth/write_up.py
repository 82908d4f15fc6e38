"""Writing the directory of a `synth-heads` run."""

import resource
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from w2c.heads.evidence import Evidence, Ids, Synthesis
from w2c.heads.programs import HeadPrograms
from w2c.heads.synth.documents import Split
from w2c.heads.synth.emitting import with_docstring
from w2c.heads.synth.record import (
    HeadsDocuments,
    HeadsRecord,
    ProgramFigures,
    SplitSizes,
    StoredPrompt,
    most_telling_program,
)
from w2c.heads.synth.scoring import HeldOutScores
from w2c.models.pretrained.record import DOCUMENTS, EXAMPLE, SCORES, ModelEntry, TextEntry, write_programs
from w2c.models.sites import Head
from w2c.runs.directory import RunDirectory
from w2c.runs.source import format_sources

_EXAMPLE_TOKENS = 32  # More would not be legible in the page's pictures.


def example_arrays(programs: HeadPrograms[Head], evidence: Evidence, test: Sequence[Ids]) -> dict[str, Any]:
    """Real and predicted attention on the start of the longest test document, for the page's pictures."""
    whole, closing = max(test, key=len), evidence.model.tokenizer.closing
    ids = (*whole[: min(_EXAMPLE_TOKENS, len(whole)) - len(closing)], *closing)
    (actual,) = evidence.attention([ids])
    matrices = programs.attend(evidence.tokens(ids))
    predicted = np.array([matrices.get(head, np.zeros_like(actual[0])) for head in evidence.heads])
    predicted = evidence.model.confine(predicted, evidence.heads)
    return {"tokens": evidence.tokens(ids), "actual": actual.astype("f2"), "predicted": predicted.astype("f2")}


def write_evidence(
    run: RunDirectory, heads: Sequence[Head], split: Split, scores: HeldOutScores, example: Mapping[str, Any]
) -> None:
    """Write what `verify` and the page need beside the record: the documents, the scores on each, and the example."""
    names = list(map(str, heads))
    run.write_arrays(SCORES, {"heads": names, "iou": scores.test["iou"]})
    run.write_arrays(EXAMPLE, {"heads": names, **example})
    documents = HeadsDocuments(
        used=split.used,
        used_tokens=split.used_tokens,
        scored=split.test,
        long_test=split.long_test,
        fitting=split.fitting,
        prompts=[StoredPrompt.model_validate(vars(pair)) for pair in split.prompts[: len(split.test)]],
    )
    run.write_text(DOCUMENTS, documents.model_dump_json())


def write_documented_programs(run: RunDirectory, code: Mapping[Head, str], record: HeadsRecord) -> None:
    """Write each program under a docstring that has its figures. Formatting leaves the syntax tree as it is."""
    files = format_sources([with_docstring(code[head], head, record) for head in code])
    write_programs(run, dict(zip(code, files, strict=True)))


def make_record(
    model: ModelEntry,
    text: TextEntry,
    split: Split,
    synthesis: Synthesis,
    figures: ProgramFigures,
    rejected: Mapping[Head, str],
) -> HeadsRecord:
    """The run's record. `rejected` has the reason for each head without a working program."""
    return HeadsRecord(
        **dict(figures),
        model=model,
        text=text,
        documents=SplitSizes(fit=len(split.fitting), choose=len(split.choosing), test=len(split.test)),
        rejected={str(head): reason for head, reason in rejected.items()},
        backend=synthesis.figures,
        weighted_rows=bool(split.prompts),
        notes=[*split.notes, *synthesis.notes],
        shown_program=most_telling_program(figures.heads),
        peak_memory_mb=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10),
    )
