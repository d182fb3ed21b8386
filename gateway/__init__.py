"""The running gateway: everything that does I/O. HANDOFF.md has the map."""

__version__ = "0.2.0"
