"""Translates a `Request` to an upstream's wire format, and parses its reply or error. Performs no I/O."""
