"""Planted circuits stand in for the model, so that each test knows the name that should come back."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.decompile.naming.evidence import answers_of
from tests.decompile.planted import gpt2, random_examples
from tests.decompile.toys import network
from w2c.decompile.circuit.evidence import Observations, observe
from w2c.decompile.circuit.graph import ONE, OUTPUT, UNIFORM, Circuit, FunctionOutput, HeadOutput, Port, Read
from w2c.decompile.circuit.readout import tabulate_readout
from w2c.decompile.circuit.search import Search
from w2c.decompile.circuit.translate import translate
from w2c.decompile.naming.operators import linearise_operator, name_operator, split_operator
from w2c.decompile.naming.steps import name_circuit
from w2c.decompile.naming.templates import Axis, MatrixToName
from w2c.decompile.output.examples import explain
from w2c.decompile.output.export import export
from w2c.drasp.printer import print_program
from w2c.tasks.tokens.base import Alphabet

ALPHABET = Alphabet(("a", "b", "c"), (), 20)


def mlp_of_histogram(function, with_token=False):
    """Logits that are `function` of the histogram, and then of the token if that is asked for."""
    circuit = Circuit(ALPHABET, {}, {}, torch.device("cpu"))
    circuit = circuit.with_variable("mean(token)", HeadOutput(UNIFORM), circuit.plain_read(["token"]))
    sources = circuit.plain_read(["mean(token)", "token"][: 1 + with_token])
    circuit = circuit.with_variable("mlp", FunctionOutput(function, 3), Read(sources.weights, sources.width))
    return circuit.with_reads({OUTPUT: Read({"mlp": 30 * torch.eye(3), ONE: torch.zeros(1, 3)}, 3)})


def search_for(circuit):
    return Search(answers_of(circuit, "multilabel").decisions_only(), np.random.default_rng(0), True, True)


def listing(circuit, search):
    return print_program(export(circuit, search.evidence.probe).program, ALPHABET.tokens, by_sign=True)


def thrice(values):
    return torch.stack([values] * 3, -1)


def test_a_squashed_linear_threshold_becomes_a_table():
    circuit = mlp_of_histogram(lambda x: thrice(torch.tanh(9 * (x[..., 0] - x[..., 1] - 1e-3))))
    search = search_for(circuit)
    named = name_circuit(circuit, search, floor=0.99)
    assert (named.lines, search.match(named), named.learnt_operators, named.learnt_tensors) == (2, 1, [], [])


def test_a_comparison_for_equality_needs_a_library_operator():
    circuit = mlp_of_histogram(lambda x: thrice(torch.exp(-((90 * (x[..., 0] - x[..., 1])) ** 2)) - 0.5))
    search = search_for(circuit)
    assert linearise_operator(circuit, "mlp", search, 0.95) is None
    assert "op=balance(0, 1" in listing(name_circuit(circuit, search, floor=0.95), search).code


def test_an_mlp_with_few_inputs_gets_a_formula_that_runs():
    circuit = mlp_of_histogram(lambda x: thrice(x[..., 0] * x[..., 1] - 0.0905))
    search = search_for(circuit)
    named = name_operator(circuit, "mlp", search, 0.95, formulas=True)
    exported = export(named, search.evidence.probe)
    printed = print_program(exported.program, ALPHABET.tokens)
    line = next(line for line in printed.code.splitlines() if "element_wise_op(" in line)
    assert "op=lambda x:" in line
    ids = [0, 2, 1, 1, 0, 2, 2]
    values = exported.program.trace(ids)
    formula = eval(line.partition("op=")[2].removesuffix(")"))
    np.testing.assert_allclose([formula(row) for row in values["histogram"]], values["formula"], atol=1e-9)


def test_an_additive_mlp_splits_and_its_token_part_folds():
    circuit = mlp_of_histogram(lambda x: torch.sin(7 * x[..., :3]) + 0.3 * x[..., 3:] + 0.01, with_token=True)
    split = split_operator(circuit, "mlp", search_for(circuit), 0.95)
    (part,) = split.learnt_operators
    assert split.reads[Port(part, "input")].sources == ["mean(token)"]
    assert "token" in split.reads[OUTPUT].sources


@pytest.mark.parametrize(
    ("basis", "tensor", "kinds"),
    [
        ("pos", lambda q, k: 9 * (k == q - 2), [("offset", (-2,))]),
        ("pos", lambda q, k: 9 * ((q - k) % 3 == 0), [("periodic", (3, 0))]),
        ("pos", lambda q, k: -0.7 * abs(q - k), [("distance", ())]),
        ("token", lambda q, k: 9 * (k == q + 1), [("offset", (1,))]),
        ("token", lambda q, k: 30 * (k > q) / (1 + abs(k - q)), [("larger", ()), ("nearness", ())]),
    ],
)
def test_a_noisy_pattern_with_row_constants_is_among_the_candidates(basis, tensor, kinds):
    rng, clean = np.random.default_rng(0), tensor(*np.indices((30, 30)))
    matrix = clean + rng.normal(0, 0.05, clean.shape) + rng.normal(0, 5, (30, 1))
    target = MatrixToName(
        matrix, np.full(clean.shape, 1 / 900), Axis("q", basis, 30, ()), Axis("k", basis, 30, ()), True
    )

    def error(form):
        return np.abs(target.centred(sum(t.coefficient * t.grid(30, 30) for t in form) - clean)).max()

    _, best = min((candidate for candidate in target.candidates() if error(candidate[1]) < 0.1), key=lambda c: c[0])
    main = max(best, key=lambda term: abs(term.coefficient))
    assert [(pattern.kind, pattern.arguments) for pattern in main.patterns] == kinds


def test_every_learnt_statement_is_explained_by_examples():
    model = network(gpt2(spread=0.5, vocab_size=3, n_positions=20))
    examples = random_examples(ALPHABET, 8)
    circuit = translate(model.description, ALPHABET, {"h.0.ln_1": 1.0, "ln_f": 1.0})
    program = export(circuit, observe(model, examples, "argmax")).program
    explanations = explain(program, examples, ALPHABET.tokens)
    assert len(explanations) == len(program.statements) - 2  # All but the two aggregates.
    assert all(explanations.values())
    assert all("token is" in sentence for sentence in explanations["mlp"])
    assert any("favours" in sentence for sentence in explanations["mlp"])


def test_a_threshold_does_not_rest_on_what_leaks_through_attention():
    circuit = Circuit(ALPHABET, {}, {}, torch.device("cpu"))
    leaky = FunctionOutput(lambda x: x[..., :1] + 1e-9, 1, basis="features")
    circuit = circuit.with_variable("leaky", leaky, circuit.plain_read(["token"]))
    circuit = circuit.with_reads({OUTPUT: Read({"leaky": torch.ones(1, 3), ONE: torch.ones(1, 3)}, 3)})
    table = tabulate_readout(circuit, search_for(circuit).evidence.fit, tolerance=0)
    assert list(table.reads[OUTPUT].weights) == [ONE]


def test_naming_does_not_count_a_tie_as_a_decision():
    model = network(gpt2(vocab_size=3, n_positions=20))
    loose = observe(model, random_examples(ALPHABET, 4), "argmax")[0]
    loose = replace(loose, logits=torch.tensor([1.0, 0, 0]).expand_as(loose.logits))
    (strict,) = Observations([loose], []).decisions_only().fit
    tied, clear = (torch.tensor([5.0, second, 0]).expand_as(loose.logits) for second in (5.0, 4.99))
    assert (loose.matches(tied), strict.matches(tied), strict.matches(clear)) == (4, 0, 4)


def test_naming_sees_a_leak_that_single_precision_would_round_to_zero():
    circuit = Circuit(ALPHABET, {}, {}, torch.device("cpu"))
    query = Port("head", "query")
    on_itself = {query: Read({"pos": 200 * torch.eye(20)}, 20), query.key: circuit.plain_read(["pos"])}
    circuit = circuit.with_reads(on_itself).with_variable("own", HeadOutput("head"), circuit.plain_read(["token"]))
    circuit = circuit.with_reads({OUTPUT: Read({"own": torch.eye(3)}, 3)})
    search = search_for(circuit)
    program = export(circuit, search.evidence.probe).program
    assert program.run([0, 1])[1, 0] > 0  # The emitted program would predict every earlier token too.
    assert search.match(circuit) < 0.5
