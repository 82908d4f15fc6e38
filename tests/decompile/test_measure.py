"""`measure` against a count that shares no code with it: the stock model, and the program run in this process."""

import json
import runpy
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

from w2c.decompile.measure import measure
from w2c.decompile.output.outcomes import sandbox
from w2c.decompile.record import DecompileRecord
from w2c.models.small.importers.loading import load_network
from w2c.runs.store import load_run
from w2c.tasks.tokens.sequences import read_sequences

RUN = Path(__file__).parents[1] / "fixtures/runs/decompile-2"


@torch.no_grad()
def test_match_and_size_are_those_of_an_independent_count():
    stock, program = AutoModelForCausalLM.from_pretrained(RUN), runpy.run_path(str(RUN / "program.py"))["program"]
    matches = []
    for example in map(json.loads, (RUN / "test.jsonl").read_text().splitlines()):
        ids, offset, rows = example["input_ids"], example["position_offset"], torch.tensor(example["supervised"]) > 0
        logits = stock(torch.tensor([ids]), position_ids=offset + torch.arange(len(ids))[None]).logits[0]
        matches.append((logits > 0)[rows].equal((torch.tensor(program.run(ids, offset)) > 0)[rows]))
    record = DecompileRecord.of(load_run(RUN))
    model, test = load_network(RUN, torch.device("cpu")), read_sequences(RUN / "test.jsonl", record.alphabet)
    with sandbox() as box:
        measured = measure(RUN, box, model, test, "multilabel", record.alphabet, record.program.heads, None)
    assert measured.metrics.match == pytest.approx(sum(matches) / len(matches))
    assert not all(matches)
    assert (measured.size.lines, measured.size.position_free) == (len(program.statements), program.position_free)
