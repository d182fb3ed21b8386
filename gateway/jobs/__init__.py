"""Runs a file of requests through the pipeline, with retries, resumption and cached answers."""
