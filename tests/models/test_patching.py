"""Sites against hooks that are put by name on transformers' own eager pass."""

from functools import cache

import pytest
import torch

from tests.tiny_models import save_architecture
from w2c.models.patching import overwriting
from w2c.models.pretrained.batches import padded
from w2c.models.pretrained.loading import load_model
from w2c.models.sites import Site
from w2c.runs.errors import UserError

# For each architecture, its options and the layers that read layer 0's heads and neurons.
MODELS = {
    "gpt2": ({}, "h.0.attn.c_proj", "h.0.mlp.c_proj"),
    "llama": ({"num_key_value_heads": 2}, "layers.0.self_attn.o_proj", "layers.0.mlp.down_proj"),
    "opt": ({"ffn_dim": 32, "init_std": 0.4}, "decoder.layers.0.self_attn.out_proj", "decoder.layers.0.fc2"),
}
PROMPTS, DONORS = [[9, 20, 7, 8], [9, 21, 6, 8]], [[9, 40, 7, 8], [9, 41, 6, 8]]
BATCH, DONOR_BATCH = padded(PROMPTS, causal=True), padded(DONORS, causal=True)
CLOSE = {"atol": 1e-4, "rtol": 0}


@cache
def loaded(kind):
    plain, source = save_architecture(kind, MODELS[kind][0])
    return plain.base_model, load_model(source, "cpu")


def reference(body, name, index):
    """The hidden states on the prompts, with `index` of the named layer's input taken from the donors."""
    inputs = []

    def patch(_, args):
        inputs.append(args[0].clone().reshape(2, 4, -1))
        inputs[-1][index] = inputs[0][index]
        return inputs[-1].reshape(args[0].shape)

    with body.get_submodule(name).register_forward_pre_hook(patch):
        return [body(torch.tensor(ids)).last_hidden_state for ids in (DONORS, PROMPTS)][1]


@pytest.mark.parametrize("kind", MODELS)
def test_a_head_and_a_neuron_are_patched_as_by_a_hook_on_the_layer_that_reads_them(kind):
    body, model = loaded(kind)
    _, heads, neurons = MODELS[kind]
    for site, name, columns in ((Site("head", 0, 1), heads, slice(4, 8)), (Site("neuron", 0, 5), neurons, 5)):
        patched = model.run(BATCH, model.run(DONOR_BATCH, record=[site]).activations).output
        torch.testing.assert_close(patched, reference(body, name, (..., columns)), **CLOSE)
        assert (patched - model.hidden(BATCH)).abs().max() > 1e-3


@pytest.mark.parametrize("kind", MODELS)
def test_neurons_are_patched_at_a_chosen_position_and_have_gradients(kind):
    (body, model), site, index = loaded(kind), Site("neuron", 0), (slice(None), 1)
    donated = model.run(DONOR_BATCH, record=[site]).activations[site]
    patched = model.run(BATCH, {site: overwriting([(index, donated[index])])}).output
    torch.testing.assert_close(patched, reference(body, MODELS[kind][2], index), **CLOSE)
    hidden, recorded = model.run(BATCH, {site: torch.Tensor.requires_grad_}, [site])
    (gradient,) = torch.autograd.grad(hidden[0, 1, 0], recorded[site])
    assert gradient[0, 1].any()
    assert not gradient[1].any()
    assert not gradient[0, 2:].any()


def test_a_mixture_of_experts_has_no_neuron_sites():
    options = {"num_key_value_heads": 2, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
    model = load_model(save_architecture("qwen2_moe", options | {"shared_expert_intermediate_size": 8})[1], "cpu")
    with pytest.raises(UserError, match="one layer of neurons"):
        model.run(BATCH, record=[Site("neuron", 0)])


@pytest.mark.parametrize("kind", MODELS)
def test_layers_below_the_patch_are_skipped_and_that_changes_nothing(kind):
    model, patch, first = loaded(kind)[1], {Site("head", 1, 2): torch.zeros_like}, Site("attention", 0)
    residuals = model.run(BATCH, record=model.reusable_sites).activations
    whole, skipped = (model.run(BATCH, patch, [first], reuse) for reuse in (None, residuals))
    assert whole.output.equal(skipped.output)
    assert (list(whole.activations), list(skipped.activations)) == ([first], [])


def test_freezing_the_later_sites_leaves_a_heads_direct_path_and_freezing_all_leaves_nothing():
    model, sender = loaded("gpt2")[1], Site("head", 0, 1)
    plain, frozen = model.run(BATCH, record=[Site("head", 0), Site("head", 1), *model.mlps])
    assert model.run(BATCH, frozen).output.equal(plain)
    donated, last = model.run(DONOR_BATCH, record=[sender]).activations, Site("residual", 1)
    before, after = (model.run(BATCH, patch, [last]).activations[last] for patch in ({}, frozen | donated))
    written = (donated[sender] - frozen[Site("head", 0)][:, 1]) @ model.blocks[0].attn.c_proj.weight[4:8]
    torch.testing.assert_close(after - before, written, **CLOSE)


def test_a_wrong_patch_is_refused_and_leaves_no_hook_behind():
    model = loaded("gpt2")[1]
    plain = model.hidden(BATCH)
    for site, message in ((Site("head", 1), "has the shape"), (Site("head", -1), "no layer -1")):
        with pytest.raises(ValueError, match=message):
            model.run(BATCH, {Site("head", 0): torch.zeros_like, site: torch.zeros(4)})
    assert model.hidden(BATCH).equal(plain)
