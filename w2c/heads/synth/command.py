"""`synth-heads`: documents -> attention -> programs -> scores on held-out documents -> files."""

from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import Field

from w2c.fit.rules.printing import is_surely_causal
from w2c.heads.evidence import Evidence, HeadBackend
from w2c.heads.programs import HeadPrograms
from w2c.heads.search.backend import RuleSearch
from w2c.heads.synth.documents import DocumentCounts, split_documents, split_prompts
from w2c.heads.synth.figures import program_figures
from w2c.heads.synth.record import FILES
from w2c.heads.synth.scoring import score_held_out
from w2c.heads.synth.write_up import example_arrays, make_record, write_documented_programs, write_evidence
from w2c.models.pretrained.record import TextEntry, keep_model, keep_spelling
from w2c.models.pretrained.source import ModelArgument, model_source
from w2c.models.sites import parse_heads
from w2c.runs.catalog import resolve
from w2c.runs.devices import DeviceName
from w2c.runs.directory import open_run
from w2c.runs.errors import UserError
from w2c.runs.journal import Journal
from w2c.runs.settings import Seed, build, checked
from w2c.runs.store import Run, is_finished, load_config
from w2c.sandbox import stored_code
from w2c.tasks.prompts.base import PromptTask
from w2c.tasks.prompts.file import as_first_read
from w2c.tasks.text import TextTask

T = TypeVar("T")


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
        documents: How many documents to fit on, to choose by and to test on.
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
    corpus: TextTask | PromptTask = as_first_read(resolve("task", task, TextTask | PromptTask), checkpoint)
    backend = _default(RuleSearch, "backend", checkpoint) if backend == "search" else backend
    writer: HeadBackend = resolve("backend", backend, HeadBackend)
    chosen, counts = parse_heads(heads), documents or _default(DocumentCounts, "documents", checkpoint)
    if tune and not isinstance(writer, RuleSearch):
        raise UserError("tune=true tunes the weights of rules, so it needs backend=search.")
    texts = counts.draw(corpus, seed) if isinstance(corpus, TextTask) else []
    config: dict[str, object] = {
        "model": source,
        "task": corpus,
        "backend": writer,
        "heads": heads,
        "documents": counts,
    }
    config |= {"tune": tune, "tune_steps": tune_steps, "seed": seed, "device": device}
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
        keep_spelling(network, journal)
        journal.bind(network.fingerprint, split, *split.prompts)

        importance = row_importance(network, targets, split.prompts) if split.prompts else None
        evidence = Evidence(network, targets, split.fitting, split.choosing, split.max_tokens, importance)
        synthesis = writer.synthesise(evidence, seed, journal)
        if tune:
            synthesis = tune_programs(evidence, synthesis, tune_steps, seed, journal)

        with HeadPrograms(
            synthesis.programs, causal=network.causal, cores=network.cores, surely_causal=is_surely_causal
        ) as programs:
            scores = score_held_out(programs, evidence, split.test, split.long_test, journal)
            example = example_arrays(programs, evidence, split.test)
        code = {head: synthesis.programs[head] for head in programs.accepted}
        figures = program_figures(scores, targets, code)

        reasons = synthesis.failures | programs.rejected
        rejected = {head: reasons.get(head, "got no program from the back end") for head in targets if head not in code}
        text = TextEntry(name=corpus.name, max_tokens=split.max_tokens)
        record = make_record(keep_model(run, source, network), text, split, synthesis, figures, rejected)
        write_documented_programs(run, code, record)
        write_evidence(run, targets, split, scores, example)
        return record.write(run)


def _default(kind: type[T], key: str, checkpoint: Path | None) -> T:
    """An unfinished run keeps its settings, which may be the defaults of another release."""
    stored = {} if checkpoint is None or is_finished(checkpoint) else load_config(checkpoint)
    kept = build(stored[key], key, stored=True) if stored.get("command") == "synth-heads" else None
    return kept if isinstance(kept, kind) else kind()
