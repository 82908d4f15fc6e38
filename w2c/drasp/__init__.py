"""D-RASP, the language of decompiled transformers (arXiv 2602.08857), with an interpreter that needs only numpy.

`nodes.py` defines its four statements, `program.py` runs them, and `printer.py` writes them as `program.py` files.
"""

from w2c.drasp.learnt import Learnt
from w2c.drasp.nodes import aggregate, distance, element_wise_op, pos, project, select, token
from w2c.drasp.operators import (
    add,
    balance,
    combine,
    count_from,
    difference,
    equal,
    exists,
    for_all,
    harden,
    pair_sum,
    sharpen,
    subtract,
    times,
)
from w2c.drasp.program import Program
from w2c.drasp.tensors import table

__all__ = [
    "Learnt",
    "Program",
    "add",
    "aggregate",
    "balance",
    "combine",
    "count_from",
    "difference",
    "distance",
    "element_wise_op",
    "equal",
    "exists",
    "for_all",
    "harden",
    "pair_sum",
    "pos",
    "project",
    "select",
    "sharpen",
    "subtract",
    "table",
    "times",
    "token",
]
