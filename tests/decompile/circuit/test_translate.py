"""Every form of the unpruned circuit, down to the printed file, equals the real model's own forward pass."""

import runpy

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.decompile.planted import gpt2, random_examples
from tests.decompile.toys import CPU, alphabet, hugging_face, lens_weights, network
from w2c.decompile.circuit.evidence import Observations, observe
from w2c.decompile.circuit.fitting import TunableCircuit, ablate
from w2c.decompile.circuit.forward import ForwardPass
from w2c.decompile.circuit.rewrites import split_paths, split_products, tidy, write_out
from w2c.decompile.circuit.scoring import measure
from w2c.decompile.circuit.search import Search
from w2c.decompile.circuit.translate import norm_scales, normalised_embeddings, translate
from w2c.decompile.output.export import export
from w2c.decompile.prune.state import SearchState, from_arrays, to_arrays
from w2c.drasp.printer import print_program
from w2c.models.small.architecture import ACTIVATIONS
from w2c.models.small.importers.loading import open_state_dict

YES_OR_NO = st.booleans()
SHAPE = {"seed": st.integers(0, 1000), "layers": st.sampled_from([2, 1]), "heads": st.sampled_from([2, 1])}
GROUPED = {"num_key_value_heads": st.just(1), "hidden_act": st.sampled_from(["silu", "relu"])}
STRETCHED = {"rope_type": "yarn", "factor": 2.0, "rope_theta": 50.0}
FAMILIES = {
    "gpt2": {"scale_attn_weights": YES_OR_NO, "scale_attn_by_inverse_layer_idx": YES_OR_NO},
    "gpt_neo": {"window_size": st.integers(2, 20)},
    "gpt_neox": {"use_parallel_residual": YES_OR_NO, "rotary_pct": st.sampled_from([0.5, 1.0])},
    "llama": {
        "attention_bias": YES_OR_NO,
        "mlp_bias": YES_OR_NO,
        "rope_parameters": st.sampled_from([STRETCHED, None]),
    },
    "mistral": GROUPED | {"sliding_window": st.sampled_from([3, None])},
    "qwen2": GROUPED | {"use_sliding_window": YES_OR_NO, "sliding_window": st.just(3), "max_window_layers": st.just(0)},
    "qwen3": GROUPED | {"layers": st.just(1)},
}
LENS = {
    **dict.fromkeys(("mlp", "gated", "shared"), YES_OR_NO),
    "norm": st.sampled_from(["wb", "w", ""]),
    "outputs": st.sampled_from([11, 2]),
    "rotary": st.sampled_from([None, "halves", "neighbours"]),
}
OPTIONS = dict.fromkeys(("causal", "parallel", "inverse_layer_scale"), YES_OR_NO) | {
    "pad_token": st.sampled_from([None, 1]),
    "window": st.sampled_from([0, 3]),
    "final_norm": st.sampled_from([None, "rms"]),
}


def translated(imported):
    """The exact circuit, and the model's answers on one batch of inputs."""
    examples = sorted(random_examples(alphabet(imported), 6), key=lambda example: len(example.input_ids))
    (batch,) = observe(imported, examples, "argmax")
    return translate(imported.description, alphabet(imported)), batch, examples


def assert_logits(circuit, batch):
    torch.testing.assert_close(ForwardPass(circuit, batch).logits(), batch.logits, atol=1e-4, rtol=0)


def assert_exact_in_every_form(imported, folder):
    circuit, batch, examples = translated(imported)
    products = split_products(split_paths(circuit))
    stored = from_arrays(to_arrays(SearchState("products", products)), circuit.alphabet, CPU).circuit
    for form in (circuit, stored, write_out(products), TunableCircuit(circuit, [batch]).circuit()):
        assert_logits(form, batch)
        assert form.lines == circuit.lines
    listing = print_program(export(circuit, [batch]).program, circuit.alphabet.tokens)
    (folder / "program.py").write_text(listing.code)
    np.savez(folder / "learnt.npz", **listing.arrays)
    run = runpy.run_path(str(folder / "program.py"))["run"]
    logits = [run(*example.key)[np.array(example.supervised)] for example in examples]
    np.testing.assert_allclose(np.concatenate(logits), batch.logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=4, phases=[Phase.generate])
@given(data=st.data())
def test_the_unpruned_program_equals_a_hugging_face_model(tmp_path_factory, family, data):
    config = data.draw(st.fixed_dictionaries(SHAPE | {"tie_word_embeddings": YES_OR_NO} | FAMILIES[family]))
    config["heads"] = 1 if config["layers"] == 2 else config["heads"]  # Paths multiply with each head.
    assert_exact_in_every_form(network(hugging_face(family, **config)), tmp_path_factory.mktemp("program"))


