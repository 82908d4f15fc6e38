"""Writes a program's circuit in the JSON format that `Graph.from_json` of EAP-IG (Hanna et al., 2024) reads."""

from itertools import product
from typing import Any

import torch

from w2c.explain.metrics import RunMetrics
from w2c.models.pretrained.model import LanguageModel
from w2c.models.pretrained.pairs import Ids
from w2c.models.pretrained.prompts import run_prompts
from w2c.models.sites import Head, Site, parse_head


def eap_graph(record: RunMetrics, model: LanguageModel, prompt: Ids) -> dict[str, Any]:
    """Return the graph of the run's program. Whatever it does not list is outside the circuit.

    The program's heads are joined to the input, to the logits and to every MLP, which its trials leave running. Two
    heads are joined, at query, key and value, where path patching confirms the edge between their groups. A head's
    score is its attribution, and an edge between heads has its correlation. Other edges score 0.
    """
    assert record.program and record.mechanism_tests
    parallel, layers = _is_parallel(model, prompt), len(model.blocks)
    heads = list(map(parse_head, record.program.heads))
    # A node can read every node of an earlier stage.
    stages = {"input": -1, "logits": 2 * layers} | {_node(head): 2 * head.layer for head in heads}
    stages |= {f"m{layer}": 2 * layer + (not parallel) for layer in range(layers)}
    named = set(map(_node, heads))
    links = {pair: (0.0, True) for pair in product(stages, repeat=2) if not named.issuperset(pair)}
    members = {
        group.name: [_node(parse_head(name)) for name in group.heads] for group in record.mechanism_tests.groups or ()
    }
    for edge in record.mechanism_tests.edges:
        found = (edge.correlation.value if edge.correlation else 0.0, bool(edge.holds))
        links |= dict.fromkeys(product(members[edge.source], members[edge.reader]), found)
    scores = {_node(entry.head): {"score": entry.effect} for entry in record.attribution}
    width = model.network.get_input_embeddings().embedding_dim
    return {
        "cfg": {"n_layers": layers, "n_heads": model.heads_per_layer, "parallel_attn_mlp": parallel, "d_model": width},
        "nodes": {name: {"in_graph": name in stages, **scores.get(name, {})} for name in {**stages, **scores}},
        "edges": {
            f"{source}->{reader}{port}": {"score": score, "in_graph": holds}
            for (source, reader), (score, holds) in links.items()
            if stages[source] < stages[reader]
            for port in (("<q>", "<k>", "<v>") if reader in named else ("",))
        },
    }


def _node(head: Head) -> str:
    return f"a{head.layer}.h{head.number}"


def _is_parallel(model: LanguageModel, prompt: Ids) -> bool:
    """Return whether an MLP runs beside its layer's attention, so that it does not see the heads' outputs change."""
    mlp = min(model.mlps, key=lambda site: site.layer)
    own = run_prompts(model, [prompt], {}, [mlp]).activations[mlp]
    patched = run_prompts(model, [prompt], {Site("head", mlp.layer): torch.ones_like}, [mlp]).activations[mlp]
    return torch.equal(own, patched)
