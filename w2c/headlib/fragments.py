"""Handles byte-level tokens that hold only part of a UTF-8 character. Programs see such a byte spelt as `<0xE2>`."""

import codecs
import re
from collections.abc import Sequence

_BYTE = re.compile(r"<0x([89A-F][0-9A-F])>")
_ESCAPED = re.compile("[\udc80-\udcff]")  # What Python's `surrogateescape` makes of a byte that is no character.
_LONGEST_CHARACTER = 4  # A UTF-8 character has at most this many bytes.


def spell_bytes(data: bytes) -> str:
    """Decode `data` as UTF-8, spelling out each byte that is not part of a whole character."""
    return _ESCAPED.sub(lambda byte: f"<0x{ord(byte[0]) - 0xDC00:02X}>", data.decode("utf-8", "surrogateescape"))


def readings(tokens: Sequence[str]) -> list[str]:
    """Return the text that each token adds, where a split character belongs to the token that completes it.

    A token that completes no character reads as a letter or a symbol, by the Unicode range that its bytes begin.
    """
    if not any("<0x" in token for token in tokens):
        return list(tokens)
    decoder, found = codecs.getincrementaldecoder("utf-8")("replace"), []
    for token in tokens:
        if not _BYTE.search(token):
            decoder.reset()
            found.append(token)
            continue
        parts = enumerate(_BYTE.split(token))
        text = decoder.decode(b"".join(bytes.fromhex(p) if at % 2 else p.encode("utf-8", "replace") for at, p in parts))
        if not text.strip() and (pending := decoder.getstate()[0]):
            first = pending.ljust(_LONGEST_CHARACTER, b"\x80").decode("utf-8", "replace")[0]
            text += "ª" if first.isalpha() or pending == b"\xe0" else "\ufffd"
        found.append(text)
    return found