@settings(max_examples=14, phases=[Phase.generate])
@given(config=st.fixed_dictionaries(SHAPE | LENS), options=st.fixed_dictionaries(OPTIONS))
def test_the_unpruned_program_equals_a_transformer_lens_model(tmp_path_factory, config, options):
    config["heads"] = 1 if config["layers"] == 2 else config["heads"]
    imported = open_state_dict(lens_weights(**config), CPU, options).load()
    assert_exact_in_every_form(imported, tmp_path_factory.mktemp("program"))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_activation_is_the_models_own(activation, tmp_path):
    assert_exact_in_every_form(network(gpt2(spread=0.3, activation_function=activation)), tmp_path)


def linear(**config):
    imported = network(gpt2(spread=0.3, **config))
    circuit, batch, _ = translated(imported)
    scales = {name: scale.mean for name, scale in norm_scales(circuit, [batch]).items()}
    return translate(imported.description, circuit.alphabet, scales), circuit, batch


def test_cutting_what_the_norms_read_makes_them_linear():
    constant, exact, batch = linear(n_layer=2)
    means = measure(exact, [batch]).means
    cut = tidy(ablate(exact, [edge for edge in exact.edges if edge.port.role == "norm"], means))
    assert (len(exact.norms), cut.norms, cut.lines) == (3, [], constant.lines)
    torch.testing.assert_close(
        ForwardPass(cut, batch).logits(), ForwardPass(constant, batch).logits(), atol=1e-4, rtol=0
    )


def test_lines_are_counted_without_writing_them_out():
    circuit, exact, batch = linear(n_layer=2, n_head=2)
    # Without their keys, two heads of different layers become one mean, whose paths they share.
    keys = [edge for edge in circuit.edges if edge.port.role == "key" and edge.port.node.endswith("H0")]
    for form in (circuit, tidy(ablate(circuit, keys, measure(circuit, [batch]).means))):
        assert form.lines == len(export(form, [batch]).program.statements) + 1  # Export merges the bias.
    _, exact, batch = linear()
    # No scaled variable sums to 1, so a query's constant is a line of its own beside each of the two keys.
    assert exact.lines == len(export(exact, [batch]).program.statements) - 2
    assert linear(n_layer=8, n_head=4)[0].lines == 128_747_351_075


def test_a_pass_that_reuses_another_gives_the_same_logits():
    circuit, batch, _ = translated(network(gpt2(spread=0.3, n_layer=2)))
    base, means = ForwardPass(circuit, batch), measure(circuit, [batch]).means
    for edge in circuit.edges:
        cut = ablate(circuit, [edge], means)
        for form in (cut, tidy(cut)):
            torch.testing.assert_close(
                ForwardPass(form, batch, base).logits(), ForwardPass(cut, batch).logits(), atol=1e-4, rtol=0
            )


def test_a_closed_gate_is_mean_ablation():
    circuit, _, batch = linear()
    tunable = TunableCircuit(circuit, [batch])
    for edge in circuit.edges:
        gated, cut = tunable.circuit({edge: torch.tensor(0.0)}), ablate(circuit, [edge], tunable.moments.means)
        torch.testing.assert_close(
            ForwardPass(gated, batch).logits(), ForwardPass(cut, batch).logits(), atol=1e-4, rtol=0
        )


def test_two_terms_fit_the_first_layernorm_better_than_one_scale():
    imported = network(model := gpt2(spread=0.3))
    batches = observe(imported, random_examples(alphabet(imported), 60), "argmax")
    ids, positions = (torch.cat([getattr(b, name)[b.real] for b in batches]) for name in ("ids", "positions"))
    stream = model.transformer.wte(ids) + model.transformer.wpe(positions)
    real = torch.nn.functional.layer_norm(stream, (8,))
    terms = normalised_embeddings(imported.description, batches)
    scale = norm_scales(translate(imported.description, alphabet(imported)), batches)["h.0.ln_1"].mean
    scaled = (stream - stream.mean(-1, keepdim=True)) / scale
    assert (terms["token"][ids] + terms["pos"][positions] + terms["one"] - real).norm() < (scaled - real).norm()


@pytest.mark.parametrize("rule", ["argmax", "multilabel"])
def test_padding_changes_nothing(rule):
    model = network(gpt2(spread=0.3, n_layer=2))
    examples = sorted(random_examples(alphabet(model), 5), key=lambda example: len(example.input_ids))
    (batch,) = observe(model, examples, rule)
    alone = torch.cat([observe(model, [example], rule)[0].logits for example in examples])
    torch.testing.assert_close(batch.logits, alone, atol=1e-5, rtol=0)
    assert batch.matches(alone) == 5
    assert batch.matches(torch.cat([-alone[:1], alone[1:]])) == 4
    assert batch.divergence(alone).abs().max() < 1e-5


def test_two_threads_rank_cuts_exactly_as_one_does():
    circuit, batch, _ = translated(network(gpt2(spread=0.3, n_layer=2)))
    means = measure(circuit, [batch]).means
    cuts = [ablate(circuit, [edge], means) for edge in circuit.edges]
    one, two = (Search(Observations([batch], [batch]), np.random.default_rng(0), threads=count) for count in (1, 2))
    assert one.costs(one.scorer([batch], circuit), cuts, 0) == two.costs(two.scorer([batch], circuit), cuts, 0)
