"""Weights to code. The names in `__all__` are the public Python interface; everything else is internal.

They are imported on first use, so that `import w2c` and `w2c --help` load neither torch nor transformers.
"""

from functools import wraps
from importlib import import_module
from typing import TYPE_CHECKING, Any

from w2c.runs.commands import COMMANDS

if TYPE_CHECKING:
    from w2c.check.command import verify_run
    from w2c.compile.command import compile_program
    from w2c.decompile.command import decompile_model
    from w2c.discrete.command import train_discrete
    from w2c.explain.command import explain_behaviour
    from w2c.explain.comparing import score_programs
    from w2c.heads.replace.command import replace_eval
    from w2c.heads.replace.swapped import swapped_model
    from w2c.heads.synth.command import synth_heads
    from w2c.heads.synth.notebook import load_program, score_head
    from w2c.report.command import report_runs
    from w2c.runs.catalog import configure
    from w2c.runs.errors import UserError
    from w2c.runs.store import Run, load_run

__version__ = "0.1.0"
__all__ = [
    "Run",
    "UserError",
    "compile_program",
    "configure",
    "decompile_model",
    "explain_behaviour",
    "load_program",
    "load_run",
    "replace_eval",
    "report_runs",
    "score_head",
    "score_programs",
    "swapped_model",
    "synth_heads",
    "train_discrete",
    "verify_run",
]

_OTHERS = {
    "Run": "w2c.runs.store",
    "UserError": "w2c.runs.errors",
    "configure": "w2c.runs.catalog",
    "load_program": "w2c.heads.synth.notebook",
    "load_run": "w2c.runs.store",
    "report_runs": "w2c.report.command",
    "score_head": "w2c.heads.synth.notebook",
    "score_programs": "w2c.explain.comparing",
    "swapped_model": "w2c.heads.replace.swapped",
    "verify_run": "w2c.check.command",
}


def __getattr__(name: str) -> Any:
    if name in _OTHERS:
        return getattr(import_module(_OTHERS[name]), name)
    command = next((command for command in COMMANDS.values() if command.function == name), None)
    if command is None:
        raise AttributeError(f"module 'w2c' has no attribute {name!r}")
    function = getattr(command.module("command"), name)

    # Pages are made from finished run directories, in a layer above the commands, so the two are joined here.
    @wraps(function)
    def with_page(*args: Any, **kwargs: Any) -> Any:
        run = function(*args, **kwargs)
        import_module("w2c.report.page").write_run_page(run)
        return run

    return with_page
