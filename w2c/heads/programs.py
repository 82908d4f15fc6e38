"""Runs head programs in the sandbox, checks what they return, and tests that they are causal."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any, Generic, Self, TypeVar

import numpy as np

from w2c.sandbox import Limits, ProgramError, Request, Sandbox

_PARSERS = ("spacy", "nltk")
IMPORTS = ("numpy", "w2c.headlib", *_PARSERS)
ENTRY_POINT = "attend"
DEFAULT_SECONDS = 20.0  # The time limit for one call of a program.
_MEMORY_MB = 2048  # A sandbox's memory limit. Programs that use a parser get a multiple of it.
_ALLOWANCE_FOR_PARSERS = 4  # They take seconds to import, and map far more address space than they use.
_PROGRAMS_PER_SANDBOX = 16  # For fewer, another one is not worth starting.
_MAX_SANDBOXES = 4  # One process checks the matrices, and cannot keep up with more.
_PREFIXES_OF_FIRST_TEXT = 48  # Causality is tested on every prefix of the first text that is shorter than this.
_CAUSAL_TOLERANCE = 1e-4  # Later tokens may move a weight by this much, which rounding could do.
WEIGHT_ROUNDING = 1e-6  # Attention weights that differ by less are equal in single precision.

Key = TypeVar("Key", bound=Hashable)


class HeadPrograms(Generic[Key]):
    """Head programs by key. One that fails in any way moves to `rejected`, with its reason, and is not run again."""

    def __init__(
        self,
        sources: Mapping[Key, str],
        *,
        causal: bool,
        seconds: float = DEFAULT_SECONDS,
        bubblewrap: bool = True,
        cores: int = 1,
        surely_causal: Callable[[str], bool] = lambda source: False,
    ) -> None:
        """Many programs are shared out among as many sandboxes as there are `cores`.

        One whose source is `surely_causal` is spared the test on prefixes, which doubles the calls.
        """
        self.sources, self.causal = sources, causal
        self.rejected: dict[Key, str] = {}
        parsers = any(parser in source for source in sources.values() for parser in _PARSERS)
        scale = _ALLOWANCE_FOR_PARSERS if parsers else 1
        count = max(1, min(len(sources) // _PROGRAMS_PER_SANDBOX, cores, _MAX_SANDBOXES))
        limits = Limits(scale * seconds, scale * _MEMORY_MB)
        self._boxes = [Sandbox(IMPORTS, limits, bubblewrap=bubblewrap) for _ in range(count)]
        self._programs: dict[Key, Any] = {}
        for (key, source), box in zip(sources.items(), itertools.cycle(self._boxes)):
            try:
                self._programs[key] = box.load_source(source)
            except ProgramError as error:
                self.rejected[key] = error.reason
            except BaseException:
                self.__exit__()
                raise
        self._known_causal = {key for key in self._programs if causal and surely_causal(sources[key])}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for box in self._boxes:
            box.close()

    @property
    def accepted(self) -> list[Key]:
        """The keys of the programs that have not failed so far."""
        return [key for key in self._programs if key not in self.rejected]

    def attend(self, tokens: Sequence[str], keys: Iterable[Key] | None = None) -> dict[Key, np.ndarray]:
        """Return the matrices (n, n), masked and normalised by row, of the programs that succeed on these tokens."""
        wanted = [key for key in (self._programs if keys is None else keys) if key not in self.rejected]
        mask = np.tri(len(tokens), dtype=np.float32) if self.causal else None
        matrices = {}
        for key, result in zip(wanted, self._results(wanted, tokens), strict=True):
            try:
                matrices[key] = _as_attention(result, len(tokens), mask)
            except ProgramError as error:
                self.rejected[key] = error.reason
        return matrices

    def _results(self, keys: Sequence[Key], tokens: Sequence[str]) -> Iterator[Any]:
        calls = [Request(self._programs[key], ENTRY_POINT, [tokens]) for key in keys]
        with ExitStack() as streams:
            own = {box: [call for call in calls if call.program.sandbox is box] for box in self._boxes}
            replies = {box: streams.enter_context(closing(box.stream(own[box]))) for box in self._boxes}
            for call in calls:
                yield next(replies[call.program.sandbox])

    def attend_checked(self, tokens: Sequence[str], cuts: Iterable[int]) -> dict[Key, np.ndarray]:
        """Return what `attend` does, but reject a decoder's program whose rows differ on prefixes of these lengths."""
        # Prefixes go first, so that a program cannot answer them from its memory of the whole text.
        unsure = [key for key in self._programs if self.causal and key not in self._known_causal]
        prefixes = [(cut, self.attend(tokens[:cut], unsure)) for cut in sorted(cuts) if 0 < cut < len(tokens)]
        matrices = self.attend(tokens)
        for cut, shorter in prefixes:
            for key in [key for key in shorter if key in matrices]:
                change = np.abs(matrices[key][:cut, :cut] - shorter[key]).max(axis=1)
                if change.max() > _CAUSAL_TOLERANCE:
                    del matrices[key]
                    self.rejected[key] = (
                        f"looks at later tokens, or is random: row {change.argmax()} changes "
                        f"when the text grows from {cut} to {len(tokens)} tokens"
                    )
        return matrices

    def ignoring_tokens(self, texts: Sequence[Sequence[str]]) -> list[Key]:
        """Return the programs whose matrix for each text stays the same when other tokens take its place."""
        ignoring, rejected = self.accepted, dict(self.rejected)
        for index, tokens in enumerate(texts):
            if not ignoring:
                break
            following = itertools.chain.from_iterable([*texts[index + 1 :], *texts])
            others = list(itertools.islice(following, len(tokens)))
            own, other = self.attend(tokens, ignoring), self.attend(others, ignoring)
            ignoring = [key for key in own if key in other and np.abs(own[key] - other[key]).max() <= WEIGHT_ROUNDING]
        self.rejected = rejected  # Joined texts are no fair test: failing on one only shows that the tokens matter.
        return ignoring


