"""Records the model on many trials, a portion at a time, so that memory stays bounded and a stopped run can resume."""

from collections.abc import Sequence

import numpy as np

from w2c.explain.experiment.activation_patching import portions, record
from w2c.explain.trials import Recording, Trial
from w2c.models.pretrained.model import LanguageModel
from w2c.models.sites import Head
from w2c.runs.journal import Journal
from w2c.runs.progress import track

_SIDES = {"fitting": "training", "choosing": "validation", "test": "test"}  # The journal's keys, and their wording.


def record_trials(
    model: LanguageModel,
    trials: Sequence[Trial],
    watched: Sequence[Head] = (),
    journal: Journal | None = None,
    side: str = "test",
    label: str = "",
) -> Recording:
    """Return the model's logits on `trials`, and the attention of the `watched` heads.

    `journal` keeps each portion. Different lists of trials on one `side` need different values of `label`.
    """
    kept: dict[str, list[np.ndarray]] = {"logits": [], "attention": []}
    with track(f"Patching heads on the {_SIDES[side]} prompts", len(trials)) as progress:
        for portion in portions(trials):
            key = f"{side}{label}-{len(kept['logits'])}"
            if not (journal and (arrays := journal.get_arrays(key))):
                made = record(model, portion, watched)
                arrays = {f"{kind}{at}": result for kind in kept for at, result in enumerate(getattr(made, kind))}
                if journal:
                    journal.put_arrays(key, arrays)
            for kind, results in kept.items():
                results += [arrays[f"{kind}{at}"] for at in range(len(portion))]
            progress.advance(len(portion))
    return Recording(trials, **kept)
