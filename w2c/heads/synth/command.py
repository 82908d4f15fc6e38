"""`synth-heads` records each head's attention, writes a program for it, and scores that on held-out documents.

The stages, in order:

1. `load_model` loads the model, and `documents.py` splits the text or the prompts.
2. The back end, `heads/search` or `heads/llm`, writes the programs from the attention that `Evidence` records.
3. `tune_programs` (`heads/tuning`) tunes their weights, if that is asked for.
4. `measure` executes the programs on the test documents, and `record.py` gives the verdict.
"""

import sys
from pathlib import Path
from resource import RUSAGE_SELF, getrusage
from typing import Annotated

from pydantic import Field

from w2c.fit.rules.printing import is_surely_causal
from w2c.heads.evidence import Evidence, HeadBackend
from w2c.heads.programs import HeadPrograms
from w2c.heads.record import DOCUMENTS, SCORES, TextEntry
from w2c.heads.search.backend import RuleSearch
from w2c.heads.synth.documents import DocumentCounts, split_documents, split_prompts
from w2c.heads.synth.measure import measure
from w2c.heads.synth.record import FILES, HeadsRecord
from w2c.heads.synth.saving import save_example, save_programs
from w2c.models.pretrained.record import keep_model
from w2c.models.pretrained.source import ModelArgument, model_source
from w2c.models.sites import parse_heads
from w2c.runs.catalog import resolve
from w2c.runs.devices import DeviceName
from w2c.runs.directory import default_or_stored, open_run
from w2c.runs.errors import UserError
from w2c.runs.journal import Journal
from w2c.runs.migrate.prompts import with_stored_reading
from w2c.runs.migrate.synth_heads import keep_spelling
from w2c.runs.settings import Seed, checked
from w2c.runs.store import Run
from w2c.sandbox import stored_code
from w2c.tasks.prompts.base import PromptTask
from w2c.tasks.text import TextTask

_NO_PROGRAM = "got no program from the back end"


@checked
def synth_heads(
    *,
    model: ModelArgument = "gpt2",
    task: TextTask | PromptTask | str = "bundled_text",
    backend: HeadBackend | str = "search",
    heads: list[str] | str | None = None,
    documents: DocumentCounts | None = None,
    tune: bool = False,
    tune_steps: Annotated[int, Field(ge=1, le=100_000)] = 160,
    seed: Seed = 0,
    device: DeviceName = "auto",
    checkpoint: Path | None = None,
    overwrite: bool = False,
    trust: bool = False,
    run_dir: Path | None = None,
) -> Run:
    """Write a program for each attention head of `model`, and score it on documents that played no part in that.

    Args:
        model: A name from `w2c list`, a folder, a Hub id, a pair (model, tokenizer), or from `w2c.configure`.
        task: The text or the prompts: a name, or from `w2c.configure`. Rows that decide an answer count most.
        backend: What writes the programs: "search", the settings of "llm", or an object with `synthesise`.
        heads: Names such as "L4H11". By default, all.
        documents: How many documents to train, validate and test on.
        tune: Whether to tune the weights of the search's rules on the model's predictions, with the heads replaced.
        tune_steps: How many steps that takes, each on 256 tokens.
        seed: Draws the documents and the rows that are fitted.
        device: Where the model runs.
        checkpoint: An unfinished run to go on with.
        overwrite: Whether a run in `run_dir` may be replaced.
        trust: Whether a stored run's code may run without isolation, even if it is no plain program.
        run_dir: Where to write. By default, a new folder under `outputs/`.
    """
    source = model_source(model)
    corpus: TextTask | PromptTask = with_stored_reading(resolve("task", task, TextTask | PromptTask), checkpoint)
    backend = default_or_stored(RuleSearch, "backend", checkpoint, "synth-heads") if backend == "search" else backend
    writer: HeadBackend = resolve("backend", backend, HeadBackend)
    counts = documents or default_or_stored(DocumentCounts, "documents", checkpoint, "synth-heads")
    chosen = parse_heads(heads)
    if tune and not isinstance(writer, RuleSearch):
        raise UserError("tune=true tunes the weights of rules, so it needs backend=search.")
    texts = counts.draw(corpus, seed) if isinstance(corpus, TextTask) else []
    config: dict[str, object] = {"model": source, "task": corpus, "backend": writer, "heads": heads}
    config |= {"documents": counts, "tune": tune, "tune_steps": tune_steps, "seed": seed, "device": device}
    with (
        stored_code(checkpoint, trust),
        open_run("synth-heads", config, FILES, run_dir=run_dir, checkpoint=checkpoint, overwrite=overwrite) as run,
    ):
        # These import torch, which takes seconds: bad input has been refused by now.
        from w2c.heads.synth.importance import row_importance
        from w2c.heads.tuning.descent import tune_programs
        from w2c.models.pretrained.loading import load_model, start_with_bos
        from w2c.models.pretrained.prompt_sample import sample_prompts

        network, journal = load_model(source, device), Journal(run)
        if tune and not (network.causal and network.predicts_tokens):
            raise UserError(f"tune=true needs a decoder with its output layers, and {network.name} is none.")
        targets = sorted(chosen or network.heads)
        if isinstance(corpus, TextTask):
            long_tokens = min(counts.long_tokens, network.longest_text(len(targets)))
            split = split_documents(texts, corpus, counts, network.tokenizer, long_tokens)
        else:
            source = start_with_bos(network, source)
            split = split_prompts(sample_prompts(corpus, network, seed), counts)
        network.check_heads(targets, split.max_tokens)
        keep_spelling(network.tokenizer, journal)
        journal.bind(network.fingerprint, split, *split.prompts)

        # Synthesis sees the model's attention on the training and validation documents alone.
        importance = row_importance(network, targets, split.prompts) if split.prompts else None
        evidence = Evidence(network, targets, split.fitting, split.choosing, split.max_tokens, importance)
        synthesis = writer.synthesise(evidence, seed, journal)
        if tune:
            synthesis = tune_programs(evidence, synthesis, tune_steps, seed, journal)

        # The programs then run in a sandbox, and are scored on the test documents.
        stored = split.as_stored()
        with HeadPrograms(
            synthesis.programs, causal=network.causal, cores=network.cores, surely_causal=is_surely_causal
        ) as programs:
            save_example(run, programs, evidence, split.test)
            metrics, iou = measure(programs, evidence, stored, journal)

        reasons = synthesis.failures | programs.rejected
        record = HeadsRecord(
            **dict(metrics),
            model=keep_model(run, source, network),
            text=TextEntry(name=corpus.name, max_tokens=split.max_tokens),
            rejected={str(head): reasons.get(head, _NO_PROGRAM) for head in targets if head not in programs.accepted},
            notes=[*split.notes, *synthesis.notes],
            backend=synthesis.figures,
            weighted_rows=bool(split.prompts),
            peak_memory_mb=getrusage(RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10),
        )
        save_programs(run, programs, record)
        run.write_arrays(SCORES, {"heads": list(map(str, targets)), "iou": iou})
        run.write_text(DOCUMENTS, stored.model_dump_json())
        return record.write(run)
