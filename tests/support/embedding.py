"""Helpers for tests of Probity inside a host program: the Python clients and the mounted application."""

import asyncio
import gc
import json
import logging
import os
import random
import signal
import sys
import threading
from contextlib import closing, contextmanager

from prometheus_client import REGISTRY
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.support import wire_formats
from tests.support.cli import run_cli
from tests.support.harness import build_alias, build_config, build_target
from tests.support.processes import serve_in_thread, wait_until, write_config

CALL_COST = 0.0001


def read_process_state():
    """Return the process-wide settings that an embedded gateway must not change."""
    loggers = map(logging.getLogger, ("", "probity", "python_multipart"))
    with closing(asyncio.new_event_loop()) as loop:
        event_loop_type = type(loop)
    return {
        "loggers": [(logger.level, list(logger.handlers), logger.propagate) for logger in loggers],
        "signals": {number: signal.getsignal(number) for number in signal.valid_signals()},
        "event_loop_type": event_loop_type,
        "gc": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "random_state": random.getstate(),
        "switch_interval": sys.getswitchinterval(),
        "environment": dict(os.environ),
        "metrics": {family.name for family in REGISTRY.collect()},
    }


class ScriptedUpstream:
    """A TypeSafe upstream. It holds a call whose state starts with `hold` until `release_event` is set."""

    def __init__(self):
        self.in_flight_count, self.release_event = 0, threading.Event()
        self.reset()

    def reset(self):
        self.release_event.set()
        wait_until(lambda: not self.in_flight_count)
        self.release_event.clear()
        self.states, self.max_in_flight_count = [], 0
        self.error_statuses = []
        """The statuses of the next responses."""

    async def respond(self, request):
        body = await request.json()
        self.states.append(body["state"])
        if self.error_statuses:
            return JSONResponse({}, self.error_statuses.pop(0))
        self.in_flight_count += 1
        self.max_in_flight_count = max(self.max_in_flight_count, self.in_flight_count)
        while body["state"].startswith("hold") and not (self.release_event.is_set() or await request.is_disconnected()):
            await asyncio.sleep(0.005)
        self.in_flight_count -= 1
        return JSONResponse(wire_formats.build_response_body("typesafe", body))


@contextmanager
def serve_scripted_upstream():
    upstream = ScriptedUpstream()
    routes = [Route(wire_formats.PATHS["typesafe"], upstream.respond, methods=["POST"])]
    with serve_in_thread(Starlette(routes=routes)) as upstream.url:
        try:
            yield upstream
        finally:
            upstream.release_event.set()


def write_client_config(directory, url, **sections):
    alias = build_alias(build_target("typesafe", usd_per_million_input_tokens=1), max_attempts=1)
    return write_config(directory / "probity.yaml", build_config({"m": alias}, url, **sections))


def build_request(state=wire_formats.TEXT):
    return wire_formats.build_request_body("typesafe", content=state)


def read_spend_rows(directory):
    return json.loads(run_cli("spend", "--by", "key", "--json", cwd=directory).stdout)["rows"]
