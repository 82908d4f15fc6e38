"""The checks that come before Hydra makes a folder or writes a file of its own."""

from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf, read_write

from w2c.cli.failures import reporting_failures
from w2c.cli.quoting import quote_overrides
from w2c.runs import catalog
from w2c.runs.store import REPORT_FILES
from w2c.runs.writing import OwnedFolder

_SWEEP_CONFIG = "multirun.yaml"


class Watcher(Callback):
    """Hydra's callback. It also remembers where the output goes, since `hydra.main` returns nothing to its caller."""

    sweep_dir: ClassVar[Path | None] = None
    new_run_dir: ClassVar[Path | None] = None

    def on_run_start(self, config: DictConfig, **kwargs: Any) -> None:
        path = _expand_home(config, "run")
        Watcher.new_run_dir = None if path.exists() else path

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        """Refuse a sweep whose settings hold an API key, or that would overwrite a file of the user's."""
        with reporting_failures():  # It exits: Hydra would make a mere warning of an exception.
            _refuse_secrets(config)
            path = _expand_home(config, "sweep")
            with OwnedFolder(path, "choose another hydra.sweep.dir") as folder:
                folder.refuse_clashes([_SWEEP_CONFIG, *REPORT_FILES, *_sweeper_files(config)])
                folder.write(_SWEEP_CONFIG, OmegaConf.to_yaml(config))  # Hydra's sweeper writes the same again.
        Watcher.sweep_dir = path

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        """Record the files that Hydra's sweeper wrote as w2c's own."""
        with OwnedFolder(Path(config.hydra.sweep.dir)) as folder:
            for name in _sweeper_files(config):
                folder.adopt(name)

    @staticmethod
    def remove_unused_run_dir() -> None:
        """Remove the folder that Hydra made, if it is still empty because the job was refused or resumed elsewhere."""
        if Watcher.new_run_dir:
            with suppress(OSError):
                Watcher.new_run_dir.rmdir()


def _sweeper_files(config: DictConfig) -> list[str]:
    """Return the names of what the sweeper writes when it ends. Only one that optimises writes anything."""
    return [] if config.hydra.sweeper._target_.endswith(".BasicSweeper") else ["optimization_results.yaml"]


def _expand_home(config: DictConfig, mode: str) -> Path:
    """Return `hydra.run.dir` or `hydra.sweep.dir`, and replace a leading ~ in the config, as a shell would."""
    path = Path(str(config.hydra[mode].dir))
    if path != path.expanduser():
        with read_write(config.hydra):
            config.hydra[mode].dir = str(path.expanduser())
            # Each job of a sweep composes its config anew, from the overrides.
            config.hydra.overrides.hydra.extend(quote_overrides([f"hydra.{mode}.dir={path.expanduser()}"]))
    return path.expanduser()


def _refuse_secrets(config: DictConfig) -> None:
    """Have the back end refuse an API key in its settings, before Hydra writes them to the sweep's folder."""
    if not str(OmegaConf.select(config, "backend._target_")).startswith("w2c."):
        return
    overrides = OverridesParser.create().parse_overrides(list(config.hydra.overrides.task))
    for key in ("api_key_env", "base_url"):
        values = [OmegaConf.select(config, f"backend.{key}")]
        for override in overrides:
            if override.key_or_group == f"backend.{key}" and override.is_choice_sweep():
                values += [getattr(value, "text", value) for value in override.sweep_iterator()]
        for value in filter(None, values):
            catalog.configure("backend", "llm", model="any", **{key: value})
