"""The experiments of one `explain` run. Each keeps its result in the journal, so that a resumed run skips it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from w2c.explain import record as files
from w2c.explain.circuit import CircuitTree
from w2c.explain.experiment.activation_patching import draw_search_trials
from w2c.explain.experiment.behaviour import BEHAVIOUR_PROMPTS, measure_behaviour
from w2c.explain.experiment.heads import rank_heads
from w2c.explain.experiment.plan import plan_variations
from w2c.explain.experiment.recording import record_trials
from w2c.explain.experiment.sources import record_sources
from w2c.explain.experiment.splitting import split_prompts
from w2c.explain.experiment.table import read_table
from w2c.explain.experiment.variations import Variation
from w2c.explain.metrics import NeuronSearch
from w2c.explain.neurons.stage import add_neurons
from w2c.explain.output.emitting import emit
from w2c.explain.output.scoring import IMPORTS, CircuitProgram
from w2c.explain.search.front import ScoredProgram, choose, search_front, thin_out
from w2c.explain.search.grouping import group_heads
from w2c.explain.search.trial_data import TrialData
from w2c.explain.settings import PromptCounts, SizeLimits
from w2c.explain.trials import RankedHead, Recording, Trial
from w2c.models.pretrained.loading import load_model, start_with_bos
from w2c.models.pretrained.prompts import encode_prompts
from w2c.models.pretrained.source import Pretrained
from w2c.models.sites import Head
from w2c.runs.errors import UserError
from w2c.runs.journal import Journal
from w2c.runs.progress import say
from w2c.runs.seeds import stream
from w2c.sandbox import ProgramError, Sandbox
from w2c.tasks.prompts.base import PromptTask

_GROUPING_VARIATIONS = 40  # Heads are grouped by their attention on this many.
_TRACED_VARIATIONS = 48  # Source attention is recorded on this many, since each takes a backward pass.
_VARIATIONS_PER_DISTRACTOR = 4  # Among the trials that neurons are fitted to.
_TREE = TypeAdapter(CircuitTree)


class Study:
    """A loaded model, with its prompts split and varied. `behaviour` was measured on the `checked` prompts."""

    def __init__(
        self, journal: Journal, source: Pretrained, task: PromptTask, counts: PromptCounts, seed: int, device: str
    ) -> None:
        self._journal, self._seed, self.task = journal, seed, task
        self.seed = seed
        self.neuron_search: NeuronSearch | None = None
        self.model = load_model(source, device)
        self.source = start_with_bos(self.model, source)
        self.encoded = encode_prompts(task, self.model, seed, counts.several_tokens)
        self.split = split_prompts(self.encoded.pairs, counts, self.model.tokenizer.strings, stream(seed, "split"))
        self.plan = plan_variations(self.split, counts, seed, self.model.tokenizer.strings)
        self.checked = [*self.split.fitting, *self.split.choosing][:BEHAVIOUR_PROMPTS]
        self.behaviour = measure_behaviour(self.model, self.checked)

    def heads_of(self, source: str, path: Path | None) -> list[Head]:
        """Return the heads of the user's program. One that does not run is refused here, before any long work."""
        try:
            with Sandbox(IMPORTS) as box:
                program = CircuitProgram(box, source, self.model)
                program.logits([self.plan.test[0].trial((*map(str, program.heads), *program.neurons))])
        except ProgramError as error:
            raise UserError(f"The program {path} {error.reason.rstrip('.')}.") from None
        return program.heads

    def rank_heads(self) -> list[RankedHead]:
        """Return the heads that matter most on the training prompts, by attribution patching."""
        self._journal.bind(self.model.fingerprint, self.encoded.pairs)
        say("Ranking the heads by attribution patching")
        ranked = self._journal.step("heads", lambda: list(map(dict, rank_heads(self.model, self.plan.fitting))))
        return list(map(RankedHead.model_validate, ranked))

    def trial_data(self, ranked: Sequence[RankedHead], most_heads: int) -> tuple[TrialData, TrialData]:
        """Group the heads, and record what the search learns from on the training and on the validation prompts."""
        heads, spell, plan = [entry.head for entry in ranked], self.model.tokenizer.strings, self.plan
        table = self._table() if self.split.rests_on_words else {}
        random = stream(self._seed, "searched")
        variations = {name: _half_of(getattr(plan, name), random) for name in ("fitting", "choosing")}
        unpatched = [variation.trial() for variation in variations["fitting"]]
        glance = self._record("fitting", "unpatched", _by_length(unpatched[:_GROUPING_VARIATIONS]), heads)
        groups = group_heads(TrialData(glance, ranked, spell, {}), most_heads)

        def side(name: str, sources: Mapping[Trial, np.ndarray]) -> TrialData:
            random, alone = stream(self._seed, f"{name} groups"), [group.heads for group in groups]
            trials = draw_search_trials(
                variations[name], _half_of(plan.distractors[name], random), ranked, alone, random
            )
            return TrialData(self._record(name, "patched", trials, heads), ranked, spell, table, groups, sources)

        return side("fitting", self._sources(_by_length(unpatched[:_TRACED_VARIATIONS]), heads)), side("choosing", {})

    def search(self, ranked: Sequence[RankedHead], limits: SizeLimits) -> dict[str, str]:
        """Search with composition and without. Return the program, the baseline and other sizes, by file name."""
        train, validation = self.trial_data(ranked, limits.heads)

        def front(composed: bool) -> list[tuple[ScoredProgram, object]]:
            say(f"Searching for a program in which {'heads read each other' if composed else 'no head reads another'}")
            found = search_front(train, validation, limits, composed, stream(self._seed, "rows"))
            return [
                (ScoredProgram(emit(one), one.size, fit.merit, bool(one.edges)), _TREE.dump_python(one, mode="json"))
                for one, fit in found
            ]

        fronts = (self._journal.step(f"circuits-{composed}", front, composed) for composed in (True, False))
        trees = {ScoredProgram(*one): tree for front in fronts for one, tree in front}
        found = list(trees)
        if not (chosen := choose(found, limits.slack)):
            return {}
        programs = {
            files.PROGRAM: chosen,
            files.BASELINE: choose([program for program in found if not program.composed], 0),
        }
        others = [program for program in thin_out(found) if program.rules != chosen.rules]
        programs |= {f"{files.FRONT}/{other.rules}.py": other for other in others}
        sources = {file: program.source for file, program in programs.items() if program}
        return sources | {
            files.PROGRAM: self.with_neurons(_TREE.validate_python(trees[chosen]), validation.recording, limits)
        }

    def with_neurons(self, circuit: CircuitTree, validation: Recording, limits: SizeLimits) -> str:
        """Return the source of `circuit` with any neurons that it gains, and set `neuron_search`."""

        def trials(side: str) -> list[Trial]:
            drawn = [*getattr(self.plan, side), *self.plan.distractors[side][::_VARIATIONS_PER_DISTRACTOR]]
            return [drawn[at].trial() for at in stream(self.seed, f"{side} neurons").permutation(len(drawn))]

        def search() -> tuple[str, dict[str, object]]:
            say("Searching for the neurons that carry the effect")
            found, ending = add_neurons(
                self.model, circuit, trials("fitting"), trials("choosing"), validation, limits.neurons
            )
            return emit(found), ending.model_dump()

        if not limits.neurons:
            return emit(circuit)
        source, ending = self._journal.step("neurons", search)
        self.neuron_search = NeuronSearch.model_validate(ending)
        return source

    def _record(self, side: str, label: str, trials: Sequence[Trial], watched: Sequence[Head]) -> Recording:
        self._journal.bind(trials, key=f"{side}-{label}-trials")
        return record_trials(self.model, trials, watched, self._journal, side, f"-{label}")

    def _sources(self, trials: Sequence[Trial], heads: Sequence[Head]) -> dict[Trial, np.ndarray]:
        if not (kept := self._journal.get_arrays("sources")):
            say("Tracing the keys that the heads read on the training prompts")
            kept = {f"trial{at}": attention for at, attention in enumerate(record_sources(self.model, trials, heads))}
            self._journal.put_arrays("sources", kept)
        return {trial: kept[f"trial{at}"] for at, trial in enumerate(trials)}

    def _table(self) -> dict[str, str]:
        say("Reading word lists from the model")
        unseen, random = self.plan.unseen, stream(self._seed, "table")
        pairs, frames = self.encoded.pairs, self.split.fitting
        return self._journal.step("table", read_table, self.model, pairs, frames, unseen, random)


def _half_of(variations: Sequence[Variation], random: np.random.Generator) -> list[Variation]:
    """Return half of each prompt's variations, in a random order. More would cost time, and not improve the fit."""
    by_prompt = defaultdict(list)
    for at in random.permutation(len(variations)):
        by_prompt[variations[at].pair].append(variations[at])
    return [one for of_prompt in by_prompt.values() for one in of_prompt[::2]]


def _by_length(trials: Sequence[Trial]) -> list[Trial]:
    return sorted(trials, key=lambda one: len(one.prompt))
