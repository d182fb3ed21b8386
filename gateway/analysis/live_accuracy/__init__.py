"""Scores the journal's decisions against their labels, in memory that does not grow with the journal."""
