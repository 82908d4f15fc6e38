"""What a run directory keeps of its model, its programs and its documents, and how to get them back."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from w2c.lm.names import NAME, Head, parse_head
from w2c.lm.source import Pretrained
from w2c.runs.directory import RunDirectory
from w2c.runs.errors import UserError
from w2c.runs.settings import build
from w2c.runs.store import METRICS, Run, damaged
from w2c.tasks.files import read_text

if TYPE_CHECKING:
    from w2c.lm.model import LanguageModel

PROGRAMS = "programs"
DOCUMENTS = "documents.json"
SCORES = "scores.npz"
EXAMPLE = "example.npz"
KEPT_MODEL = "model"
_MAX_KEPT_PARAMETERS = 2_000_000
_MAX_PROGRAM_BYTES = 1 << 20


def keep_model(run: RunDirectory, source: Pretrained, model: "LanguageModel") -> dict[str, Any]:
    """The model's entry in metrics.json. A small model is copied into the run, and a large one is named."""
    from w2c.lm.loading import quiet

    path, parameters = str(source.path), model.network.num_parameters()
    kept = parameters <= _MAX_KEPT_PARAMETERS and model.predicts_tokens
    if kept:
        with quiet():
            model.network.save_pretrained(run.file(KEPT_MODEL))
            model.tokenizer.backend.save_pretrained(run.file(KEPT_MODEL))
    return {
        "name": model.name,
        "path": KEPT_MODEL if kept else str(Path(path).resolve()) if Path(path).is_dir() else path,
        "kept": kept,
        "revision": source.revision,
        "bos": source.bos,
        "dtype": source.dtype,
        "fingerprint": model.fingerprint,
        "adds_bos": model.causal and bool(model.tokenizer.opening),
        "causal": model.causal,
        "parameters": parameters,
        "layers": len(model.blocks),
        "heads_per_layer": model.heads_per_layer,
    }


def model_of(run: Run, device: str, named: Pretrained | None = None) -> "LanguageModel":
    """The model of a finished run, from where the run says or from `named`. Other weights are refused."""
    from w2c.lm.loading import load_model

    model = load_model(source_of(run, named), device)
    if model.fingerprint != (stored := run.metrics["model"]).get("fingerprint"):
        raise UserError(
            f"The programs in {run.path} were made for another model: {stored.get('name')}, whose weights are not "
            f"those of {model.name}. To try them on it all the same, name the folder {run.path / PROGRAMS}."
        )
    return model


def source_of(run: Run, named: Pretrained | None = None) -> Pretrained:
    try:
        stored = run.metrics["model"]
        path = str((run.path / KEPT_MODEL).resolve()) if stored["kept"] else stored["path"]
        values = {key: stored[key] for key in ("revision", "bos", "dtype")}
    except (KeyError, TypeError) as error:
        raise damaged(run.path / METRICS, f"its model entry lacks {error}.") from None
    source: Pretrained = build({"_target_": "w2c.lm.source.Pretrained", "path": path, **values}, "model")
    if named is None:
        return source
    if named.path is not None:
        source = replace(source, path=named.path, revision=named.revision)
    return replace(
        source,
        bos=source.bos if named.bos == "auto" else named.bos,
        dtype=source.dtype if named.dtype == "float32" else named.dtype,
    )


def read_programs(folder: Path) -> dict[Head, str]:
    """The files of `folder` that are named for a head, in the order of the heads."""
    sources: dict[Head, str] = {}
    for path in sorted(folder.glob("*.py")):
        if NAME.fullmatch(path.stem):
            if (head := parse_head(path.stem)) in sources:
                raise UserError(f"{folder} has two programs for {head}.")
            sources[head] = read_text(path, _MAX_PROGRAM_BYTES)
    return dict(sorted(sources.items()))


def write_programs(run: RunDirectory, sources: Mapping[Head, str]) -> None:
    for head, source in sources.items():
        run.write_text(f"{PROGRAMS}/{head}.py", source)
