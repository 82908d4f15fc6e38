"""What a run directory keeps of its model, its programs and its documents, and how to get them back."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from pydantic import Field, PositiveInt

from w2c.models.pretrained.source import ModelArgument, Pretrained, model_source
from w2c.models.sites import NAME, Head, parse_head
from w2c.runs.directory import RunDirectory
from w2c.runs.errors import UserError
from w2c.runs.journal import Journal
from w2c.runs.record import Stored
from w2c.runs.store import METRICS, Run, damaged, read_arrays, read_json
from w2c.tasks.files import read_text

if TYPE_CHECKING:
    from w2c.models.pretrained.model import LanguageModel

PROGRAMS = "programs"
DOCUMENTS = "documents.json"
SCORES = "scores.npz"
EXAMPLE = "example.npz"
KEPT_MODEL = "model"
_SAVED_BY_TRANSFORMERS = (
    *("config.json", "generation_config.json", "model.safetensors", "tokenizer*.json", "tokenizer.model"),
    *("chat_template.jinja", "special_tokens_map.json", "added_tokens.json", "vocab.json", "vocab.txt", "merges.txt"),
)
MODEL_FILES = tuple(f"{KEPT_MODEL}/{name}" for name in _SAVED_BY_TRANSFORMERS)
HEAD_RUN_FILES = (*MODEL_FILES, f"{PROGRAMS}/L*H*.py", DOCUMENTS, SCORES)
_MAX_KEPT_PARAMETERS = 2_000_000
_MAX_PROGRAM_BYTES = 1 << 20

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


class ModelEntry(Stored):
    """The `model` key of metrics.json: which model a run measured, and where to find it again."""

    name: str
    path: str  # A folder or a Hub id.
    kept: bool  # Whether the run holds a copy.
    revision: str | None
    bos: Literal["auto", "always", "never"]
    dtype: Literal["float32", "bfloat16"]
    lora_alpha: float | None = None
    ignore_custom_code: bool = False
    fingerprint: str
    output_fingerprint: str | None = None  # Formats 1 and 2 have none.
    tokenizer_fingerprint: str | None = None  # Format 1 has none.
    names_bytes: bool = False  # Whether programs got a part of a character as <0xE2>. In format 1 they got U+FFFD.
    adds_bos: bool
    causal: bool
    parameters: int
    layers: int
    heads_per_layer: int

    @staticmethod
    def of(run: Run) -> "ModelEntry":
        """Return the entry of a finished run of any command that reads a language model."""
        return _HasModel.parse(run.metrics, run.path / METRICS).model

    def check_has(self, names: Iterable[str]) -> None:
        """Raise ValueError, as a record's validator must, if the model lacks one of the heads with these names."""
        for head in map(parse_head, names):
            if head.layer >= self.layers or head.number >= self.heads_per_layer:
                raise ValueError(f"its model has no head {head}")

    def source(self, run: Run, named: Pretrained | None = None) -> Pretrained:
        """Return the settings that load this model. Those of `named` that differ from the defaults take precedence."""
        named = named or Pretrained()
        path = str((run.path / KEPT_MODEL).resolve()) if self.kept else self.path
        return replace(
            named,
            path=path if named.path is None else named.path,
            revision=self.revision if named.path is None else named.revision,
            bos=self.bos if named.bos == "auto" else named.bos,
            dtype=self.dtype if named.dtype == "float32" else named.dtype,
            lora_alpha=self.lora_alpha if named.lora_alpha is None else named.lora_alpha,
            ignore_custom_code=self.ignore_custom_code or named.ignore_custom_code,
        )

    def load(self, run: Run, device: str, named: Pretrained | None = None) -> "LanguageModel":
        """Load the model from where `run` says, or from `named`. Other weights or another tokenizer are refused."""
        from w2c.models.pretrained.loading import load_model

        if self.tokenizer_fingerprint is None and run.metrics["format_version"] > 1:
            raise damaged(run.path / METRICS, "it has no model.tokenizer_fingerprint.")
        source = self.source(run, named)
        model = load_model(source, device)
        model.tokenizer.names_bytes = self.names_bytes
        anyway = f" To try its programs all the same, name the folder {run.path / PROGRAMS}."
        anyway *= (run.path / PROGRAMS).is_dir()
        if model.fingerprint != self.fingerprint or self.output_fingerprint not in (None, model.output_fingerprint):
            raise UserError(
                f"The run in {run.path} was made for another model: {self.name}, whose weights are not "
                f"those of {model.name}.{anyway}"
            )
        if not self._has_same_tokenizer(run, model):
            raise UserError(
                f"The run in {run.path} was made with another tokenizer than the one that is now in {source.path}. "
                f"Restore that one, or make the run again.{anyway}"
            )
        return model

    def reopen(self, run: Run, device: str, moved_to: ModelArgument | None = None) -> "LanguageModel":
        """Load the model for `verify`. `moved_to` is its option `--model`, for a model that has been moved."""
        if moved_to is None and not self.kept and Path(self.path).is_absolute() and not Path(self.path).is_dir():
            raise UserError(
                f"The run's model, {self.name}, is not at {self.path} here. Say where it is with --model DIR_OR_ID."
            )
        place = Pretrained(path=moved_to) if isinstance(moved_to, str) else moved_to
        return self.load(run, device, None if place is None else model_source(place))

    def _has_same_tokenizer(self, run: Run, model: "LanguageModel") -> bool:
        if self.tokenizer_fingerprint is not None:
            return model.tokenizer.fingerprint == self.tokenizer_fingerprint
        if not (run.path / EXAMPLE).is_file():
            return True
        # Format 1 has no fingerprint, but `synth-heads` kept the start of its longest document as ids and as text.
        try:
            spelt = read_arrays(run.path / EXAMPLE)["tokens"].tolist()[:-1]  # The last may be a moved [SEP].
            ids = max(read_json(run.path / DOCUMENTS)["scored"], key=len)[: len(spelt)]
            return bool(np.array(model.tokenizer.strings(ids)).tolist() == spelt)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise damaged(run.path / DOCUMENTS, f"it does not agree with {EXAMPLE} ({error}).") from None


