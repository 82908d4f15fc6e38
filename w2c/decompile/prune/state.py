"""The state of an attempt, and its conversion to and from the arrays with which a run resumes."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from w2c.decompile.circuit.graph import Circuit, CircuitNode, FunctionOutput, HeadOutput, Port, Read, ScaledOutput
from w2c.decompile.circuit.mlp import MLP_TENSORS, Mlp
from w2c.decompile.history import SearchPoint
from w2c.runs.migrate.decompile import upgraded_circuit
from w2c.tasks.tokens.base import Alphabet


@dataclass(frozen=True)
class SearchState:
    """An attempt's progress. `circuit` is the latest, and `fallback` is the latest that had lost almost no match."""

    stage: str
    circuit: Circuit
    history: tuple[SearchPoint, ...] = ()
    stage_floor: float = 0.0
    finetune_steps: int = 0
    fallback: Circuit | None = None
    norm_variation: Mapping[str, float] = field(default_factory=dict)


def to_arrays(state: SearchState) -> dict[str, np.ndarray]:
    """Return the state as arrays for an `.npz` file, one of which holds its structure as JSON."""
    arrays: dict[str, np.ndarray] = {}

    def keep(tensor: Tensor) -> str:
        arrays[str(len(arrays))] = tensor.detach().cpu().numpy()
        return str(len(arrays) - 1)

    def node(variable: CircuitNode) -> object:
        if isinstance(variable, HeadOutput):
            return [variable.head, *sorted(variable.origins)]
        if isinstance(variable, ScaledOutput):
            return variable.norm
        return {
            name: keep(value) if isinstance(value, Tensor) else value for name, value in vars(variable.function).items()
        }

    def outline(circuit: Circuit) -> object:
        return {
            "variables": {name: node(variable) for name, variable in circuit.variables.items()},
            "reads": [
                [port, {source: keep(matrix) for source, matrix in read.weights.items()}, read.width, read.plain]
                for port, read in circuit.reads.items()
            ],
            "windows": {node.head: node.window for node in circuit.variables.values() if isinstance(node, HeadOutput)},
            "rotations": {head: keep(frequencies) for head, frequencies in circuit.rotations.items()},
            "mask": {"causal": circuit.causal, "padding": circuit.padding},
        }

    circuits = {"circuit": outline(state.circuit), "fallback": state.fallback and outline(state.fallback)}
    description = vars(state) | circuits | {"history": [asdict(point) for point in state.history]}
    return arrays | {"description": np.array(json.dumps(description))}


def from_arrays(arrays: Mapping[str, np.ndarray], alphabet: Alphabet, device: torch.device) -> SearchState:
    """Return the state that `to_arrays` stored."""

    def tensor(key: str) -> torch.Tensor:
        return torch.tensor(arrays[key], device=device)

    def node(stored: list | str | dict, windows: Mapping[str, int | None]) -> CircuitNode:
        if isinstance(stored, list):
            return HeadOutput(stored[0], frozenset(stored[1:]), windows.get(stored[0]))
        if isinstance(stored, str):
            return ScaledOutput(stored)
        parts: dict[str, Any] = stored | {name: tensor(stored[name]) for name in MLP_TENSORS if stored.get(name)}
        mlp = Mlp(**parts)
        return FunctionOutput(mlp, len(mlp.down_bias))

    def circuit(outline: dict) -> Circuit:
        reads = {
            Port(*port): Read({source: tensor(key) for source, key in weights.items()}, width, plain)
            for port, weights, width, plain in outline["reads"]
        }
        variables = {name: node(stored, outline["windows"]) for name, stored in outline["variables"].items()}
        rotations = {head: tensor(key) for head, key in outline["rotations"].items()}
        return Circuit(alphabet, variables, reads, device, rotations, **outline["mask"])

    stored = json.loads(str(arrays["description"]))
    circuits = {name: stored[name] and circuit(upgraded_circuit(stored[name])) for name in ("circuit", "fallback")}
    return SearchState(**stored | circuits | {"history": tuple(SearchPoint(**point) for point in stored["history"])})
