"""What a run directory keeps of its language model, and how to load that model again."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from w2c.models.pretrained.source import ModelArgument, Pretrained, model_source
from w2c.runs.directory import RunDirectory
from w2c.runs.errors import UserError
from w2c.runs.migrate import never_stored
from w2c.runs.migrate.synth_heads import spells_as_stored
from w2c.runs.record import Stored
from w2c.runs.store import METRICS, Run, damaged

if TYPE_CHECKING:
    from w2c.models.pretrained.model import LanguageModel

KEPT_MODEL = "model"
_SAVED_BY_TRANSFORMERS = (
    *("config.json", "generation_config.json", "model.safetensors", "tokenizer*.json", "tokenizer.model"),
    *("chat_template.jinja", "special_tokens_map.json", "added_tokens.json", "vocab.json", "vocab.txt", "merges.txt"),
)
MODEL_FILES = tuple(f"{KEPT_MODEL}/{name}" for name in _SAVED_BY_TRANSFORMERS)
_MAX_KEPT_PARAMETERS = 2_000_000  # A model of up to this size is copied into the run directory.
# How far a metric on prompts may move in `verify`. Rounding differs between machines, by far more in bfloat16.
TOLERANCES = {"float32": 1e-3, "bfloat16": 5e-2}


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
    output_fingerprint: str | None = None
    tokenizer_fingerprint: str | None = None
    names_bytes: bool = False  # Whether programs got a part of a character as <0xE2>. Otherwise they got U+FFFD.
    adds_bos: bool
    causal: bool
    parameters: int
    layers: int
    heads_per_layer: int

    @staticmethod
    def of(run: Run) -> "ModelEntry":
        """Return the entry of a finished run of any command that reads a language model."""
        return _HasModel.parse(run.metrics, run.path / METRICS).model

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

        if self.tokenizer_fingerprint is None and "model.tokenizer_fingerprint" not in never_stored(run):
            raise damaged(run.path / METRICS, "it has no model.tokenizer_fingerprint.")
        source = self.source(run, named)
        model = load_model(source, device)
        model.tokenizer.names_bytes = self.names_bytes
        programs = run.path / "programs"
        anyway = f" To try its programs all the same, name the folder {programs}." if programs.is_dir() else ""
        if model.fingerprint != self.fingerprint or self.output_fingerprint not in (None, model.output_fingerprint):
            raise UserError(
                f"The run in {run.path} was made for another model: {self.name}, whose weights are not "
                f"those of {model.name}.{anyway}"
            )
        if self.tokenizer_fingerprint is None:
            same_tokenizer = spells_as_stored(run, model.tokenizer.strings)
        else:
            same_tokenizer = model.tokenizer.fingerprint == self.tokenizer_fingerprint
        if not same_tokenizer:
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


class _HasModel(Stored):
    model: ModelEntry


def keep_model(
    run: RunDirectory, source: Pretrained, model: "LanguageModel", whatever_its_size: bool = False
) -> ModelEntry:
    """Describe `model`, which was loaded from `source`. A small one is copied into the run, and a large one named."""
    from w2c.models.pretrained.checkpoints import quiet

    path, parameters = str(source.path), model.network.num_parameters()
    kept = (whatever_its_size or parameters <= _MAX_KEPT_PARAMETERS) and model.predicts_tokens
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
