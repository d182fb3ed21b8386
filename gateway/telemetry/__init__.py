"""Logs, metrics and traces. They are built from a `RequestSummary`, which holds no key and no content."""
