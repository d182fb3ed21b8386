"""No code path leaves a request body in a reference cycle. The collector is disabled, so a cycle shows as growth."""

import json
import sys

import psutil
import pytest

from tests.support import wire_formats
from tests.support.harness import build_alias, build_config, build_target
from tests.support.images import build_image, build_image_fields
from tests.support.processes import build_raw_request, find_free_port, http_client, start_gateway_process, wait_until

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="reads /proc")

COMMAND_WITHOUT_GC = [
    sys.executable,
    "-c",
    "import gc; gc.disable(); from probity.gateway.cli.main import main; main()",
]
IMAGE = build_image(size=(1500, 1500))
PATH = wire_formats.PATHS["typesafe"]


def post_multipart(gateway, model, truncated_byte_count=0, filename="a.png"):
    request = json.dumps(
        wire_formats.build_request_body("typesafe", content="<i>", model=model, assets={"<i>": {"part": "asset-0"}})
    )
    http_request = http_client.build_request(
        "POST", gateway.url, files={"request": (None, request), "asset-0": (filename, IMAGE)}
    )
    content = http_request.read()
    headers = {"content-type": http_request.headers["content-type"]}
    return http_client.post(
        gateway.url + PATH, content=content[: len(content) - truncated_byte_count], headers=headers
    ).status_code


def post_inline_image(gateway, model, **overrides):
    return gateway.post(
        PATH,
        wire_formats.build_request_body("typesafe", model=model, **build_image_fields("typesafe", IMAGE)) | overrides,
    ).status_code


def post_and_disconnect(gateway, model):
    with gateway.connect() as connection:
        connection.sendall(
            build_raw_request(
                wire_formats.build_request_body("typesafe", model=model, **build_image_fields("typesafe", IMAGE))
            )
        )
        wait_until(lambda: gateway.get_metric("buffered_bytes") > len(IMAGE))
    return 499


CASES = {
    "multipart": (lambda gateway: post_multipart(gateway, "ok"), 200),
    "multipart with no file name": (lambda gateway: post_multipart(gateway, "ok", filename=None), 200),
    "truncated multipart": (lambda gateway: post_multipart(gateway, "ok", truncated_byte_count=100), 422),
    "a refused connection": (lambda gateway: post_inline_image(gateway, "refused"), 503),
    "TLS that fails": (lambda gateway: post_inline_image(gateway, "tls"), 503),
    "an invalid request": (lambda gateway: post_inline_image(gateway, "ok", questions={}), 422),
    "a truncated reply": (lambda gateway: post_inline_image(gateway, "cut"), 502),
    "a corrupt reply": (lambda gateway: post_inline_image(gateway, "phantom"), 502),
    "a timeout": (lambda gateway: post_inline_image(gateway, "timeout"), 504),
    "a fallback from a hung target": (lambda gateway: post_inline_image(gateway, "hung"), 200),
    "two hung targets": (lambda gateway: post_inline_image(gateway, "both-hung"), 504),
    "a client disconnect": (lambda gateway: post_and_disconnect(gateway, "hang"), 499),
}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, simulator_url):
    def build_faulty_target(fault):
        return build_target("openai", model=f"gpt-6-luna+{fault}")

    upstreams = {
        "gemini": {"url": f"http://127.0.0.1:{find_free_port()}"},
        "openrouter": {"url": simulator_url.replace("http:", "https:")},
    }
    models = {
        "ok": build_alias("openai"),
        "refused": build_alias("gemini", max_attempts=1),
        "tls": build_alias("openrouter", max_attempts=1),
        "timeout": build_alias(build_faulty_target("hang"), timeout=0.05),
        "hung": build_alias(build_faulty_target("hang"), "typesafe", attempt_timeout=0.05),
        "both-hung": build_alias(
            build_faulty_target("hang"), build_target("typesafe", model="jev+hang"), attempt_timeout=0.03, timeout=0.1
        ),
        **{fault: build_alias(build_faulty_target(fault)) for fault in ("cut", "phantom", "hang")},
    }
    config = build_config(models, simulator_url, upstreams)
    with start_gateway_process(tmp_path_factory.mktemp("memory"), config, program=COMMAND_WITHOUT_GC) as gateway:
        yield gateway


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_memory_stays_flat(gateway, simulator, case):
    send, expected_status = CASES[case]
    assert {send(gateway) for _ in range(3)} == {expected_status}
    initial_bytes = gateway.get_memory_bytes()
    assert {send(gateway) for _ in range(20)} == {expected_status}
    assert gateway.get_memory_bytes() - initial_bytes < 7 * len(IMAGE)


def test_the_collector_has_its_default_settings(tmp_path):
    script = (
        "import atexit, gc; default = gc.get_threshold();"
        "atexit.register(lambda: print('default:', gc.isenabled() and gc.get_threshold() == default));"
        "from probity.gateway.cli.main import main; main()"
    )
    with start_gateway_process(
        tmp_path, build_config({"m": build_alias("openai")}), program=[sys.executable, "-c", script]
    ) as gateway:
        pass
    assert "default: True" in gateway.log
