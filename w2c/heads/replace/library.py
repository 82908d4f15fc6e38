"""Opens the programs that are to replace heads: those of a run, or a folder of the user's own."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from w2c.heads.record import DOCUMENTS, PROGRAMS, UsedDocuments, read_programs
from w2c.models.pretrained.record import ModelEntry
from w2c.models.pretrained.source import Pretrained
from w2c.models.sites import Head
from w2c.runs.errors import UserError
from w2c.runs.opening import guarded
from w2c.runs.store import CONFIG, METRICS, Run, load_run, refuse_outside_links

if TYPE_CHECKING:
    from w2c.models.pretrained.model import LanguageModel


@dataclass(frozen=True)
class Library:
    """The source code of each head's program, and the run that holds them, if one does."""

    sources: dict[Head, str]
    run: Run | None
    stored_in: Path | None  # The run directory that the programs lie in. A plain folder is the user's own.
    made_from: UsedDocuments

    def source(self, named: Pretrained) -> Pretrained:
        """Return the model to load: the one that the user has `named`, or else that of the run."""
        if self.run is None and named.path is None:
            raise UserError("A plain folder of programs does not say which model they are for. Add, say, model=gpt2.")
        return named if self.run is None else ModelEntry.of(self.run).source(self.run, named)

    def load_model(self, named: Pretrained, device: str) -> "LanguageModel":
        """Load that model. For a run's programs, other weights or another tokenizer are refused."""
        from w2c.models.pretrained.loading import load_model

        if self.run is None:
            return load_model(self.source(named), device)
        return ModelEntry.of(self.run).load(self.run, device, named)


def open_library(folder: Path, heads: Sequence[Head] | None) -> Library:
    """Read the programs in `folder` for `heads`, or all that there are."""
    folder = folder.expanduser()
    if not folder.is_dir():
        raise UserError(f"programs={folder} is not a folder. Name a synth-heads run, or a folder with L4H11.py in it.")
    run = guarded(load_run(folder)) if (folder / CONFIG).is_file() else None
    if run is not None and run.metrics["command"] not in ("synth-heads", "replace-eval"):
        raise UserError(f"{folder} is a run of {run.metrics['command']}, which makes no programs for heads.")
    sources = read_programs(folder / PROGRAMS if (folder / PROGRAMS).is_dir() else folder)
    if not sources:
        raise UserError(f"{folder} has no programs. Each is a file named for its head, such as L4H11.py.")
    if missing := [head for head in heads or () if head not in sources]:
        raise UserError(f"{folder} has no program for {missing[0]}: there is no file {missing[0]}.py.")
    # A run's own programs folder may be tried on any model, but its documents are no newer for that.
    homes = [folder, *(path.parent for path in (folder, folder.resolve()) if path.name == PROGRAMS)]
    stored_in = next((home for home in homes if (home / CONFIG).is_file() or (home / METRICS).is_file()), None)
    made_from = UsedDocuments(used=[])
    if stored_in is not None:
        refuse_outside_links(stored_in, (f"{PROGRAMS}/*.py", DOCUMENTS))
    if stored_in is not None and (run is not None or (stored_in / DOCUMENTS).is_file()):
        made_from = UsedDocuments.read(stored_in / DOCUMENTS)
    chosen = {head: sources[head] for head in heads or sources}
    return Library(chosen, run, stored_in, made_from)
