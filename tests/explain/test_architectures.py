"""Patching and pathways on models whose blocks are not the usual attention and MLP."""

from functools import cache

import numpy as np
import pytest
import torch

from tests.tiny_models import VOCABULARY, save_architecture
from w2c.explain.experiment.activation_patching import record
from w2c.explain.experiment.behaviour import measure_behaviour, measure_pathways
from w2c.explain.experiment.variations import Variation
from w2c.models.pretrained.loading import load_model
from w2c.models.pretrained.pairs import PromptPair
from w2c.models.pretrained.prompts import run_prompts
from w2c.models.sites import Site
from w2c.runs.errors import UserError

GROUPED = {"num_key_value_heads": 2, "head_dim": 8}
EXPERTS = {"num_key_value_heads": 2, "num_experts_per_tok": 2}
SHARING = GROUPED | {"num_hidden_layers": 4, "num_kv_shared_layers": 2, "sliding_window": 4}
SHARING |= {"layer_types": ["sliding_attention", "full_attention"] * 2}
SHARING |= {"vocab_size_per_layer_input": VOCABULARY, "hidden_size_per_layer_input": 4}
SMALL_EXPERTS = {"num_experts": 4, "moe_intermediate_size": 8}
# For each architecture, its options and the parts of a block that make up its MLP.
MODELS = {
    "gpt2": ({}, ["mlp"]),
    "opt": ({"ffn_dim": 32, "init_std": 0.4}, ["fc1", "fc2"]),
    "falcon": ({}, ["mlp"]),
    "mixtral": (EXPERTS | {"num_local_experts": 4}, ["mlp"]),
    "qwen2_moe": (EXPERTS | SMALL_EXPERTS | {"shared_expert_intermediate_size": 8}, ["mlp"]),
    "granitemoe": (EXPERTS | {"num_local_experts": 4}, ["block_sparse_moe"]),
    "gemma3n_text": (SHARING | {"laurel_rank": 4, "activation_sparsity_pattern": [0.0] * 4}, ["mlp"]),
    "gemma4_text": (
        SHARING | SMALL_EXPERTS | {"global_head_dim": 8, "enable_moe_block": True, "top_k_experts": 2},
        ["mlp", "router", "experts"],
    ),
}
PAIRS = [PromptPair("", (0, 9, 20 + n, 7, 8), (0, 9, 40 + n, 7, 8), (60 + n,), (80 + n,)) for n in range(6)]


def load(kind):
    return load_model(save_architecture(kind, MODELS[kind][0])[1], "cpu")


loaded = cache(load)


@pytest.mark.parametrize("kind", MODELS)
def test_recorded_patches_are_those_of_a_whole_forward_pass(kind):
    model = loaded(kind)
    for layers in ([len(model.blocks) - 1] * len(PAIRS), [0, 1] * 3):
        trials = [
            Variation(pair, pair.counterfactual, pair.candidates).trial((f"L{layer}H1",))
            for pair, layer in zip(PAIRS, layers, strict=True)
        ]
        for pair, layer, logits in zip(PAIRS, layers, record(model, trials).logits, strict=True):
            expected = patched(model, pair, layer)  # A recording is normalised over the candidates alone.
            np.testing.assert_allclose(logits[2] - logits[2].mean(), expected - expected.mean(), atol=1e-4)


def patched(model, pair, layer):
    _, donated = run_prompts(model, [pair.counterfactual], record=[Site("head", layer, 1)])
    return run_prompts(model, [pair.ids], donated).output[0, list(pair.candidates)]


@pytest.mark.parametrize("kind", MODELS)
def test_the_effect_goes_through_mlps_only_while_they_have_weights(kind):
    model = load(kind)
    mlps = [getattr(block, name) for block in model.blocks for name in MODELS[kind][1]]
    assert set(model.mlps.values()) == set(mlps)
    assert abs(measure_pathways(model, PAIRS, model.heads).through_mlps) > 0.01
    for weight in torch.nn.ModuleList(mlps).parameters():
        weight.zero_()
    assert measure_pathways(model, PAIRS, model.heads).through_mlps == pytest.approx(0, abs=1e-4)


def test_a_model_whose_residual_stream_cannot_be_told_from_its_mlps_is_refused_before_any_patching():
    model = load("gpt2")
    for block in model.blocks:
        block.register_forward_hook(lambda block, _, output: block.mlp(output))
    with pytest.raises(UserError, match="cannot tell the MLPs"):
        measure_behaviour(model, PAIRS)
