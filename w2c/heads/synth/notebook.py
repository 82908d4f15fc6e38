"""For notebooks: a run's program as something to call, and the scores of a function of one's own."""

import html
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from w2c.heads.evidence import Evidence, Ids
from w2c.heads.programs import HeadFunctions, HeadPrograms
from w2c.heads.record import DOCUMENTS, PROGRAMS, UsedDocuments, read_programs
from w2c.heads.synth.documents import DocumentCounts, split_documents
from w2c.heads.synth.measure import mean_metrics, score_programs
from w2c.heads.synth.record import MeanMetrics
from w2c.models.pretrained.record import ModelEntry
from w2c.models.pretrained.source import ModelArgument, model_source
from w2c.models.sites import Head, parse_head
from w2c.runs.catalog import resolve
from w2c.runs.devices import DeviceName
from w2c.runs.errors import UserError
from w2c.runs.journal import MemoryJournal
from w2c.runs.opening import guarded
from w2c.runs.settings import Seed, checked
from w2c.runs.store import Run, load_run
from w2c.sandbox import stored_code
from w2c.tasks.text import TextTask, fingerprint

if TYPE_CHECKING:
    from w2c.models.pretrained.model import LanguageModel

_FEWEST_TO_TEST = 2  # One gives no standard error.


class CallableProgram:
    """One head's program. Each call runs it in the sandbox, since the run may be a stranger's."""

    def __init__(self, run: Run, head: Head, source: str, model: ModelArgument, trust: bool) -> None:
        self.head, self.source, self._trust = head, source, trust
        self.run, self._entry, self._named = run, ModelEntry.of(run), model

    def __repr__(self) -> str:
        return f"<program for {self.head} of {self._entry.name}>"

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.source)}</pre>"

    def __call__(self, text: str | Sequence[str]) -> np.ndarray:
        """Return the n × n matrix for a list of tokens, or for a text, which is cut as by `tokens`."""
        tokens = self.tokens(text) if isinstance(text, str) else list(text)
        if not tokens:
            raise UserError("A program needs at least one token.")
        with self.in_sandbox(self.head) as running:
            found = running.attend(tokens)
        if not found:
            raise UserError(f"The program for {self.head} {running.rejected[self.head]}.")
        return found[self.head]

    def in_sandbox(self, head: Head) -> HeadPrograms[Head]:
        """Load the program, as that of `head`, into a sandbox of its own, which the caller closes."""
        with stored_code(self.run.path, self._trust):
            return HeadPrograms({head: self.source}, causal=self._entry.causal)

    def tokens(self, text: str) -> list[str]:
        """Return the strings that the program gets for `text`. The first call loads the model, for its tokenizer."""
        return self._model.tokenizer.strings(self._model.tokenizer.encode(text))

    def load_model(self, device: str, model: ModelArgument | None = None) -> "LanguageModel":
        """Load the run's model, from `model` if that is given. One with other weights is refused."""
        return self._entry.load(self.run, device, model_source(self._named if model is None else model))

    @cached_property
    def _model(self) -> "LanguageModel":
        return self.load_model("cpu")


def load_program(
    run: Run | Path | str, head: str, *, model: ModelArgument = "from_programs", trust: bool = False
) -> CallableProgram:
    """Load the program for `head`, such as "L4H11", of a run of `synth_heads` or `replace_eval`.

    `model` is as for `synth_heads`, and is needed only if the run's model is not where the run says. `trust` lets
    the program run without isolation, even if it is not plain.
    """
    opened, wanted = guarded(load_run(Path(run))), parse_head(head)
    sources = read_programs(opened.path / PROGRAMS)
    if wanted not in sources:
        raise UserError(f"{opened.path} has no program for {wanted}: there is no file {PROGRAMS}/{wanted}.py.")
    return CallableProgram(opened, wanted, sources[wanted], model, trust)


@checked
def score_head(
    attend: Callable[[list[str]], object],
    head: str,
    *,
    model: ModelArgument | None = None,
    task: TextTask | str = "bundled_text",
    documents: DocumentCounts | None = None,
    seed: Seed = 0,
    device: DeviceName = "auto",
) -> MeanMetrics:
    """Return the IoU of `attend` with `head`, and the baselines', on the test documents of `synth_heads`.

    `attend` takes tokens and returns an n × n array. It runs in this process, so its errors have their tracebacks. It
    must keep the rules for head programs, or is refused. The other arguments are those of `synth_heads`.

    A program from `load_program` is scored on its run's model, and never on documents that it was made from.
    """
    target, counts = parse_head(head), documents or DocumentCounts()
    corpus: TextTask = resolve("task", task, TextTask)
    texts, stored = counts.draw(corpus, seed), attend if isinstance(attend, CallableProgram) else None
    # This imports torch, which takes seconds: bad input has been refused by now.
    from w2c.models.pretrained.loading import load_model

    network = stored.load_model(device, model) if stored else load_model(model_source(model or "gpt2"), device)
    network.check_heads([target], corpus.max_tokens)
    split = split_documents(texts, corpus, counts, network.tokenizer, min(counts.long_tokens, network.longest_text(1)))
    test = _unseen(split.test, texts, corpus, network, stored.run) if stored else split.test
    short = [ids for ids in split.fitting if len(ids) <= corpus.max_tokens]
    evidence, causal = Evidence(network, [target], short, [], corpus.max_tokens), network.causal
    # Opening a sandbox for each call would take far longer than one for all.
    with stored.in_sandbox(target) if stored else HeadFunctions({target: attend}, causal) as one:
        scores = score_programs(one, evidence, test, MemoryJournal(), long=False)
    if one.rejected:
        raise UserError(f"The function {one.rejected[target]}.")
    return mean_metrics(scores, np.ones(1, bool), test)


def _unseen(test: list[Ids], texts: list[str], task: TextTask, model: "LanguageModel", run: Run) -> list[Ids]:
    """Return the `test` documents, which were drawn from `texts`, that did not help to make the run's programs."""
    made_from = UsedDocuments.read(run.path / DOCUMENTS)
    seen = {
        tuple(model.tokenizer.encode(text, task.max_tokens)) for text in texts if fingerprint(text) in made_from.used
    }
    unseen = [ids for ids in test if ids not in seen and not made_from.include(ids, model.tokenizer)]
    if len(unseen) < _FEWEST_TO_TEST:
        raise UserError("The program was made from these test documents. Give its run's seed, or another text.")
    return unseen
