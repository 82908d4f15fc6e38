"""Compiles a program into a model folder whose residual stream shows nothing of the program's variables."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.random import Generator
from safetensors.numpy import save_file

from w2c.compile.lowering.gpt2 import compile_weights
from w2c.compile.lowering.precision import PRECISIONS
from w2c.drasp import Program
from w2c.models.small.options import MODEL_CONFIG, WEIGHTS

# A rotation spreads rounding errors over every dimension, so thresholds must be less steep.
ROTATED = replace(PRECISIONS["float32"], resolution=2.0**-13, tie_break=0, epsilon=1e10, dtype="float64")
READING, WRITING = ("c_attn.weight", "c_fc.weight"), ("wte.weight", "wpe.weight", "c_proj.weight", "lm_head.weight")


def write_hidden_model(program: Program, folder: Path, rng: Generator) -> None:
    """Write the compiled model with its stream rotated about the all-ones direction, which LayerNorm treats apart."""
    model = compile_weights(program, ROTATED)
    rotation = _rotation(model["config"]["n_embd"], rng)
    weights = {
        name: rotation.T @ one if name.endswith(READING) else one @ rotation if name.endswith(WRITING) else one
        for name, one in model["weights"].items()
    }
    folder.mkdir(parents=True, exist_ok=True)
    config = model["config"] | {"dtype": "float32", "bos_token_id": program.vocabulary - 1}
    (folder / MODEL_CONFIG).write_text(json.dumps(config, indent=2), encoding="utf-8")
    stored = {name: np.ascontiguousarray(one, dtype=np.float32) for name, one in weights.items()}
    save_file(stored, folder / WEIGHTS, metadata={"format": "pt"})


def _rotation(width: int, rng: Generator) -> np.ndarray:
    """Return a random orthogonal matrix that leaves the all-ones vector as it is."""

    def frame() -> np.ndarray:
        q, r = np.linalg.qr(np.column_stack([np.ones(width), rng.normal(size=(width, width - 1))]))
        return q * np.sign(np.diag(r))

    return frame() @ frame().T
