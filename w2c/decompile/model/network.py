"""The Hugging Face model: loading it, running it, and keeping it in a run directory."""

from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from transformers import GPT2LMHeadModel

from w2c.decompile.record import MODEL_CONFIG, WEIGHTS
from w2c.lm.loading import PLAIN_OUTPUTS, loading
from w2c.runs.directory import RunDirectory
from w2c.runs.errors import UserError


def load_network(location: str | Path, device: torch.device) -> Any:
    """The model at a folder or Hub id, in single precision and frozen. Refuses missing or infinite weights."""
    with loading(str(location)):
        loaded: Any = GPT2LMHeadModel.from_pretrained(
            location, **PLAIN_OUTPUTS, use_safetensors=True, dtype=torch.float32, output_loading_info=True
        )
    model, report = loaded
    if missing := sorted(report["missing_keys"]):
        raise UserError(f"{location} lacks {len(missing)} of its weights, such as {missing[0]}.")
    if not all(weight.isfinite().all() for weight in model.parameters()):
        raise UserError(f"{location} has weights that are not finite numbers.")
    return model.to(device).eval().requires_grad_(False)


def save_network(model: Any, run: RunDirectory) -> None:
    """After this the run directory is itself a Hugging Face model folder."""
    config = model.config.to_json_string()
    weights = {name: weight.detach().cpu().contiguous() for name, weight in model.named_parameters()}
    run.write_text(MODEL_CONFIG, config)
    run.write_bytes(WEIGHTS, safetensors.torch.save(weights, metadata={"format": "pt", "config": config}))


def hidden_states(model: Any, ids: Tensor, positions: Tensor) -> Tensor:
    """The residual stream after the final norm: sequences × tokens × width."""
    # Without a mask, transformers takes the padding's restarting positions for several packed sequences.
    output = model.transformer(
        input_ids=ids, position_ids=positions, attention_mask=torch.ones_like(ids), use_cache=False
    )
    return output.last_hidden_state
