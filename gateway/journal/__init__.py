"""The journal of decisions: its entry format, storage, rollups and queries."""
