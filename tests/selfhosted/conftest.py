import json
from contextlib import ExitStack

import pytest

from tests.support import wire_formats
from tests.support.processes import (
    REPOSITORY_ROOT,
    find_free_port,
    http_client,
    is_listening,
    start_process,
    wait_until,
)


@pytest.fixture(scope="module")
def serve_model(tmp_path_factory):
    """A function that starts pydecide's server with a real model, and returns its process and upstream settings."""

    def start_server(model):
        port, config = find_free_port(), tmp_path_factory.mktemp("selfhosted") / "decide.json"
        config.write_text(json.dumps({"backends": ["crossencoder"], "options": {"crossencoder": {"model": model}}}))
        command = [REPOSITORY_ROOT / ".venv-selfhosted/bin/decide", "serve", "--config", config, "--port", str(port)]
        server, url = stack.enter_context(start_process(command)), f"http://127.0.0.1:{port}"
        wait_until(lambda: server.poll() is not None or is_listening(port), 300)
        http_client.post(
            f"{url}/v1/systemone", json=wire_formats.build_request_body("typesafe"), timeout=300
        )  # the first call loads the model
        return server, {"provider": "typesafe", "url": url, "capabilities": {"images": False, "box": False}}

    with ExitStack() as stack:
        yield start_server
