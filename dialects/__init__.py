"""Caller-facing codecs: parse wire requests into the IR, and serialize verified results and errors. No I/O."""
