"""Runs `calibration: auto` in a server: loading maps, counting pairs, and fitting in a child process."""
