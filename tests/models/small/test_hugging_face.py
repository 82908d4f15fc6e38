"""The translation of a Hugging Face model against transformers' own forward pass, over the options of its config."""

import copy

import pytest
import torch
import transformers

from tests.decompile.toys import CPU, alphabet, hugging_face
from w2c.decompile.circuit.evidence import observe
from w2c.decompile.circuit.forward import ForwardPass
from w2c.decompile.circuit.translate import translate
from w2c.models.pretrained.checkpoints import PLAIN_OUTPUTS, quiet
from w2c.models.small.architecture import ACTIVATIONS, FAMILY_KEYS
from w2c.models.small.importers.loading import load_network
from w2c.runs.errors import UserError
from w2c.tasks.tokens.base import Example

IDS = (3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 10, 0)  # As long as the models' positions.
SHORT = {"original_max_position_embeddings": 6}
ROPES = [
    {"rope_type": "default", "partial_rotary_factor": 0.5},
    {"rope_type": "linear", "factor": 3.0},
    {"rope_type": "dynamic", "factor": 3.0},
    {"rope_type": "yarn", "factor": 2.0, "attention_factor": 1.3, **SHORT},
    {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **SHORT},
    {"rope_type": "longrope", "short_factor": [1.0, 2.0], "long_factor": [3.0, 5.0], **SHORT},
]
ROTARY = [{"rope_parameters": {"rope_theta": 20.0, "partial_rotary_factor": 1.0} | rope} for rope in ROPES]
PARTLY_SCALED = {"rope_parameters": ROTARY[3]["rope_parameters"] | {"partial_rotary_factor": 0.5}}
LLAMA = [ROTARY[3], {"rms_norm_eps": 0.5}, {"num_key_value_heads": 1}, {"head_dim": 8}, {"sliding_window": 3}]
SLIDING = {"use_sliding_window": True, "sliding_window": 3}
BY_LAYER = SLIDING | {"layer_types": ["sliding_attention"]}
QWEN = [*LLAMA, SLIDING | {"max_window_layers": 0}, SLIDING, BY_LAYER, BY_LAYER | {"is_causal": False}]
OPTIONS = {
    "gpt2": [{"n_inner": 5}, {"layer_norm_epsilon": 0.5}, {"scale_attn_by_inverse_layer_idx": True, "layers": 2}],
    "gpt_neo": [{"intermediate_size": 5}, {"layer_norm_epsilon": 0.5}, {"window_size": 3, "layers": 2}],
    "gpt_neox": [*ROTARY, PARTLY_SCALED, {"layer_norm_eps": 0.5}],
    "llama": [*LLAMA, *ROTARY, {"pretraining_tp": 2}],
    "mistral": [*LLAMA, {"sliding_window": 3, "is_causal": False}, {"sliding_window": None}, BY_LAYER],
    "qwen2": QWEN,
    "qwen3": QWEN,
}
REFUSED = {
    "gpt2": ["quick_gelu"],
    "gpt_neo": ["is_causal"],
    "gpt_neox": ["longrope"],
    "llama": ["longrope"],
    "mistral": ["layer_types"],
}


def changes_of(family):
    """The options listed above, the activations, and every switch that this release's config has, flipped."""
    defaults = transformers.AutoConfig.for_model(family).to_dict()
    switches = [key for key, value in defaults.items() if isinstance(value, bool) and key not in PLAIN_OUTPUTS]
    names = [*ACTIVATIONS, "quick_gelu"] if family == "gpt2" else ["relu"]
    activations = [{FAMILY_KEYS[family].activation: name} for name in names]
    return [*OPTIONS[family], *({key: not defaults[key]} for key in switches), *activations, {"is_causal": False}]


def translated_logits(folder, ids):
    imported = load_network(folder, CPU)
    (batch,) = observe(imported, [Example(ids, 0, (True,) * len(ids), len(ids))], "argmax")
    return ForwardPass(translate(imported.description, alphabet(imported)), batch).logits()


@pytest.mark.parametrize("family", OPTIONS)
def test_every_option_is_used_or_named_in_a_refusal(family, tmp_path):
    refused = []
    for number, change in enumerate(changes_of(family)):
        sizes, folder = {} if family.startswith("gpt") else {"head_dim": 4}, tmp_path / str(number)
        with quiet():
            hugging_face(family, **sizes | copy.deepcopy(change)).save_pretrained(folder)
            model = transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
        if named := [name for name in REFUSED.get(family, []) if name in str(change)]:
            with pytest.raises(UserError, match=named[0]):
                load_network(folder, CPU)
            refused += named
        else:
            own = model(torch.tensor([IDS]), use_cache=False).logits[0]
            assert torch.allclose(translated_logits(folder, IDS), own, atol=1e-4), change
    assert refused == REFUSED.get(family, [])
