"""Describes a trained network, and stores networks with their architecture in safetensors files."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Literal

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from w2c.discrete.network import modules as m
from w2c.discrete.network.graph import HardNetwork
from w2c.discrete.network.machine import StateHead
from w2c.discrete.network.smooth import SmoothUnit
from w2c.discrete.sizes import Wiring
from w2c.runs.store import damaged

_HEADS = (m.OffsetHead, m.ContentHead, m.SumHead, m.CountHead, StateHead)
_TYPES: dict[str, type[m.Module]] = {
    module.kind: module for module in (m.Input, m.Previous, m.Step, *_HEADS, m.Register, m.SubMLP, SmoothUnit)
}
_ARRAYS = {"mlp": ("weights", "mix"), "state": ("following", "answers", "taken")}


@dataclass(frozen=True, eq=False)
class Trained:
    """A network with the facts that training recorded about it. Extraction reads only this and inputs."""

    network: HardNetwork
    error: tuple[float, ...]  # For each output, the root mean square error on the training rows.
    low: tuple[float, ...]  # The range of each output in training.
    high: tuple[float, ...]
    rows: int = 1  # The number of training rows.
    skipped: int = 0  # Steps at each sequence's start that were left out of training.
    warm_up: int = 0  # How many of the skipped steps it gets wrong when it starts from zeros.
    rung: int = 0  # The index of its architecture in `model.sizes`.
    size: str = ""  # That architecture, in words.
    seed: int = 0  # Its place in the population.
    task: str = ""  # The name of the task, for the emitted docstring.
    # A rival fits the training rows as well as its seed's own network. It is evidence, and is never chosen.
    stage: Literal["annealed", "finished", "pruned", "rival"] = "finished"
    wiring: Wiring | None = None  # None if the run does not hold it.
    read_off: bool = False  # Its weights are final, so its formulas are read off them and not regressed.
    flow: bool = False  # It takes the state of a flow and then its inputs, and gives the rates.
    cost: float = 0.0  # The objective of the local search over smooth units or states.

    @property
    def competes(self) -> bool:
        """Whether it is fully fitted, and so may be chosen."""
        return self.stage in ("finished", "pruned")


def to_safetensors(members: Sequence[Trained]) -> bytes:
    """Return the bytes of a file that holds the networks: arrays as tensors, and all else as JSON metadata."""
    tensors: dict[str, np.ndarray] = {}
    described = []
    for index, member in enumerate(members):
        network = member.network
        tensors[f"{index}.head"] = np.ascontiguousarray(network.head)
        modules = [
            _describe(module, network, f"{index}.{place}", tensors) for place, module in enumerate(network.modules)
        ]
        columns = [network.modules.index(column) for column in network.columns]
        facts = {field.name: getattr(member, field.name) for field in fields(member) if field.name != "network"}
        entry = {"modules": modules, "columns": columns, "whole": network.whole, "facts": facts}
        described.append(entry | ({"held": network.held} if network.held else {}))
    return bytes(save(tensors, metadata={"discrete_transformers": json.dumps(described)}))


def _describe(module: m.Module, network: HardNetwork, prefix: str, tensors: dict[str, np.ndarray]) -> dict[str, Any]:
    entry: dict[str, Any] = {"kind": module.kind, "sources": [network.modules.index(s) for s in module.sources]}
    for name in (field.name for field in fields(module) if field.name != "sources"):
        value = getattr(module, name)
        if isinstance(value, np.ndarray):
            tensors[f"{prefix}.{name}"] = np.ascontiguousarray(value)
        else:
            entry[name] = asdict(value) if isinstance(value, m.Curve) else value
    return entry


def from_safetensors(path: Path) -> list[Trained]:
    """Return the networks in a file that `to_safetensors` wrote. Any other file is reported as damaged."""
    try:
        with safe_open(path, framework="numpy") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            described = json.loads(file.metadata()["discrete_transformers"])
        return [_member(entry, str(index), tensors) for index, entry in enumerate(described)]
    except (OSError, SafetensorError, ValueError, KeyError, TypeError, IndexError) as error:
        raise damaged(path, error) from None


def _member(entry: dict[str, Any], prefix: str, tensors: dict[str, np.ndarray]) -> Trained:
    modules: list[m.Module] = []
    for place, described in enumerate(entry["modules"]):
        values = {name: _thaw(value) for name, value in described.items() if name != "kind"}
        values["sources"] = tuple(modules[index] for index in described["sources"])
        values |= {name: tensors[f"{prefix}.{place}.{name}"] for name in _ARRAYS.get(described["kind"], ())}
        modules.append(_TYPES[described["kind"]](**values))
    columns = tuple(modules[index] for index in entry["columns"])
    network = HardNetwork(columns, tensors[f"{prefix}.head"], tuple(entry["whole"]), tuple(entry.get("held", ())))
    return Trained(network, **{name: _thaw(value) for name, value in entry["facts"].items()})


def _thaw(value: Any) -> Any:
    """Return a value from JSON in the hashable form that modules hold."""
    if isinstance(value, dict):
        return m.Curve(tuple(value["knots"]), tuple(value["values"]))
    return tuple(value) if isinstance(value, list) else value