class HeadFunctions(HeadPrograms[Key]):
    """The user's own functions, under the same checks. They run in this process, and their exceptions pass through."""

    def __init__(self, functions: Mapping[Key, Callable[[list[str]], object]], causal: bool) -> None:
        super().__init__({}, causal=causal)
        self._programs = dict(functions)

    def _results(self, keys: Sequence[Key], tokens: Sequence[str]) -> Iterator[Any]:
        return (self._programs[key](list(tokens)) for key in keys)


def prefix_cuts(tokens: int, index: int) -> list[int]:
    """Return where to cut the text with this index to test causality: the first at every token, the others once."""
    if index == 0:
        return list(range(1, min(tokens, _PREFIXES_OF_FIRST_TEXT)))
    return [1 + int(index * 0.618 % 1 * (tokens - 1))]  # The golden ratio spreads the cuts evenly.


def _as_attention(result: Any, size: int, mask: np.ndarray | None) -> np.ndarray:
    """Return what a program gave as a masked matrix whose rows sum to 1, or raise ProgramError."""
    if isinstance(result, ProgramError):
        raise result
    try:
        with np.errstate(over="ignore"):
            matrix = np.asarray(result, dtype=np.float32)
    except (TypeError, ValueError, OverflowError):
        raise ProgramError("returned something other than an array of numbers") from None
    if matrix.shape != (size, size):
        found = "None" if result is None else f"shape {matrix.shape}"
        raise ProgramError(f"returned {found} for {size} tokens, instead of shape ({size}, {size})")
    lowest = matrix.min()
    if not (np.isfinite(lowest) and np.isfinite(matrix.sum())):
        raise ProgramError("returned NaN or infinity")
    if lowest < 0:
        raise ProgramError("returned a negative weight")
    if mask is not None:
        matrix = matrix * mask
    totals = matrix.sum(axis=1, keepdims=True)
    if totals.min() <= 0:
        where = "" if mask is None else ", or all of it on later tokens"
        raise ProgramError(f"put no weight in row {totals.argmin()}{where}")
    return np.asarray(matrix / totals)
