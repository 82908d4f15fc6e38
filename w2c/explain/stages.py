"""The stages of `explain`. Each keeps its result in the run's journal, so that a resumed run skips it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from w2c.explain.experiment.behaviour import BEHAVIOUR_PROMPTS, measure_behaviour
from w2c.explain.experiment.heads import rank_heads
from w2c.explain.experiment.plan import plan_variations, sequences_of
from w2c.explain.experiment.splitting import split_prompts
from w2c.explain.experiment.swapping import draw_trials, portions, record
from w2c.explain.experiment.table import read_table
from w2c.explain.experiment.variations import Variation
from w2c.explain.output.emitting import emit
from w2c.explain.output.parsing import is_composed
from w2c.explain.output.scoring import IMPORTS, CircuitProgram
from w2c.explain.search.front import ScoredProgram, choose, search_front, thin_out
from w2c.explain.search.trial_data import TrialData
from w2c.explain.settings import PromptCounts, SizeLimits
from w2c.explain.study import Sources, Study
from w2c.explain.trials import RankedHead, Recording
from w2c.models.pretrained.loading import load_model, start_with_bos
from w2c.models.pretrained.prompts import encode_prompts
from w2c.models.pretrained.source import Pretrained
from w2c.models.sites import Head
from w2c.runs.directory import RunDirectory
from w2c.runs.errors import UserError
from w2c.runs.journal import Journal
from w2c.runs.progress import say, track
from w2c.runs.seeds import stream
from w2c.sandbox import ProgramError, Sandbox
from w2c.tasks.prompts.base import PromptTask


def prepare(
    run: RunDirectory, source: Pretrained, task: PromptTask, counts: PromptCounts, seed: int, device: str
) -> Study:
    """Load the model, split and vary the prompts, and see whether the model shows the behaviour."""
    model = load_model(source, device)
    source = start_with_bos(model, source)
    encoded = encode_prompts(task, model, seed)
    split = split_prompts(encoded.pairs, counts, model.tokenizer.strings, stream(seed, "split"))
    checked = [*split.fitting, *split.choosing][:BEHAVIOUR_PROMPTS]
    plan, behaviour = plan_variations(split, counts, seed), measure_behaviour(model, checked)
    return Study(run, Journal(run), model, source, task.name, encoded, split, plan, checked, behaviour, seed)


def heads_of_given(study: Study, source: str, path: Path | None) -> list[Head]:
    """The heads of the user's program. One that does not run is refused before any long work."""
    first = study.plan.test[0]
    try:
        with Sandbox(IMPORTS) as box:
            program = CircuitProgram(box, source, study.model)
            program.logits([first.trial(tuple(map(str, program.heads)))])
    except ProgramError as error:
        raise UserError(f"The program {path} {error.reason.rstrip('.')}.") from None
    return program.heads


def find_heads(study: Study) -> list[RankedHead]:
    study.journal.bind(study.model.fingerprint, study.encoded.pairs)
    say("Finding the heads that matter")
    ranked = study.journal.step(
        "heads", lambda: [head.model_dump() for head in rank_heads(study.model, study.plan.fitting)]
    )
    return list(map(RankedHead.model_validate, ranked))


def search(study: Study, heads: Sequence[RankedHead], limits: SizeLimits) -> Sources:
    """Record the fitting and choosing trials, and search them twice: with lines that read each other, and without."""
    model, split, watched = study.model, study.split, [head.head for head in heads]
    table: dict[str, str] = {}
    if split.rests_on_words:
        say("Reading word lists from the model")
        unseen, random = set(sequences_of(study.plan.test)), stream(study.seed, "table")
        table = study.journal.step("table", read_table, model, study.encoded.pairs, split.fitting, unseen, random)
    fitting, choosing = (
        TrialData(_record(study, side, variations, watched, watched), heads, model.tokenizer.strings, table)
        for side, variations in (("fitting", study.plan.fitting), ("choosing", study.plan.choosing))
    )

    def front(composed: bool) -> list[ScoredProgram]:
        say(f"Searching for a program in which {'heads read each other' if composed else 'no head reads another'}")
        found = search_front(fitting, choosing, limits, composed, stream(study.seed, "rows"))
        return [ScoredProgram(emit(circuit), circuit.size, *fit) for circuit, fit in found]

    found = [ScoredProgram(*one) for flag in (True, False) for one in study.journal.step(f"front-{flag}", front, flag)]
    chosen, baseline = choose(found, limits.slack), choose([one for one in found if not is_composed(one.source)], 0)
    others = [one.source for one in thin_out(found) if chosen and one.rules != chosen.rules]
    return Sources(program=chosen and chosen.source, baseline=baseline and baseline.source, others=others)


def record_test(study: Study, heads: Sequence[RankedHead], own_heads: Sequence[Head]) -> Recording:
    """Groups are drawn from attribution's heads and the program's own, so a head that it omits counts against it."""
    return _record(study, "test", study.plan.test, sorted({*(head.head for head in heads), *own_heads}), ())


def _record(
    study: Study, side: str, variations: Sequence[Variation], heads: Sequence[Head], watched: Sequence[Head]
) -> Recording:
    trials = draw_trials(variations, heads, stream(study.seed, f"{side} groups"))
    study.journal.bind(trials, key=f"{side}-trials")
    logits: list[np.ndarray] = []
    attention: list[np.ndarray] = []
    with track(f"Swapping heads on the {side} prompts", len(trials)) as progress:
        for portion in portions(trials):
            if (arrays := study.journal.get_arrays(key := f"{side}-{len(logits)}")) is None:
                made = record(study.model, portion, watched)
                arrays = {
                    f"{kind}{at}": one for kind in ("logits", "attention") for at, one in enumerate(getattr(made, kind))
                }
                study.journal.put_arrays(key, arrays)
            logits += [arrays[f"logits{at}"] for at in range(len(portion))]
            attention += [arrays[f"attention{at}"] for at in range(len(portion))]
            progress.advance(len(portion))
    return Recording(trials, logits, attention)
