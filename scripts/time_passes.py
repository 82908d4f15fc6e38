"""Run a command of w2c, and measure how much of its CPU time goes into passes through the user's model.

A pass is a forward pass, the output layer, or a backward pass through a language model. The time of w2c's own patches
and recordings during a pass does not count. The run goes to `--out`, and the times to `result.json` beside its files.
"""

import argparse
import json
import os
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from w2c.cli.app import main as run_command
from w2c.models import patching
from w2c.models.pretrained.model import LanguageModel
from w2c.models.small.network import Network
from w2c.runs.store import CONFIG
from w2c.runs.writing import write_atomic

# These packages take gradients through programs and circuits, and not through the user's model.
_OWN_GRADIENTS = ("w2c.decompile", "w2c.explain.search")


class Stopwatch:
    """Adds up the CPU time of the functions that it is put on. Of nested ones, the innermost decides if time counts."""

    def __init__(self) -> None:
        self.seconds, self._since, self._counting = 0.0, 0.0, [False]

    def put_on(self, owner: Any, name: str, counts: Callable[[], bool]) -> None:
        function = getattr(owner, name)

        def timed(*arguments: Any, **keywords: Any) -> Any:
            self._lap()
            self._counting.append(counts())
            try:
                return function(*arguments, **keywords)
            finally:
                self._lap()
                self._counting.pop()

        setattr(owner, name, timed)

    def _lap(self) -> None:
        now = time.process_time()
        self.seconds += (now - self._since) * self._counting[-1]
        self._since = now


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    options, watch = parser.parse_args(), Stopwatch()
    for owner, name in ((LanguageModel, "hidden"), (LanguageModel, "log_probabilities"), (Network, "logits")):
        watch.put_on(owner, name, lambda: True)
    for name in ("head_outputs", "attention"):
        watch.put_on(Network, name, lambda: True)
    for name in ("_apply", "_show"):
        watch.put_on(patching, name, lambda: False)
    watch.put_on(torch.autograd, "grad", lambda: not sys._getframe(2).f_globals["__name__"].startswith(_OWN_GRADIENTS))
    again = ["overwrite=true"] * (options.out / CONFIG).is_file()  # The time of a resumed run would say nothing.
    sys.argv[1:] = [*options.command, f"hydra.run.dir={options.out}", *again]
    try:
        run_command()
    except SystemExit as ending:
        if ending.code:
            raise
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)
    result = {"cpu_seconds": sum(os.times()[:4]), "passes": watch.seconds, "megabytes": peak}
    write_atomic(options.out / "result.json", json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
