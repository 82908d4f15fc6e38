"""The commands that make runs. Each has one entry here, and its package is imported on use.

A command's package has these modules:

- `command.py` has the function that takes the command's settings and runs its stages.
- `record.py` has `FILES`, the names that it writes, and `RECORD`, the type of its `metrics.json`.
- `verify.py` has `verify(run, data, seed, device)`, which measures a finished run again. For `--against`, it may
  also have `compare_programs(run, other, seed)`, which returns a `Proof`.
- `page.py` has `render(run)`, which returns the command's part of `report.html`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from types import ModuleType


@dataclass(frozen=True)
class Command:
    """A command of the `w2c` program. Its settings are in `conf/`, in a file of its name with underscores."""

    name: str
    package: str
    function: str  # The name of its function, in `command.py` and in `w2c`.
    summary: str
    # For `w2c list`: by config group, the packages whose classes it takes.
    accepts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    preload: tuple[str, ...] = ()  # Modules that a sweep imports once, since that takes as long as a small job.

    @property
    def config_name(self) -> str:
        return self.name.replace("-", "_")

    def module(self, name: str) -> ModuleType:
        """Import one of the modules of the command's package."""
        return import_module(f"{self.package}.{name}")


_PRETRAINED = ("w2c.models.pretrained",)
_TEXT_OR_PROMPTS = ("w2c.tasks.text", "w2c.tasks.prompts")
_ALL = (
    Command(
        "train-discrete",
        "w2c.discrete",
        "train_discrete",
        "Train a Discrete Transformer, and extract Python from it.",
        {
            "task": ("w2c.tasks.numeric", "w2c.tasks.table"),
            "model": ("w2c.discrete",),
            "schedule": ("w2c.discrete",),
            "backend": ("w2c.symreg",),
            "experiment": ("",),
        },
        preload=("command", "architecture_search", "programs", "page"),
    ),
    Command(
        "decompile",
        "w2c.decompile",
        "decompile_model",
        "Rewrite a small transformer as a few lines of D-RASP.",
        {"task": ("w2c.tasks.tokens",), "model": ("w2c.decompile",), "backend": ("w2c.decompile",)},
    ),
    Command(
        "compile",
        "w2c.compile",
        "compile_program",
        "Turn a program, or an edit of one, back into weights.",
        {"task": ("w2c.tasks.tokens", "w2c.tasks.text")},
    ),
    Command(
        "synth-heads",
        "w2c.heads.synth",
        "synth_heads",
        "Write a program for each attention head of a language model.",
        {"task": _TEXT_OR_PROMPTS, "model": _PRETRAINED, "backend": ("w2c.heads",)},
    ),
    Command(
        "replace-eval",
        "w2c.heads.replace",
        "replace_eval",
        "Replace attention heads with their programs, and measure what the model loses.",
        {"task": _TEXT_OR_PROMPTS, "model": _PRETRAINED},
    ),
    Command(
        "explain",
        "w2c.explain",
        "explain_behaviour",
        "Write one behaviour of a language model as a program.",
        {"task": ("w2c.tasks.prompts",), "model": _PRETRAINED},
    ),
)
COMMANDS = {command.name: command for command in _ALL}
