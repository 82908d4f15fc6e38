"""One class name means one thing."""

import ast
from collections import Counter
from pathlib import Path

# Stored configs name these classes, or journals hash their text, so neither of a pair can be renamed.
STORED = {"DocumentCounts", "Example", "InMemory"}


def test_no_two_classes_share_a_name():
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in Path(__file__).parents[1].glob("w2c/**/*.py"))
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert {name for name, count in names.items() if count > 1} == STORED
