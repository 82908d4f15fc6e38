"""A planted circuit stands in for the model, with an MLP and corrections that its answers do not need."""

import time
from dataclasses import replace

import numpy as np
import torch

from tests.decompile.naming.evidence import answers_of
from w2c.decompile.circuit.deadline import Deadline
from w2c.decompile.circuit.graph import ONE, OUTPUT, Circuit, FunctionOutput, HeadOutput, Port, Read
from w2c.decompile.circuit.search import Search
from w2c.decompile.naming.shortening import is_worth_shortening, shorten
from w2c.tasks.tokens.base import Alphabet

ALPHABET = Alphabet(("a", "b", "c"), (), 12)


def cluttered_previous_token():
    """The previous token through an MLP, which also reads what six heads with random selectors fetch."""
    generator, circuit = torch.Generator().manual_seed(0), Circuit(ALPHABET, {}, {}, torch.device("cpu"))
    scores = [20 * torch.eye(12).roll(-1, 1).tril(), *torch.randn(6, 12, 12, generator=generator)]
    inputs = {}
    for number, matrix in enumerate(scores):
        head = f"L0H{number}"
        query = Port(head, "query", "pos")
        circuit = circuit.with_reads({query: Read({"pos": matrix}, 12), query.key: circuit.plain_read(["pos"])})
        for source in ("token", "pos"):
            name, width = f"{head}({source})", circuit.width(source)
            circuit = circuit.with_variable(name, HeadOutput(head, frozenset({head})), circuit.plain_read([source]))
            inputs[name] = 0.03 * torch.randn(width, 3, generator=generator)
    inputs["L0H0(token)"] = torch.eye(3)
    circuit = circuit.with_variable("mlp", FunctionOutput(torch.tanh, 3), Read(inputs, 3))
    return circuit.with_reads({OUTPUT: Read({"mlp": 10 * torch.eye(3), ONE: torch.zeros(1, 3)}, 3)})


def search_for(circuit):
    return Search(answers_of(circuit, "argmax"), np.random.default_rng(0), matrices=True)


def test_only_the_head_that_decides_is_left():
    circuit = cluttered_previous_token()
    search = search_for(circuit)
    assert is_worth_shortening(circuit, search)
    short = shorten(circuit, search, floor=0.95)
    assert (list(short.variables), short.learnt_operators) == (["L0H0(token)"], [])
    assert search.match(short) >= 0.95
    assert not is_worth_shortening(short, search)


def test_without_time_the_circuit_stays_as_it_was():
    circuit = cluttered_previous_token()
    late = replace(search_for(circuit), deadline=Deadline(time.monotonic() - 1))
    assert shorten(circuit, late, floor=0.95) is circuit
