"""The library that the circuit programs of `explain` import. It builds on `w2c.headlib` and needs only numpy."""

from w2c.circuitlib.editing import inputs_of, parts_of, writes_of
from w2c.circuitlib.neurons import between, favours, multiple_of, multiples, neuron, numbers, word_class, words
from w2c.circuitlib.operators import copy, difference, first_letter, larger, lookup, near, next_in_list
from w2c.circuitlib.relations import *  # noqa: F403  (so that a new relation needs no line here)
from w2c.circuitlib.relations import RELATIONS
from w2c.circuitlib.running import heads_of, neurons_of, run_circuit, trace_circuit

__all__ = ["copy", "difference", "first_letter", "larger", "lookup", "near", "next_in_list"]
__all__ += ["between", "favours", "multiple_of", "multiples", "neuron", "numbers", "word_class", "words"]
__all__ += ["heads_of", "inputs_of", "neurons_of", "parts_of", "run_circuit", "trace_circuit", "writes_of"]
__all__ += list(RELATIONS)
