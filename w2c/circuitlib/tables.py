"""Lookup tables, which give for each next token the keys that the model links with it, separated by spaces.

A key has one of three forms. At each position the first form that matches decides.

- `capital+France` is two words. It matches at the later one, however far apart they stand.
- `skaters` is a word. If it has several tokens, it matches at the last.
- `<noun>s` is a class: any other noun that ends in "s". The longest ending wins, and `<noun>` is every noun.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

Table = Mapping[str, str]


def pair_key(earlier: str, later: str) -> str:
    """Return the table key that needs both words in the prompt, such as `capital+France`."""
    return f"{earlier}+{later}"


def class_keys(word: str, tag: str) -> list[str]:
    """Return the keys of all the classes that hold this word, from the longest ending to none."""
    return [f"<{tag}>{word[start:]}" for start in range(len(word) + 1)]


def word_starts(tokens: Sequence[str], tags: Sequence[str]) -> list[int]:
    """Return where the word of each token begins. Digits, and scripts without case or spaces, are never joined."""
    starts: list[int] = []
    for at, (token, tag) in enumerate(zip(tokens, tags, strict=True)):
        continues = tag == "word_piece" and token[0].lower() != token[0].upper()
        starts.append(starts[-1] if continues else at)
    return starts


def matches(tokens: Sequence[str], tags: Sequence[str], table: Table) -> Iterator[list[str]]:
    """Yield, for each position, the next tokens that `table` gives there."""
    outputs, has_pairs = _by_key(tuple(table.items()))
    earlier: list[str] = []
    for at, start in enumerate(word_starts(tokens, tags)):
        word = "".join(tokens[start : at + 1]).strip()
        pairs = [pair_key(*two) for other in reversed(earlier) for two in ((other, word), (word, other))]
        keys = (*pairs, word, tokens[at].strip(), *class_keys(word, tags[start]))
        yield next((outputs[key] for key in keys if key in outputs), [])
        if has_pairs:
            earlier.append(word)


@lru_cache(maxsize=8)
def _by_key(entries: tuple[tuple[str, str], ...]) -> tuple[dict[str, list[str]], bool]:
    outputs: dict[str, list[str]] = {}
    for output, keys in entries:
        for key in dict.fromkeys(keys.split()):
            outputs.setdefault(key, []).append(output)
    return outputs, any("+" in key[1:-1] for key in outputs)
