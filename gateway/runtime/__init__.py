"""Concurrency and compression primitives, with no knowledge of decisions."""
