"""Whether two D-RASP programs predict the same: by their text, by trying every input, or else by a search."""

import ast
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from w2c.check.domains import Case, TokenDomain
from w2c.check.proof import TOO_MANY, UNKNOWN_SCORING, Proof
from w2c.check.search import agreement_margin, search
from w2c.decompile.circuit.predictions import decide, supervised_logits
from w2c.decompile.measure import prediction_text
from w2c.drasp.learnt import FILE_NAME as LEARNT
from w2c.runs.store import read_arrays
from w2c.sandbox import LoadedProgram
from w2c.tasks.tokens.base import Alphabet, Decision, Example

# In tokens: what a search may spend, what trying every input may, and what each input costs beyond its length. With no
# network to run, these take a few seconds.
BUDGET, EXHAUST, OVERHEAD = 150_000, 1_000_000, 20


class ProgramPair(NamedTuple):
    """Two programs over one alphabet, and what to call them."""

    programs: tuple[LoadedProgram, LoadedProgram]
    names: tuple[str, str]
    rule: Decision
    alphabet: Alphabet

    def compare(self, domains: Sequence[TokenDomain], starts: Sequence[Example], rng: Generator) -> Proof:
        """Prove the programs equal on all the domains, or find an input on which they differ."""
        if _is_same_code(*self.programs):
            return Proof(status="proved", covers="The two have the same code and learnt numbers.", method="same code")
        covered, tried = [], 0
        for domain in domains:
            found = search(
                domain,
                lambda cases, domain=domain: self._margins(domain, cases),  # type: ignore[misc]
                rng,
                budget=BUDGET,
                starts=filter(domain.holds, map(domain.case, starts)),
                keep=1,
                exhaust=EXHAUST,
                overhead=OVERHEAD,
            )
            if found.failures:
                example = domain.example(found.failures[0])
                covers = f"They differ on an input of length {example.length}."
                method = "enumeration" if found.complete else "search"
                return Proof(status="refuted", covers=covers, method=method, counterexample=self._described(example))
            if found.complete:
                covered.append(f"all {found.tried:,} {domain.description}")
            tried += found.tried
        if (complete := len(covered) == len(domains)) and all(domain.knows_scoring for domain in domains):
            covers = f"They predict the same on {', and on '.join(covered)}."
            return Proof(status="proved", covers=covers, method="enumeration")
        covers = f"They agree on the {tried:,} inputs that were tried, but {UNKNOWN_SCORING if complete else TOO_MANY}."
        return Proof(status="undecided", covers=covers, method="search")

    def _logits(self, examples: Sequence[Example]) -> list[tuple[np.ndarray, ...]]:
        results = [program.map("run", [example.key for example in examples]) for program in self.programs]
        outputs = len(self.alphabet.output_names)
        return [
            tuple(supervised_logits(result, example, outputs) for result in both)
            for example, *both in zip(examples, *results, strict=True)
        ]

    def _margins(self, domain: TokenDomain, cases: Sequence[Case]) -> list[float]:
        margins = []
        for start in range(0, len(cases), 64):  # Few enough logits are in flight at once.
            logits = self._logits([domain.example(case) for case in cases[start : start + 64]])
            margins += [agreement_margin(first, second, self.rule) for first, second in logits]
        return margins

    def _described(self, example: Example) -> dict[str, object]:
        positions = [position for position, flag in enumerate(example.supervised) if flag]
        rows = zip(positions, *(decide(logits, self.rule) for logits in self._logits([example])[0]), strict=True)
        position, *predictions = next(row for row in rows if row[1] != row[2])
        return {
            "input": " ".join(self.alphabet.tokens[token_id] for token_id in example.input_ids),
            "input_ids": list(example.input_ids),
            "position_offset": example.position_offset,
            "position": position,
            **{name: prediction_text(one, self.alphabet) for name, one in zip(self.names, predictions, strict=True)},
        }


def _is_same_code(first: LoadedProgram, second: LoadedProgram) -> bool:
    """Return whether two programs differ in nothing but their comments, docstrings and layout."""

    def content(program: LoadedProgram) -> object:
        tree, learnt = ast.parse(program.source), program.path.parent / LEARNT
        code = [ast.dump(node) for node in tree.body[ast.get_docstring(tree) is not None :]]
        arrays = read_arrays(learnt) if learnt.is_file() else {}
        return code, {name: (array.dtype, array.shape, array.tobytes()) for name, array in arrays.items()}

    return content(first) == content(second)
