"""Every form of the unpruned circuit, down to the printed file, equals Hugging Face's own forward pass."""

import copy
import runpy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.decompile.gpt2s import alphabet, gpt2, random_examples
from w2c.decompile.circuit.evidence import observe
from w2c.decompile.circuit.fitting import TunableCircuit, ablate
from w2c.decompile.circuit.forward import Forward, measure
from w2c.decompile.circuit.rewrites import split_paths, split_products, tidy, write_out
from w2c.decompile.circuit.translate import norm_scales, normalised_embeddings, translate
from w2c.decompile.model.architecture import ACTIVATIONS
from w2c.decompile.model.batching import groups
from w2c.decompile.output.export import export
from w2c.decompile.prune.state import SearchState, from_arrays, to_arrays
from w2c.drasp.printer import print_program

CONFIGS = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 1000),
        "n_layer": st.integers(1, 2),
        "n_head": st.integers(1, 2),
        "activation_function": st.sampled_from(sorted(ACTIVATIONS)),
        "scale_attn_weights": st.booleans(),
        "scale_attn_by_inverse_layer_idx": st.booleans(),
        "tie_word_embeddings": st.booleans(),
    }
)


class LinearNorm(torch.nn.Module):
    def __init__(self, norm, scale):
        super().__init__()
        self.norm, self.scale = norm, scale

    def forward(self, x):
        return (x - x.mean(-1, keepdim=True)) / self.scale * self.norm.weight + self.norm.bias


def translated(**config):
    """The circuit, the model with linear LayerNorms, and inputs."""
    model = gpt2(spread=0.3, **config)
    examples = random_examples(model, 6)
    scales = {name: scale.mean for name, scale in norm_scales(model, observe(model, examples, "argmax")).items()}
    linear = copy.deepcopy(model)
    for name, scale in scales.items():
        linear.transformer.set_submodule(name, LinearNorm(linear.transformer.get_submodule(name), scale))
    return translate(model, alphabet(model), scales), linear, examples


@settings(max_examples=12)
@given(CONFIGS)
def test_every_expansion_keeps_the_logits(config):
    circuit, linear, examples = translated(**config)
    (batch,) = observe(linear, examples, "argmax")
    products = split_products(split_paths(circuit))
    stored = from_arrays(to_arrays(SearchState("products", products)), circuit.alphabet, circuit.device).circuit
    for form in (
        circuit,
        split_paths(circuit),
        products,
        stored,
        write_out(products),
        TunableCircuit(circuit, [batch]).circuit(),
    ):
        torch.testing.assert_close(Forward(form, batch).logits(), batch.logits, atol=1e-4, rtol=0)
        assert form.lines == circuit.lines


@settings(max_examples=10)
@given(config=CONFIGS)
def test_the_unpruned_program_equals_the_linearised_model(tmp_path_factory, config):
    circuit, linear, examples = translated(**config)
    listing = print_program(export(circuit, observe(linear, examples, "argmax")).program, circuit.alphabet.tokens)
    folder = tmp_path_factory.mktemp("program")
    (folder / "program.py").write_text(listing.code)
    np.savez(folder / "learnt.npz", **listing.arrays)
    run = runpy.run_path(str(folder / "program.py"))["run"]
    for ids, offset in (example.key for example in examples):
        expected = linear(torch.tensor([ids]), position_ids=offset + torch.arange(len(ids))[None]).logits[0]
        np.testing.assert_allclose(run(ids, offset), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_activation_is_the_models_own(activation):
    circuit, linear, examples = translated(activation_function=activation)
    (batch,) = observe(linear, examples, "argmax")
    program = export(circuit, [batch]).program
    logits = np.concatenate([program.run(*one.key)[np.array(one.supervised)] for one in next(groups(examples))])
    np.testing.assert_allclose(logits, batch.logits, atol=1e-4, rtol=0)
    torch.testing.assert_close(Forward(circuit, batch).logits(), batch.logits, atol=1e-4, rtol=0)


def test_lines_are_counted_without_writing_them_out():
    circuit, linear, examples = translated(n_layer=2, n_head=2)
    # Without their keys, two heads of different layers become one mean, whose paths they share.
    keys = [edge for edge in circuit.edges if edge.port.role == "key" and edge.port.node.endswith("H0")]
    batches = observe(linear, examples, "argmax")
    for form in (circuit, tidy(ablate(circuit, keys, measure(circuit, batches).means))):
        assert form.lines == len(export(form, batches).program.statements) + 1  # Export merges the bias.
    assert translated(n_layer=8, n_head=4)[0].lines == 128_747_351_075


def test_a_pass_that_reuses_another_gives_the_same_logits():
    circuit, linear, examples = translated(n_layer=2, n_head=2)
    circuit = split_paths(circuit)
    (batch,) = observe(linear, examples, "argmax")
    base, means = Forward(circuit, batch), measure(circuit, [batch]).means
    for edge in circuit.edges:
        cut = ablate(circuit, [edge], means)
        for form in (cut, tidy(cut)):
            torch.testing.assert_close(
                Forward(form, batch, base).logits(), Forward(cut, batch).logits(), atol=1e-4, rtol=0
            )


def test_a_closed_gate_is_mean_ablation():
    circuit, linear, examples = translated()
    (batch,) = observe(linear, examples, "argmax")
    tunable = TunableCircuit(circuit, [batch])
    for edge in circuit.edges:
        gated, cut = tunable.circuit({edge: torch.tensor(0.0)}), ablate(circuit, [edge], tunable.moments.means)
        torch.testing.assert_close(Forward(gated, batch).logits(), Forward(cut, batch).logits(), atol=1e-4, rtol=0)


def test_two_terms_fit_the_first_layernorm_better_than_one_scale():
    model = gpt2(spread=0.3)
    batches = observe(model, random_examples(model, 60), "argmax")
    ids, positions = (torch.cat([getattr(b, name)[b.real] for b in batches]) for name in ("ids", "positions"))
    stream = model.transformer.wte(ids) + model.transformer.wpe(positions)
    real = torch.nn.functional.layer_norm(stream, (8,))
    terms = normalised_embeddings(model, batches)
    scaled = (stream - stream.mean(-1, keepdim=True)) / norm_scales(model, batches)["h.0.ln_1"].mean
    assert (terms["token"][ids] + terms["pos"][positions] + terms["one"] - real).norm() < (scaled - real).norm()


@pytest.mark.parametrize("rule", ["argmax", "multilabel"])
def test_padding_changes_nothing(rule):
    model = gpt2(spread=0.3, n_layer=2)
    examples = sorted(random_examples(model, 5), key=lambda example: len(example.input_ids))
    (batch,) = observe(model, examples, rule)
    alone = torch.cat([observe(model, [example], rule)[0].logits for example in examples])
    torch.testing.assert_close(batch.logits, alone, atol=1e-5, rtol=0)
    assert batch.matches(alone) == 5
    assert batch.matches(torch.cat([-alone[:1], alone[1:]])) == 4
    assert batch.divergence(alone).abs().max() < 1e-5
