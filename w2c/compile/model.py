"""Writing a compiled model's folder, and running it through nothing but stock `transformers`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from w2c.compile.record import MODEL, ModelSize, ProgramShape
from w2c.models.messages import cause
from w2c.models.small.options import MODEL_CONFIG, WEIGHTS
from w2c.runs.devices import pick_device
from w2c.runs.directory import RunDirectory
from w2c.runs.errors import UserError
from w2c.runs.store import damaged
from w2c.runs.writing import hash_file
from w2c.tasks.tokens.base import Alphabet, Example


def write_model(run: RunDirectory, compiled: Mapping[str, Any], shape: ProgramShape, alphabet: Alphabet) -> ModelSize:
    """Write `model/`. Its config names BOS and EOS where they are known, so that `generate` stops at EOS."""
    config = dict(compiled["config"])
    for role, index in (("bos", shape.bos), ("eos", shape.eos)):
        config[f"{role}_token_id"] = alphabet.tokens.index(f"<{role}>") if f"<{role}>" in alphabet.tokens else index
    run.write_text(f"{MODEL}/{MODEL_CONFIG}", json.dumps(config, indent=2, sort_keys=True) + "\n")
    run.write_bytes(f"{MODEL}/{WEIGHTS}", safetensors.numpy.save(compiled["weights"], metadata={"format": "pt"}))
    return ModelSize(
        dtype=config["dtype"],
        layers=config["n_layer"],
        heads_per_layer=config["n_head"],
        width=config["n_embd"],
        parameters=sum(weight.size for weight in compiled["weights"].values()),
        heads=compiled["heads"],
        neurons=compiled["neurons"],
        sha256=weights_hash(run.path),
    )


def weights_hash(folder: Path) -> str:
    """Return the SHA-256 of the weights file in a run directory."""
    return hash_file(folder / MODEL / WEIGHTS)


class StockModel:
    """The model of a run, loaded as any user would load it."""

    def __init__(self, folder: Path, shape: ProgramShape, device: str) -> None:
        import torch
        import transformers

        from w2c.models.pretrained.checkpoints import quiet

        try:
            with quiet():
                options = {"use_safetensors": True, "trust_remote_code": False, "local_files_only": True}
                model = transformers.AutoModelForCausalLM.from_pretrained(folder / MODEL, **options)
        except Exception as error:  # transformers raises many kinds.
            raise damaged(folder / MODEL, f"{cause(error)}.") from error
        if model.config.vocab_size < max(shape.vocabulary, shape.outputs) or model.config.n_positions < shape.positions:
            raise UserError(f"The model in {folder} has fewer tokens or positions than its program.")
        # Apple's GPUs have no double precision.
        self._device = pick_device("cpu" if device == "mps" and model.dtype == torch.float64 else device)
        self._model, self._outputs = model.to(self._device).eval(), shape.outputs  # type: ignore[arg-type]

    def logits(self, examples: Sequence[Example]) -> list[np.ndarray]:
        """Return the logits at each example's supervised positions."""
        import torch

        from w2c.models.small.batching import encode

        batch = encode(examples, self._device)
        # Padding lies to the right, where a causal model does not look, and that model is faster with nothing masked.
        visible = torch.ones_like(batch.real) if getattr(self._model.config, "is_causal", True) else batch.real
        with torch.inference_mode():
            output = self._model(
                batch.ids, position_ids=batch.positions, attention_mask=visible.long(), use_cache=False
            )
        logits = output.logits[..., : self._outputs].cpu().numpy()
        return [rows[np.flatnonzero(example.supervised)] for rows, example in zip(logits, examples, strict=True)]
