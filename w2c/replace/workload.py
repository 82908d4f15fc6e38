"""`SuitedCounts` is another public name of `DocumentCounts`."""

from w2c.heads.replace.documents import DocumentCounts as SuitedCounts

__all__ = ["SuitedCounts"]
