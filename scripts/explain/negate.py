"""Negates what the neurons of an `explain` run's program write, and compiles that edit into the model.

Run it as `python -m scripts.explain.negate RUN --out FOLDER`.
"""

import argparse
import json
from pathlib import Path

import w2c
from w2c.runs.writing import write_atomic
from w2c.tasks.text import TextFile

_PARAGRAPH = 300  # Shorter lines, such as headings, are left out.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--text", type=Path, help="the text on which to measure perplexity (default: the bundled one)")
    options = parser.parse_args()
    source = (options.run / "program.py").read_text(encoding="utf-8")
    write_atomic(edit := options.out / "negated.py", source.replace("+ neurons", "- neurons"))
    text = TextFile(path=options.text, min_characters=_PARAGRAPH) if options.text else None
    run = w2c.compile_program(edit, text, base=options.run, run_dir=options.out / "run", overwrite=True)
    write_atomic(options.out / "result.json", json.dumps(run.metrics))


if __name__ == "__main__":
    main()
