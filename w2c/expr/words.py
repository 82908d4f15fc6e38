"""Columns of words. Networks and searches see whole-number codes, and formulas are then put back into words."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from w2c.expr.algebra import ONE, ZERO, conditional, negate, sides, simplify, weighted_sum
from w2c.expr.tree import Call, Const, Expr, Lookup, Var, call, const, is_truth, substitute, variables, walk

NO_WORD = 0  # The code of what lies before the start of a series.
MOST_CASES = 4096  # Combinations of words for which a formula is worked out.


@dataclass(frozen=True)
class Vocabulary:
    """The words of each input and output. A column of numbers has none, and where all are numbers both are empty.

    A word has one code in all columns, so that copying a code copies the word.
    """

    inputs: tuple[tuple[str, ...], ...] = ()
    outputs: tuple[tuple[str, ...], ...] = ()

    @cached_property
    def codes(self) -> dict[str, int]:
        """The code of each word, from 1."""
        words = sorted({word for column in (*self.inputs, *self.outputs) for word in column})
        return {word: code for code, word in enumerate(words, 1)}

    @cached_property
    def words(self) -> dict[float, str]:
        """The word of each code."""
        return {code: word for word, code in self.codes.items()}

    def of_input(self, index: int) -> tuple[str, ...]:
        """Return the words of an input, which has none if it holds numbers."""
        return self.inputs[index] if self.inputs else ()

    def of_output(self, index: int) -> tuple[str, ...]:
        """Return the words of an output, which has none if it holds numbers."""
        return self.outputs[index] if self.outputs else ()

    def shown(self, value: float, column: Sequence[str]) -> float | str:
        """Return the word that a code stands for, or the number itself if `column` has no words."""
        return self.words.get(value, value) if column else value


class TooManyCasesError(Exception):
    """A formula computes with the codes of so many words that it cannot be written out in them."""


class Wording:
    """Rewrites formulas over codes. `domains` holds the codes that each variable of words can take."""

    def __init__(self, vocabulary: Vocabulary, domains: Mapping[str, Sequence[int]]) -> None:
        self._vocabulary, self._domains = vocabulary, domains

    def in_words(self, expr: Expr, answers: Sequence[str] = ()) -> Expr:
        """Return an equivalent formula that only compares and copies words. `answers` are the words it may give."""
        misread = self._misread(expr, bool(answers))
        if math.prod(len(self._domains[name]) for name in misread) > MOST_CASES:
            raise TooManyCasesError
        return self._spelt(self._by_cases(expr, answers), bool(answers))

    def _is_word(self, expr: Expr) -> bool:
        return isinstance(expr, Var) and expr.name in self._domains

    def _compares_words(self, expr: Expr) -> bool:
        return (
            isinstance(expr, Call)
            and expr.op in ("eq", "ne")
            and any(map(self._is_word, expr.args))
            and all(self._is_word(arg) or isinstance(arg, Const) for arg in expr.args)
        )

    def _misread(self, expr: Expr, is_answer: bool) -> set[str]:
        """Return the variables of words whose codes are used as numbers."""
        if self._compares_words(expr) or isinstance(expr, Const) or (is_answer and self._is_word(expr)):
            return set()
        if isinstance(expr, Var):
            return variables(expr) & set(self._domains)
        branches = is_answer and isinstance(expr, Call) and expr.op == "where"
        return set().union(*(self._misread(arg, branches and place > 0) for place, arg in enumerate(expr.args)))

    def _by_cases(self, expr: Expr, answers: Sequence[str]) -> Expr:
        """Return a chain of conditions on the words, with the case that covers most of them last."""
        if not (misread := self._misread(expr, bool(answers))):
            return self._as_answer(expr, answers) if answers else expr
        name, cases = min(misread), dict[Expr, list[int]]()
        for code in self._domains[name]:
            case = self._by_cases(simplify(substitute(expr, {name: const(code)})), answers)
            cases.setdefault(case, []).append(code)
        *others, chain = sorted(cases, key=lambda case: (NO_WORD in cases[case], len(cases[case])))
        for case in reversed(others):
            tests = [call("eq", Var(name), const(code)) for code in cases[case]]
            test = tests[0] if len(tests) == 1 else call("or", *tests)
            chain = call("where", test, case, chain) if answers else conditional(test, case, chain)
        return chain

    def _as_answer(self, expr: Expr, answers: Sequence[str]) -> Expr:
        """Replace arithmetic that gives a code by conditions that end in single words."""
        if isinstance(expr, Const):  # It may be no answer's code, in a branch that the data never takes.
            codes = (self._vocabulary.codes[word] for word in answers)
            return const(min(codes, key=lambda code: abs(code - float(expr.value))))
        if self._is_word(expr):
            return expr
        if isinstance(expr, Call) and expr.op == "where":
            yes, no = (self._as_answer(arg, answers) for arg in expr.args[1:])
            return yes if yes == no else call("where", expr.args[0], yes, no)
        if test := next(filter(is_truth, walk(expr)), None):
            yes, no = (self._as_answer(simplify(_replaced(expr, test, value)), answers) for value in (ONE, ZERO))
            return yes if yes == no else call("where", test, yes, no)
        *others, chain = (const(self._vocabulary.codes[word]) for word in answers)
        result: Expr = chain
        for code in reversed(others):
            result = call("where", negate(call("ne", *sides(weighted_sum([(1, expr), (-1, code)])))), code, result)
        return result

    def _spelt(self, expr: Expr, is_word: bool) -> Expr:
        """Replace each code that stands for a word by a variable whose name is that word's string literal."""
        if isinstance(expr, Const) and is_word and expr.value in self._vocabulary.words:
            return Var(repr(self._vocabulary.words[float(expr.value)]))
        if not isinstance(expr, Call):
            return expr
        compared, branches = self._compares_words(expr), is_word and expr.op == "where"
        return Call(expr.op, tuple(self._spelt(a, compared or (branches and i > 0)) for i, a in enumerate(expr.args)))


def _replaced(expr: Expr, old: Expr, new: Expr) -> Expr:
    if expr == old or not isinstance(expr, Call | Lookup):
        return new if expr == old else expr
    args = tuple(_replaced(arg, old, new) for arg in expr.args)
    return Call(expr.op, args) if isinstance(expr, Call) else Lookup(args, expr.entries, expr.default)
