"""The public import path of `SuitedCounts`."""

from w2c.heads.replace.workload import SuitedCounts

__all__ = ["SuitedCounts"]
