"""What was measured on the model, kept by experiment, so that programs are scored without running it again."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from w2c.explain.experiment.behaviour import measure_pathways
from w2c.explain.experiment.last_position import record_neurons
from w2c.explain.experiment.recording import record_trials
from w2c.explain.experiment.sources import record_sources
from w2c.explain.metrics import Pathways
from w2c.explain.trials import RUNS, Trial
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.pairs import PromptPair
from w2c.models.sites import NEURON_NAME, Head
from w2c.runs.journal import Journal
from w2c.runs.opening import guarded_arrays
from w2c.runs.progress import say
from w2c.runs.store import damaged


class NotRecordedError(Exception):
    """An experiment is needed that was never made, and there is no model to make it on."""


class RecordedEvidence:
    """The model's results. One that is missing is measured on `model`, or without one raises NotRecordedError.

    Source attention is recorded for all of the `watched` heads at once, whichever of them is asked for. `journal` keeps
    the patched runs for a resumed job, and `side` names their prompts in the progress bar.
    """

    def __init__(
        self,
        model: LanguageModel | None,
        watched: Sequence[Head] = (),
        journal: Journal | None = None,
        side: str = "test",
    ) -> None:
        self.model, self._watched, self._journal, self._side = model, watched, journal, side
        self._results: dict[str, np.ndarray] = {}  # Flat arrays, by a hash of the experiment.
        self._spellings: dict[int, str] = {}

    def spell(self, ids: Sequence[int]) -> list[str]:
        """Return the strings that programs read for these tokens."""
        if missing := [token for token in ids if token not in self._spellings]:
            self._spellings |= zip(missing, self._needed_model().tokenizer.strings(missing), strict=True)
        return [self._spellings[token] for token in ids]

    def logits(self, trials: Sequence[Trial]) -> list[np.ndarray]:
        """Return the logits (runs, candidates) of each trial. Trials in one call share their unpatched runs."""
        tokens = [token for trial in trials for token in (*trial.prompt, *trial.variation, *trial.candidates)]
        self.spell(tokens)  # This keeps their strings, for programs that are scored without the model.
        keys = [
            _key(trial.prompt, trial.variation, trial.candidates, sorted(trial.group), trial.held) for trial in trials
        ]
        missing = {key: trial for key, trial in zip(keys, trials, strict=True) if key not in self._results}
        if of_neurons := {
            key: missing.pop(key) for key in list(missing) if any(map(NEURON_NAME.fullmatch, missing[key].group))
        }:
            say("Patching the program's neurons")
            found = record_neurons(self._needed_model(), list(of_neurons.values()))
            self._results |= zip(of_neurons, (result.ravel() for result in found), strict=True)
        if missing:
            order = sorted(
                missing, key=lambda key: (len(missing[key].prompt), missing[key].prompt, missing[key].variation)
            )
            asked = [missing[key] for key in order]
            recording = record_trials(self._needed_model(), asked, (), self._journal, self._side, _key(order))
            self._results |= zip(order, (trial_logits.ravel() for trial_logits in recording.logits), strict=True)
        return [self._results[key].reshape(len(RUNS), -1) for key in keys]

    def sources(self, trials: Sequence[Trial], heads: Sequence[Head]) -> list[np.ndarray]:
        """Return the source attention (heads, queries, keys) of each trial, as `record_sources` defines it."""

        def key(trial: Trial, head: Head) -> str:
            return _key(trial.prompt, trial.variation, trial.candidates, str(head))

        if missing := [one for one in trials if any(key(one, head) not in self._results for head in heads)]:
            model, recorded = self._needed_model(), sorted({*heads, *self._watched})
            say("Tracing the keys that the heads read")
            for trial, found in zip(missing, record_sources(model, missing, recorded), strict=True):
                self._results |= {
                    key(trial, head): result.ravel() for head, result in zip(recorded, found, strict=True)
                }
        rows = [np.array([self._results[key(one, head)] for head in heads]) for one in trials]
        return [row.reshape(len(heads), len(one.prompt), -1) for one, row in zip(trials, rows, strict=True)]

    def pathways(self, pairs: Sequence[PromptPair], heads: Sequence[Head]) -> Pathways:
        """Return what `heads` do in the model when all of them are patched."""
        if (
            key := _key([(pair.ids, pair.counterfactual) for pair in pairs], list(map(str, heads)))
        ) not in self._results:
            found = measure_pathways(self._needed_model(), pairs, heads)
            self._results[key] = np.array([found.carried, found.through_mlps], np.float32)
        carried, through_mlps = (None if np.isnan(value) else float(value) for value in self._results[key])
        return Pathways(carried=carried, through_mlps=through_mlps)

    def as_arrays(self) -> Mapping[str, np.ndarray]:
        """Return the content of the file that `read` takes."""
        return {
            "keys": np.array(list(self._results), "S"),
            "ends": np.cumsum([len(result) for result in self._results.values()]),
            "values": np.concatenate(list(self._results.values()), dtype=np.float32),
            "tokens": np.array(list(self._spellings)),
            "spellings": np.array(
                [text.encode().hex() for text in self._spellings.values()]
            ),  # numpy drops a last NUL.
        }

    def read(self, path: Path) -> None:
        """Add the results that a run has kept."""
        kept = guarded_arrays(path)
        try:
            self._results |= zip(kept["keys"].astype(str), np.split(kept["values"], kept["ends"][:-1]), strict=True)
            texts = (bytes.fromhex(text).decode() for text in kept["spellings"])
            self._spellings |= zip(kept["tokens"].tolist(), texts, strict=True)
        except (ValueError, TypeError, IndexError) as error:
            raise damaged(path, error) from None

    def _needed_model(self) -> LanguageModel:
        if self.model is None:
            raise NotRecordedError
        return self.model


def _key(*experiment: object) -> str:
    return hashlib.sha256(repr(experiment).encode()).hexdigest()[:16]
