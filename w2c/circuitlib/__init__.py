"""The vocabulary that `explain`'s programs are written in, on top of `w2c.headlib`. It needs numpy alone."""

from w2c.circuitlib.outputs import copy, difference, first_letter, larger, lookup, near, next_in_list
from w2c.circuitlib.running import heads_of, run_circuit, trace_circuit
from w2c.circuitlib.variables import (
    fetched_query,
    just_after,
    just_before,
    key_equals,
    key_has,
    looked_at,
    query_has,
)

__all__ = [
    "copy",
    "difference",
    "fetched_query",
    "first_letter",
    "heads_of",
    "just_after",
    "just_before",
    "key_equals",
    "key_has",
    "larger",
    "looked_at",
    "lookup",
    "near",
    "next_in_list",
    "query_has",
    "run_circuit",
    "trace_circuit",
]
