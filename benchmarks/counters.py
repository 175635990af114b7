"""Counts of launches, waits and bytes, under the name that scripts import."""

from tests.support.counters import count

__all__ = ["count"]
