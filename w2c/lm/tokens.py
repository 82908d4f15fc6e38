"""The one place where text becomes token ids, and ids become the strings that programs read."""

import hashlib
import json
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from w2c.runs.errors import UserError
from w2c.tasks.text import fingerprint

_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
# Its ids show how a tokenizer treats case, accents, digits, spaces and other scripts. Stored fingerprints depend on it.
_PROBE = "The Café's 12345 doors,  re-opened:\n\tstraße ﬁve ДОМ 東京!"


def ids_fingerprint(ids: Sequence[int]) -> str:
    """A short hash by which a run remembers what the model read of a document."""
    return fingerprint(" ".join(map(str, ids)))


class Tokenizer:
    """A Hugging Face tokenizer with a fixed policy for the special tokens around a text."""

    def __init__(self, backend: Any, *, causal: bool, bos: str) -> None:
        self.backend = backend
        self._special = set(backend.all_special_ids)
        self._word_pieces = type(backend.backend_tokenizer.model).__name__ == "WordPiece"
        self._strings: dict[int, str] = {}
        self.opening: list[int] = []
        self.closing: list[int] = []
        if not causal:
            self.opening, self.closing = [backend.cls_token_id], [backend.sep_token_id]
        elif bos == "always" or (bos == "auto" and backend("a").input_ids[:1] == [backend.bos_token_id]):
            self.opening = [backend.bos_token_id]
        if None in self.opening + self.closing:
            raise UserError("The model's tokenizer has no token to start a text with (BOS, or [CLS] and [SEP]).")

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
        """The ids of the start of `text`. Special tokens count towards `max_tokens`."""
        ids = self.backend(text, add_special_tokens=False, verbose=False).input_ids
        if self.opening and ids[:1] == self.opening:
            ids = ids[1:]
        room = None if max_tokens is None else max_tokens - len(self.opening) - len(self.closing)
        return [*self.opening, *ids[:room], *self.closing]

    def strings(self, ids: Sequence[int]) -> list[str]:
        """Each token's text, with a leading space where it starts a word, and special tokens by name."""
        for new in set(ids) - self._strings.keys():
            self._strings[new] = self._spell(new)
        return [self._strings[token] for token in ids]

    def _spell(self, token: int) -> str:
        piece: str = self.backend.convert_ids_to_tokens(token) or "<unk>"
        if token in self._special:
            return piece
        if self._word_pieces:
            return piece[2:] if piece.startswith("##") else f" {piece}"
        if byte := _BYTE.fullmatch(piece):
            return bytes.fromhex(byte[1]).decode("utf-8", "replace")
        if "▁" in piece:  # SentencePiece drops this mark when it decodes a token alone.
            return piece.replace("▁", " ")
        return str(self.backend.decode([token], clean_up_tokenization_spaces=False))
