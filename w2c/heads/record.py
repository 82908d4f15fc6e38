"""What the run directories of `synth-heads` and `replace-eval` have in common, and how to read it back."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, PositiveInt, model_validator

from w2c.models.pretrained.record import MODEL_FILES, ModelEntry
from w2c.models.pretrained.tokens import Tokenizer, ids_fingerprint
from w2c.models.sites import NAME, Head, parse_head
from w2c.runs.directory import RunDirectory
from w2c.runs.errors import UserError
from w2c.runs.record import Criterion, Record, Stored
from w2c.tasks.files import read_text

PROGRAMS = "programs"
DOCUMENTS = "documents.json"
SCORES = "scores.npz"
HEAD_RUN_FILES = (*MODEL_FILES, f"{PROGRAMS}/L*H*.py", DOCUMENTS, SCORES)
_MAX_PROGRAM_BYTES = 1 << 20
_REASONS_SHOWN = 3

HeadName = Annotated[str, Field(pattern=r"^L(0|[1-9][0-9]{0,3})H(0|[1-9][0-9]{0,3})$")]
TokenIds = Annotated[tuple[Annotated[int, Field(ge=0, strict=True)], ...], Field(min_length=1)]


class TextEntry(Stored):
    """The `text` key of metrics.json: where the documents came from, and how far each was read."""

    name: str
    max_tokens: PositiveInt


class UsedDocuments(Stored):
    """The part of documents.json that keeps what the programs were made from out of later tests."""

    used: list[str]  # The fingerprints of the documents' texts.
    used_tokens: list[str] = Field(default_factory=list)  # The fingerprints of their token ids.
    # The ids themselves, which only `synth-heads` keeps. They identify a document that is read to another length.
    fitting: list[TokenIds] = Field(default_factory=list)
    choosing: list[TokenIds] = Field(default_factory=list)

    def include(self, ids: Sequence[int], tokenizer: Tokenizer) -> bool:
        """Return whether the document with these token ids helped to make the programs."""
        others = (*self.fitting, *self.choosing)
        return ids_fingerprint(ids) in self.used_tokens or tokenizer.starts_like_any(ids, others)


class HeadRunRecord(Record):
    """The keys of metrics.json that both commands write."""

    model: ModelEntry
    text: TextEntry
    heads: Mapping[HeadName, Stored]  # The heads with a working program.
    rejected: dict[HeadName, str]  # The reason for each other head.
    notes: list[str] = Field(default_factory=list)  # They concern prompts that were left out, or come from a back end.

    @model_validator(mode="after")
    def _has_heads_of_its_model(self) -> Self:
        for head in map(parse_head, self.heads):
            if head.layer >= self.model.layers or head.number >= self.model.heads_per_layer:
                raise ValueError(f"its model has no head {head}")
        return self

    def cautions(self) -> list[str]:
        """Return the notes, and the first few reasons why programs were rejected."""
        named = [f"{head} {reason.rstrip('. ')}." for head, reason in list(self.rejected.items())[:_REASONS_SHOWN]]
        if len(self.rejected) > _REASONS_SHOWN:
            named.append(f"metrics.json has all {len(self.rejected)} reasons.")
        return [*self.notes, " ".join(["Rejected:", *named])] if named else self.notes


def reading_criterion(ignores_tokens: Sequence[bool | None]) -> Criterion:
    """Return the criterion that some program reads the tokens. One that ignores them is itself a baseline."""
    criterion = Criterion.at_least("programs that read the tokens", ignores_tokens.count(False), 1)
    return criterion.unchecked() if None in ignores_tokens else criterion


def read_programs(folder: Path) -> dict[Head, str]:
    """Return the source of each file in `folder` that is named for a head, in the order of the heads."""
    sources: dict[Head, str] = {}
    for path in sorted(folder.glob("*.py")):
        if NAME.fullmatch(path.stem):
            if (head := parse_head(path.stem)) in sources:
                raise UserError(f"{folder} has two programs for {head}.")
            sources[head] = read_text(path, _MAX_PROGRAM_BYTES, key=None)
    return dict(sorted(sources.items()))


def write_programs(run: RunDirectory, sources: Mapping[Head, str]) -> None:
    """Write each head's source code into the run's folder of programs."""
    for head, source in sources.items():
        run.write_text(f"{PROGRAMS}/{head}.py", source)
