"""The settings of `model` that the benchmarks compare, to show what each part of training contributes."""

from typing import Any

import w2c

SETTINGS: dict[str, tuple[str, dict[str, bool]]] = {
    "default": ("ladder", {}),
    "no-polishing": ("ladder", {"polish": False}),
    "no-annealing": ("ladder", {"anneal": False}),
    "paper": ("paper", {}),
    "paper-no-annealing": ("paper", {"anneal": False}),
    "no-feedback": ("ladder", {"feedback": False}),
}


def model_for(setting: str) -> Any:
    name, changes = SETTINGS[setting]
    return w2c.configure("model", name, **changes)
