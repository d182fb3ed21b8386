"""Usage: run_at.py TIMESTAMP ARGUMENT... Runs `probity ARGUMENT...` with a wall clock that starts at TIMESTAMP."""

import runpy
import sys
import time

real_time_ns = time.time_ns
offset_ns = int(float(sys.argv.pop(1)) * 1e9) - real_time_ns()
time.time_ns = lambda: real_time_ns() + offset_ns
time.time = lambda: time.time_ns() / 1e9
runpy.run_module("probity.gateway.cli", run_name="__main__")
