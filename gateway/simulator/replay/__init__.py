"""Answers from a journal export, for `probity simulate --replay`."""
