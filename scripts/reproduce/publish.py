"""Writing the tables and figures: to the results folder, and on request into the docs."""

import re
from collections.abc import Mapping
from pathlib import Path

from w2c.report.table import Table, markdown_text
from w2c.runs.writing import write_atomic

_BLOCK = re.compile(r"(<!-- table: (\S+) -->\n).*?(<!-- /table -->)", re.DOTALL)


def write_outputs(outputs: Mapping[str, Table | bytes | str], folder: Path) -> None:
    for name, output in outputs.items():
        if isinstance(output, bytes):
            write_atomic(folder / f"{name}.png", output)
        elif isinstance(output, str):
            write_atomic(folder / f"{name}.md", output)
        else:
            write_atomic(folder / f"{name}.md", f"## {markdown_text(output.title)}\n\n{output.to_markdown()}")
            write_atomic(folder / f"{name}.csv", output.to_csv())
            write_atomic(folder / f"{name}.tex", output.to_latex())


def update_docs(outputs: Mapping[str, Table | bytes | str], root: Path) -> list[str]:
    """Fill each `<!-- table: NAME -->` block and `figures/NAME.png` that a page has; return the names left over."""
    placed = set()

    def fill(block: re.Match[str]) -> str:
        output = outputs.get(block[2])
        if not isinstance(output, Table | str):
            return block[0]
        placed.add(block[2])
        return f"{block[1]}{output if isinstance(output, str) else output.to_markdown()}{block[3]}"

    for page in [*root.glob("README.md"), *sorted((root / "docs").glob("*.md"))]:
        text = page.read_text(encoding="utf-8")
        if (filled := _BLOCK.sub(fill, text)) != text:
            write_atomic(page, filled)
        for name, output in outputs.items():
            if isinstance(output, bytes) and f"figures/{name}.png" in text:
                write_atomic(root / "docs" / "figures" / f"{name}.png", output)
                placed.add(name)
    return [name for name in outputs if name not in placed]