class _HasModel(Stored):
    model: ModelEntry


def keep_model(run: RunDirectory, source: Pretrained, model: "LanguageModel") -> ModelEntry:
    """Describe `model`, which was loaded from `source`. A small one is copied into the run, and a large one named."""
    from w2c.models.pretrained.checkpoints import quiet

    path, parameters = str(source.path), model.network.num_parameters()
    kept = parameters <= _MAX_KEPT_PARAMETERS and model.predicts_tokens
    if kept:
        with quiet(), run.staged(KEPT_MODEL) as folder:
            model.network.save_pretrained(folder)
            model.tokenizer.backend.save_pretrained(folder)
    return ModelEntry(
        name=model.name,
        path=KEPT_MODEL if kept else str(Path(path).resolve()) if Path(path).is_dir() else path,
        kept=kept,
        revision=source.revision,
        bos=source.bos,
        dtype=source.dtype,
        lora_alpha=source.lora_alpha,
        ignore_custom_code=source.ignore_custom_code,
        fingerprint=model.fingerprint,
        output_fingerprint=model.output_fingerprint,
        tokenizer_fingerprint=model.tokenizer.fingerprint,
        names_bytes=model.tokenizer.names_bytes,
        adds_bos=model.causal and bool(model.tokenizer.opening),
        causal=model.causal,
        parameters=parameters,
        layers=len(model.blocks),
        heads_per_layer=model.heads_per_layer,
    )


def keep_spelling(model: "LanguageModel", journal: Journal) -> None:
    """Let a run that was begun in format 1 resume with its own token strings. Call this before `journal.bind`."""
    model.tokenizer.names_bytes &= journal.step("names-bytes", lambda: journal.get("inputs") is None)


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
