"""Write inputs and targets for the seven published toy transformers, as files for `task=sequences`.

Four of the models are Callum McDougall's (callummcdougall/ARENA_2.0), modular addition is Neel Nanda's
(neelnanda-io/Grokking), and the pizza and the clock are by Zhong, Liu, Tegmark and Andreas (fjzzq2002/pizza). The
brackets are from the data published with that model; the other inputs are drawn here.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from scripts.reproduce.jobs import RESULT
from w2c.runs.store import strict_json
from w2c.runs.writing import write_atomic

SEQUENCES = 3000  # What `decompile` takes by default for training, validation and test together.
MODULUS, PIZZA_MODULUS = 113, 59

Record = dict[str, Any]


def sorted_list(rng: np.random.Generator) -> Record:
    values = rng.permutation(51)[:10].tolist()
    return {"input_ids": [*values, 51, *sorted(values)], "target": [*[None] * 10, *sorted(values), None]}


def first_unique(rng: np.random.Generator) -> Record:
    word = rng.integers(10, size=19).tolist()
    answers = [next((one for one in word[:end] if word[:end].count(one) == 1), 10) for end in range(1, 20)]
    return {"input_ids": [10, *word], "target": [None, *answers]}


def cumsum(rng: np.random.Generator) -> Record:
    values = rng.integers(-5, 6, size=20)
    return {"input_ids": (values % 11).tolist(), "target": (np.sign(values.cumsum()) + 1).tolist()}


def modular_addition(rng: np.random.Generator) -> Iterator[Record]:
    for pair in rng.permutation(MODULUS**2)[:SEQUENCES].tolist():
        a, b = divmod(pair, MODULUS)
        yield {"input_ids": [a, b, MODULUS], "target": [None, None, (a + b) % MODULUS]}


def pairs(rng: np.random.Generator) -> Iterator[Record]:
    for pair in rng.permutation(PIZZA_MODULUS**2)[:SEQUENCES].tolist():
        a, b = divmod(pair, PIZZA_MODULUS)
        yield {"input_ids": [a, b], "target": [None, (a + b) % PIZZA_MODULUS]}


def brackets(path: Path) -> Iterator[Record]:
    for text, balanced in json.loads(path.read_text(encoding="utf-8")):
        ids = [0, *(3 if bracket == "(" else 4 for bracket in text), 2]
        yield {"input_ids": ids, "target": [int(balanced), *[None] * (len(ids) - 1)]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("brackets", type=Path, help="brackets_data.json")
    parser.add_argument("--out", type=Path, required=True)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    files = {draw.__name__: [draw(rng) for _ in range(SEQUENCES)] for draw in (sorted_list, first_unique, cumsum)}
    files |= {"modular_addition": list(modular_addition(rng)), "brackets": list(brackets(options.brackets))}
    files["pizza"] = files["clock"] = list(pairs(rng))
    for name, records in files.items():
        write_atomic(options.out / f"{name}.jsonl", "".join(json.dumps(record) + "\n" for record in records))
    write_atomic(options.out / RESULT, strict_json({name: len(records) for name, records in files.items()}))


if __name__ == "__main__":
    main()
