"""Scores circuit programs on the test prompts of an `explain` run, as `program=` would, but with shared model passes.

Run it as `python -m scripts.explain.score RUN PROGRAM... --out FOLDER`.
"""

import argparse
import json
from pathlib import Path

import w2c
from w2c.runs.writing import write_atomic


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("programs", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    scores = w2c.score_programs(options.run, options.programs, run_model=True)
    result = {
        score.path.name: {"verdict": score.verdict, "criteria": [one.model_dump() for one in score.criteria]}
        for score in scores
    }
    write_atomic(options.out / "result.json", json.dumps(result))


if __name__ == "__main__":
    main()
