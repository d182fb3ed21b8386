"""Reads and writes request files: JSONL, CSV and xlsx."""
