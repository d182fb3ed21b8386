import subprocess

from tests.support.processes import PROBITY_COMMAND, find_free_port, http_client, start_process, wait_until
from tests.support.wire_formats import build_request_body, build_yes_no_questions


def test_simulator_enforces_provider_limits_and_injects_faults():
    port = find_free_port()
    url, body = f"http://127.0.0.1:{port}", build_request_body("openai")

    def get_status(**overrides):
        headers = {"authorization": "Bearer any"}
        return http_client.post(f"{url}/v1/decisions", json=body | overrides, headers=headers).status_code

    with start_process([*PROBITY_COMMAND, "simulate", "--port", str(port)], stdout=subprocess.DEVNULL):
        wait_until(lambda: get_status() == 200)
        assert get_status(model="m+rate-limit") == 429
        assert get_status(questions=body["questions"] * 2) == 400
        assert get_status(**build_request_body("openai", build_yes_no_questions(401))) == 400
        http_client.put(f"{url}/simulator/faults/openai/down")
        assert get_status() == 500
        assert http_client.get(f"{url}/simulator/calls").json() == {"openai": 5}
