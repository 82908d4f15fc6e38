"""Evidence in which a planted circuit stands in for the model."""

from dataclasses import replace

from tests.decompile.planted import gpt2, random_examples
from tests.decompile.toys import network
from w2c.decompile.circuit.evidence import Observations, observe
from w2c.decompile.circuit.forward import ForwardPass


def answers_of(circuit, rule):
    alphabet = circuit.alphabet
    model = network(gpt2(vocab_size=len(alphabet.tokens), n_positions=alphabet.positions))

    def batches(seed):
        observed = observe(model, random_examples(alphabet, 120, seed), rule)
        return [replace(batch, logits=ForwardPass(circuit, batch).logits()) for batch in observed]

    return Observations(batches(0), batches(1))
