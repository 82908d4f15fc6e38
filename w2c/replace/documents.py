"""The public import path of `DocumentCounts`."""

from w2c.heads.replace.documents import DocumentCounts

__all__ = ["DocumentCounts"]
