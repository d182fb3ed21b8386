"""Peak memory for a request with a large image."""

import json

import psutil
import pytest

from tests.support import wire_formats
from tests.support.harness import build_alias, build_config, build_target
from tests.support.images import build_image, build_image_fields
from tests.support.processes import (
    PROBITY_COMMAND,
    http_client,
    start_gateway_process,
)

PATH, BODY = wire_formats.PATHS["typesafe"], wire_formats.build_request_body("typesafe")


@pytest.mark.slow
@pytest.mark.skipif(not psutil.LINUX, reason="reads /proc")
@pytest.mark.parametrize(("caller", "provider"), [("openai", "openai"), ("gemini", "openai"), ("multipart", "gemini")])
def test_a_20_mb_image_takes_at_most_four_times_its_size(tmp_path, simulator, caller, provider):
    image = build_image(size=(4470, 4470))
    with start_gateway_process(
        tmp_path, build_config({"m": build_alias(build_target(provider))}, simulator.url), program=PROBITY_COMMAND
    ) as gateway:
        gateway.post(PATH, BODY)
        baseline_bytes = gateway.get_memory_bytes("VmHWM")
        if caller == "multipart":
            request = json.dumps(
                wire_formats.build_request_body("typesafe", content="<i>", assets={"<i>": {"part": "asset-0"}})
            )
            response = http_client.post(gateway.url + PATH, files={"request": (None, request), "asset-0": image})
        else:
            response = gateway.post(
                wire_formats.PATHS[caller],
                wire_formats.build_request_body(caller, **build_image_fields(caller, image)),
            )
        assert response.is_success
        assert gateway.get_memory_bytes("VmHWM") - baseline_bytes <= 4 * len(image)
