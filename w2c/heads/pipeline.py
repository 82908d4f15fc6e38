"""`synth-heads`: documents -> attention -> programs -> scores on held-out documents -> files."""

import resource
import sys
from pathlib import Path
from typing import Any

import numpy as np

from w2c.heads.documents import DocumentCounts, Split, split_documents
from w2c.heads.emitting import with_docstring
from w2c.heads.evidence import Evidence, HeadBackend, Ids, Synthesis
from w2c.heads.figures import head_figures, judge, mean_figures, size_figures
from w2c.heads.scoring import score_programs
from w2c.lm.journal import Journal
from w2c.lm.names import Head, parse_heads
from w2c.lm.programs import HeadPrograms
from w2c.lm.record import DOCUMENTS, EXAMPLE, PROGRAMS, SCORES, keep_model, write_programs
from w2c.lm.source import Pretrained
from w2c.runs.catalog import resolve
from w2c.runs.devices import DeviceName
from w2c.runs.directory import RunDirectory, open_run
from w2c.runs.settings import Seed, checked
from w2c.runs.store import Run
from w2c.tasks.text import TextTask

_EXAMPLE_TOKENS = 32


@checked
def synth_heads(
    *,
    model: Pretrained | str = "gpt2",
    task: TextTask | str = "bundled_text",
    backend: HeadBackend | str = "search",
    heads: list[str] | str | None = None,
    documents: DocumentCounts | None = None,
    seed: Seed = 0,
    device: DeviceName = "auto",
    checkpoint: Path | None = None,
    overwrite: bool = False,
    run_dir: Path | None = None,
) -> Run:
    """Write a program for each attention head of `model`, and score it on documents that played no part in that."""
    source: Pretrained = resolve("model", model, Pretrained)
    corpus: TextTask = resolve("task", task, TextTask)
    writer: HeadBackend = resolve("backend", backend, HeadBackend)
    chosen, counts = parse_heads(heads), documents or DocumentCounts()
    texts = counts.draw(corpus, seed)
    config = {"model": source, "task": corpus, "backend": writer, "heads": heads, "documents": counts}
    config |= {"seed": seed, "device": device}
    with open_run("synth-heads", config, run_dir=run_dir, checkpoint=checkpoint, overwrite=overwrite) as run:
        from w2c.lm.loading import load_model

        network = load_model(source, device)
        targets = sorted(chosen or network.heads)
        network.check_heads(targets, corpus.max_tokens)
        long_tokens = min(counts.long_tokens, network.longest_text(len(targets)))
        split = split_documents(texts, corpus, counts, network.tokenizer, long_tokens)
        evidence = Evidence(network, targets, split.fitting, split.choosing, corpus.max_tokens)
        journal = Journal(run)
        journal.bind(network.fingerprint, split)
        synthesis = writer.synthesise(evidence, seed, journal)
        figures = _score_and_write(run, journal, evidence, split, synthesis, corpus.name)
        verdict, explanation = judge(figures["test"], len(figures["heads"]), figures["rejected"])
        finished = run.finish(
            verdict=verdict,
            explanation=explanation,
            objective=figures["test"]["iou"],
            headline=_headline(figures),
            figures={
                "model": keep_model(run, source, network).model_dump(),
                **figures,
                "peak_memory_mb": _peak_memory_mb(),
            },
        )
        journal.discard()
        return finished


def _score_and_write(
    run: RunDirectory, journal: Journal, evidence: Evidence, split: Split, synthesis: Synthesis, corpus: str
) -> dict[str, Any]:
    heads, model = evidence.heads, evidence.model
    with HeadPrograms(synthesis.programs, causal=model.causal) as programs:
        scores = score_programs(programs, evidence, split.test, journal, long=False)
        long = score_programs(programs, evidence, split.long_test, journal, long=True) if split.long_test else None
        example = _example(programs, evidence, split.test)
        code = {head: synthesis.programs[head] for head in programs.accepted}
    reasons = synthesis.failures | programs.rejected
    by_head, working = head_figures(scores, heads, code), [head in code for head in heads]
    write_programs(run, {head: with_docstring(code[head], head, by_head[head], model.name, corpus) for head in code})
    names = list(map(str, heads))
    run.write_arrays(SCORES, {"heads": names, "iou": scores["iou"]})
    run.write_arrays(EXAMPLE, {"heads": names, **example})
    run.write_json(DOCUMENTS, {"scored": split.test, "used": split.used, "used_tokens": split.used_tokens})
    # The program that gains most over the baseline is the one that explains most.
    shown = max(by_head, key=lambda head: by_head[head]["iou"] - by_head[head]["text_blind"], default=None)
    return {
        "text": {"name": corpus, "max_tokens": evidence.max_tokens},
        "documents": {"fit": len(split.fitting), "choose": len(split.choosing), "test": len(split.test)},
        "test": mean_figures(scores, working, list(map(len, split.test))),
        "long_test": None if long is None else mean_figures(long, working, list(map(len, split.long_test))),
        **size_figures(by_head),
        "heads": by_head,
        "rejected": {head: reasons.get(head, "got no program from the back end") for head in heads if head not in code},
        "backend": synthesis.figures,
        **({"shown_program": f"{PROGRAMS}/{shown}.py"} if shown else {}),
    }


def _example(programs: HeadPrograms[Head], evidence: Evidence, test: list[Ids]) -> dict[str, Any]:
    """Real and predicted attention on the start of one test document, for the pictures."""
    whole, closing = max(test, key=len), evidence.model.tokenizer.closing
    ids = (*whole[: min(_EXAMPLE_TOKENS, len(whole)) - len(closing)], *closing)
    (actual,) = evidence.attention([ids])
    matrices = programs.attend(evidence.tokens(ids))
    predicted = np.array([matrices.get(head, np.zeros_like(actual[0])) for head in evidence.heads])
    return {"tokens": evidence.tokens(ids), "actual": actual.astype("f2"), "predicted": predicted.astype("f2")}


def _headline(figures: dict[str, Any]) -> dict[str, Any]:
    test = figures["test"]
    return {
        "programs": len(figures["heads"]),
        "mean IoU": test["iou"],
        "text-blind IoU": test["text_blind"],
        "IoU without first column": test["iou_without_first"],
        "text-blind without first column": test["text_blind_without_first"],
        "median rules": figures["median_rules"],
    }


def _peak_memory_mb() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak >> (20 if sys.platform == "darwin" else 10)
