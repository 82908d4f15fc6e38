"""Tries the program of an `explain` run on model-written prompts of kinds that it may never have seen.

Run it as `python -m scripts.explain.transfer ioi RUN --out FOLDER`, or with `agreement`.
"""

import argparse
import json
from collections.abc import Iterator
from itertools import permutations, product
from pathlib import Path

import numpy as np

from w2c.explain import record as files
from w2c.explain.output.scoring import IMPORTS, CircuitProgram
from w2c.explain.record import ExplainRecord, HeldOutTrials
from w2c.models.pretrained.prompts import candidate_logits
from w2c.runs.store import load_run
from w2c.runs.writing import write_atomic
from w2c.sandbox import Sandbox

Prompt = tuple[str, str, str, str]  # Its kind, its text, the answer and the wrong answer.

PROMPTS_OF_A_KIND = 60
_NAMES = ("Anna", "Mike", "Laura", "Peter", "Susan", "James", "Emma", "David", "Kate", "Paul")
_WORDINGS = (
    "When {a} and {b} went to the store, {b} gave a drink to",
    "{a} met {b} at the store. {b} gave a drink to",
    "{b} met {a} at the store. {b} gave a drink to",
)
_NOUNS = {
    "usual nouns": {one: f"{one}s" for one in ("author", "driver", "pilot", "teacher", "farmer", "minister", "guard")},
    "new nouns": {one: f"{one}s" for one in ("lawyer", "nurse", "painter", "student", "soldier", "banker", "clerk")},
    "irregular nouns": {"man": "men", "woman": "women", "child": "children", "person": "people", "mouse": "mice"},
}
# The other noun always has the opposite number. The first four kinds are those of agreement.jsonl.
_CONSTRUCTIONS = {
    "prepositional": "The {subject} near the {other}",
    "subject relative": "The {subject} that admired the {other}",
    "object relative": "The {subject} that the {other} admired",
    "sentential complement": "The {other} said that the {subject}",
    "unseen: reduced relative": "The {subject} the {other} admired",
    "unseen: participle": "The {subject} sitting beside the {other}",
    "unseen: two phrases": "The {subject} in front of the house of the {other}",
    "unseen: fronted phrase": "According to the {other}, the {subject}",
    "unseen: possessive": "The {subject} from the {other}'s village",
}


def ioi_prompts() -> Iterator[Prompt]:
    for wording, (a, b) in product(_WORDINGS, permutations(_NAMES, 2)):
        yield wording.format(a="Anna", b="Mike"), wording.format(a=a, b=b), f" {a}", f" {b}"


def agreement_prompts() -> Iterator[Prompt]:
    for (kind, frame), (words, plurals) in product(_CONSTRUCTIONS.items(), _NOUNS.items()):
        for subject, other in permutations(plurals, 2):
            yield f"{kind}, {words}", frame.format(subject=subject, other=plurals[other]), " is", " are"
            yield f"{kind}, {words}", frame.format(subject=plurals[subject], other=other), " are", " is"


BEHAVIOURS = {"ioi": ioi_prompts, "agreement": agreement_prompts}


def accuracies(folder: Path, prompts: list[Prompt]) -> list[dict[str, object]]:
    """Return how often model and program are right on each kind. A tie is wrong, and seen prompts are left out."""
    run, random, rows = load_run(folder), np.random.default_rng(0), list[dict[str, object]]()
    model, seen = ExplainRecord.of(run).model.reopen(run, "cpu"), set(HeldOutTrials.read(folder / files.TRIALS).used)
    encode = model.tokenizer.encode
    with Sandbox(IMPORTS) as box:
        program = CircuitProgram(box, (folder / files.PROGRAM).read_text(encoding="utf-8"), model)
        for kind in dict.fromkeys(one[0] for one in prompts):
            own = [one for one in prompts if one[0] == kind and tuple(encode(one[1])) not in seen]
            own = [own[at] for at in random.permutation(len(own))[:PROMPTS_OF_A_KIND]]
            texts = [tuple(encode(text)) for _, text, *_ in own]
            real = candidate_logits(model, texts, [(encode(one[2])[-1], encode(one[3])[-1]) for one in own])
            scores = zip(program.scores(texts), own, strict=True)
            predicted = [[found.get(token, 0.0) for token in one[2:]] for found, one in scores]
            by_model, by_program = (np.mean(np.diff(one) < 0) for one in (real, predicted))
            rows.append({"kind": kind, "prompts": len(own), "model": by_model, "program": by_program})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("behaviour", choices=BEHAVIOURS)
    parser.add_argument("run", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    rows = accuracies(options.run, list(BEHAVIOURS[options.behaviour]()))
    write_atomic(options.out / "result.json", json.dumps(rows))


if __name__ == "__main__":
    main()
