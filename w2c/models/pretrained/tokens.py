"""The one place where text becomes token ids, and ids become the strings that programs read."""

import hashlib
import itertools
import json
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cache, cached_property
from typing import Any

from jinja2 import TemplateError

from w2c.headlib.fragments import spell_bytes
from w2c.runs.errors import UserError
from w2c.tasks.chat import chat_messages
from w2c.tasks.text import TextTask, fingerprint

_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
# Its ids show how a tokenizer treats case, accents, digits, spaces and other scripts. Stored fingerprints depend on it.
_PROBE = "The Café's 12345 doors,  re-opened:\n\tstraße ﬁve ДОМ 東京!"
# The date that a chat template gets when it asks for today's, so that a seed gives the same tokens on every day.
# It is the one that Llama 3's templates fall back on.
_TEMPLATE_DATE = datetime(2024, 7, 26)
_DATE_CODES = "".join(
    f"|replace('%{code}', '{_TEMPLATE_DATE.strftime(f'%{code}')}')" for code in "aAbBcdDeFHIjmMpSTwxXyY"
)
# Templates are given only plain data, so their function for the date is redefined in their own language.
_STOPPED_CLOCK = "{% macro strftime_now(format) %}{{ format|replace('%-', '%')" + _DATE_CODES + " }}{% endmacro %}"


def ids_fingerprint(ids: Sequence[int]) -> str:
    """Return a short hash of token ids, by which a run remembers what the model read of a document."""
    return fingerprint(" ".join(map(str, ids)))


def check_told_apart(documents: int, distinct: int, needed: int, task: TextTask) -> None:
    """Refuse a text if too few of its `documents` are `distinct` once they are cut to the task's `max_tokens`."""
    if distinct < needed <= documents:
        left = "all share" if distinct == 1 else f"make only {distinct} different texts in"
        raise UserError(
            f"The {documents} documents of {task.name} {left} their first {task.max_tokens} tokens, which are all that "
            "the model reads. Raise task.max_tokens, or cut the common opening from the file."
        )


class Tokenizer:
    """A Hugging Face tokenizer with a fixed policy for the special tokens around a text."""

    def __init__(self, backend: Any, *, causal: bool, bos: str, vocabulary: int) -> None:
        """Wrap the transformers tokenizer `backend`, for a model that has weights for `vocabulary` tokens."""
        self.backend, self._vocabulary = backend, vocabulary
        self._special = set(backend.all_special_ids)
        self._word_pieces = type(backend.backend_tokenizer.model).__name__ == "WordPiece"
        self._strings: dict[tuple[int, bool], str] = {}
        self.names_bytes = True  # If False, a part of a character is spelt U+FFFD, as some stored programs expect.
        self.opening: list[int] = []
        self.closing: list[int] = []
        if not causal:
            self.opening, self.closing = [backend.cls_token_id], [backend.sep_token_id]
        elif bos != "never":
            # Keep what the tokenizer puts before a text. What it puts after would part the text from its next token.
            marked = backend("a", return_special_tokens_mask=True)
            self.opening = marked.input_ids[: sum(itertools.takewhile(bool, marked.special_tokens_mask))]
            if bos == "always" and not self.opening:
                self.opening = [backend.bos_token_id]
        if None in self.opening + self.closing:
            raise UserError("The model's tokenizer has no token to start a text with (BOS, or [CLS] and [SEP]).")

    def starts_like_any(self, ids: Sequence[int], others: Iterable[Sequence[int]]) -> bool:
        """Return whether `ids` and one of `others` have the same tokens, as far as the shorter of the two was read."""
        ends = ((other, min(len(ids), len(other)) - len(self.closing)) for other in others)
        return any(tuple(ids[:end]) == tuple(other[:end]) for other, end in ends)

    @property
    def fewest(self) -> int:
        """The length of the shortest document worth scoring: two tokens, and the special ones."""
        return 2 + len(self.opening) + len(self.closing)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the vocabulary, the merges and the ids of a fixed text. The files' layout does not change it."""
        merges = json.loads(self.backend.backend_tokenizer.to_str())["model"].get("merges", [])
        probe = self.backend(_PROBE, add_special_tokens=False, verbose=False).input_ids
        content = [sorted(self.backend.get_vocab().items()), merges, probe]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]

    def encode(self, text: str, max_tokens: int | None = None) -> list[int]:
        """Return the token ids of the start of `text`, to which w2c applies no Unicode normalisation.

        Special tokens, and those of a chat template, count towards `max_tokens`.
        """
        if messages := chat_messages(text):
            text = self._lay_out(messages)
        ids = self.backend(text, add_special_tokens=False, verbose=False).input_ids
        if ids[: len(self.opening)] == self.opening:
            ids = ids[len(self.opening) :]
        room = None if max_tokens is None else max_tokens - len(self.opening) - len(self.closing)
        ids = [*self.opening, *ids[:room], *self.closing]
        if (highest := max(ids, default=0)) >= self._vocabulary:
            raise UserError(f"The text holds the token {self._spell(highest)!r}, for which the model has no weights.")
        return ids

    def strings(self, ids: Sequence[int]) -> list[str]:
        """Return each token's text, with a leading space where it starts a word, and special tokens by name."""
        keys = [(token, self.names_bytes) for token in ids]
        for key in keys:
            if key not in self._strings:
                self._strings[key] = self._spell(key[0])
        return [self._strings[key] for key in keys]

    def _lay_out(self, messages: list[dict[str, str]]) -> str:
        if self.backend.chat_template is None:
            raise UserError('The text holds conversations, but the tokenizer has no chat template. Use a field "text".')
        template = self.backend.get_chat_template()
        template = _STOPPED_CLOCK + template if "strftime_now" in template else template
        try:
            return str(self.backend.apply_chat_template(messages, chat_template=template, tokenize=False))
        except TemplateError as error:
            start = messages[0]["content"][:40]
            raise UserError(f"The chat template refuses the conversation that starts {start!r}: {error}") from None

    def _spell(self, token: int) -> str:
        """Return a token's text in the same form for WordPiece, SentencePiece and byte-level vocabularies."""
        piece: str = self.backend.convert_ids_to_tokens(token) or "<unk>"
        if token in self._special:
            return piece
        if self._word_pieces:
            return piece[2:] if piece.startswith("##") else f" {piece}"
        if byte := _BYTE.fullmatch(piece):
            return self._from_bytes(bytes.fromhex(byte[1]))
        if "▁" in piece:  # SentencePiece drops this mark when it decodes a token alone.
            return piece.replace("▁", " ")
        text = str(self.backend.decode([token], clean_up_tokenization_spaces=False))
        if "\ufffd" in text and "\ufffd" not in piece:
            return self._from_bytes(bytes(_byte_values()[letter] for letter in piece))
        return text

    def _from_bytes(self, data: bytes) -> str:
        return spell_bytes(data) if self.names_bytes else data.decode("utf-8", "replace")


@cache
def _byte_values() -> dict[str, int]:
    """Return the byte that each letter of a byte-level vocabulary stands for."""
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    return {letter: byte for byte, letter in bytes_to_unicode().items()}
