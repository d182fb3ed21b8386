"""The largest and most unusual requests, on both sides of each limit, and an upstream that answers them cheaply."""

import asyncio
import json
import resource
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import uvicorn

from probity.gateway.runtime.compression import zstd
from tests.support import wire_formats
from tests.support.harness import build_alias, build_config
from tests.support.images import build_image, build_image_fields
from tests.support.processes import find_free_port, http_client, is_listening, start_process, wait_until

MIB = 2**20
NEAR_LIMIT_BYTES = 32 * MIB - 4096
MEMORY_LIMIT_BYTES = 2 * 1024 * MIB
BATCH_PATH = "/v1/systemone/batch"


def build_json_array(item, size=NEAR_LIMIT_BYTES):
    return b"[%b]" % b",".join([item] * (size // (len(item) + 1)))


def build_body(dialect="typesafe", raw_json=None, questions=wire_formats.TICKET_QUESTIONS, state_count=None, **fields):
    request = wire_formats.build_request_body(dialect, questions, **({"content": "RAW"} | fields))
    if state_count:
        request["states"] = [request.pop("state")] * state_count
    text = json.dumps(request, ensure_ascii=False, separators=(",", ":")).encode()
    return text.replace(b'"RAW"', raw_json) if raw_json else text


def build_colliding_choice_questions(question_count):
    """Return questions whose option names are invalid for Gemini, and all normalize to the same name."""
    options = dict.fromkeys("a" + f"{index:08b}".replace("0", " ").replace("1", "\u00a0") for index in range(255))
    return {f"q{index}": ("choice", "Which?", options) for index in range(question_count)}


def build_score_questions(question_count, level_count=255):
    return {f"q{index}": ("score", "How much?", ["x"] * level_count) for index in range(question_count)}


def build_messages(size):
    return [{"role": "user", "content": [{"type": "input_text", "text": "😀" + "a" * (size // 2)}] * 2}]


def build_body_with_values_and_image():
    fields = build_image_fields("typesafe", build_image())
    return build_body(
        questions=wire_formats.build_yes_no_questions(32),
        **fields | {"content": [fields["content"], [{"a": {"b": "c"}}] * 33_000]},
    )


RECORD = b'{"id":123456789012,"price":12.5,"tags":["invoice","refund"],"note":"charged twice for one invoice"}'
LONG_RECORD = RECORD.replace(b"twice", b"twice" * 30)


@dataclass
class ExtremeRequest:
    name: str
    status: int
    build: Any
    caller: str = "typesafe"
    model: str = "typesafe"
    path: str | None = None
    expected_message: str = ""
    compressed: bool = False

    @cached_property
    def size_and_body(self):
        text = self.build().replace(b'"model":"m"', b'"model":"%b"' % self.model.encode(), 1)
        return len(text), zstd.compress(text) if self.compressed else text

    @property
    def memory_bound(self):
        return 6 * self.size_and_body[0] + 50 * MIB

    def send(self, url):
        headers = {"content-type": "application/json"} | ({"content-encoding": "zstd"} if self.compressed else {})
        path = self.path or wire_formats.PATHS[self.caller]
        return http_client.post(url + path, content=self.size_and_body[1], headers=headers)

    def clear_cached_body(self):
        vars(self).pop("size_and_body", None)


TOO_MANY_VALUES, TOO_MANY_PARSED_VALUES, BATCH_TOO_LARGE = (
    "over 1,000,000 JSON values",
    "over 100,000 JSON values",
    "a batch takes",
)
EXTREME_REQUESTS = [
    ExtremeRequest(
        "32 MiB of small records",
        413,
        lambda: build_body(raw_json=build_json_array(RECORD)),
        expected_message=TOO_MANY_VALUES,
    ),
    ExtremeRequest(
        "32 MiB of numbers, as zstd",
        413,
        lambda: build_body(raw_json=build_json_array(b"0.1")),
        expected_message=TOO_MANY_VALUES,
        compressed=True,
    ),
    ExtremeRequest(
        "32 MiB of arrays 60 deep",
        413,
        lambda: build_body(raw_json=build_json_array(b"[" * 60 + b"]" * 60)),
        expected_message=TOO_MANY_VALUES,
    ),
    ExtremeRequest(
        "1,000 x 255 options to rename",
        413,
        lambda: build_body(questions=build_colliding_choice_questions(1000)),
        model="gemini",
        expected_message=TOO_MANY_PARSED_VALUES,
    ),
    ExtremeRequest(
        "29 MiB of text, split 32 ways",
        200,
        lambda: build_body(content="😀" + "a" * 29 * MIB, questions=wire_formats.build_yes_no_questions(32)),
        model="split",
    ),
    ExtremeRequest(
        "a batch of 256 with 4 MiB of levels",
        413,
        lambda: build_body(questions={"q": ("score", "?", ["-" * 2 * MIB] * 2)}, state_count=256),
        path=BATCH_PATH,
        expected_message=BATCH_TOO_LARGE,
    ),
    ExtremeRequest(
        "a batch of 256 with 100,000 questions",
        413,
        lambda: build_body(questions=wire_formats.build_yes_no_questions(100_000), state_count=256),
        model="openai",
        path=BATCH_PATH,
        expected_message=TOO_MANY_PARSED_VALUES,
    ),
    ExtremeRequest("32 MiB of records", 200, lambda: build_body(raw_json=build_json_array(LONG_RECORD))),
    ExtremeRequest(
        "32 MiB of records, as zstd and to text",
        200,
        lambda: build_body(raw_json=build_json_array(LONG_RECORD)),
        model="gemini",
        compressed=True,
    ),
    ExtremeRequest(
        "32 MiB of records, cached", 200, lambda: build_body(raw_json=build_json_array(LONG_RECORD)), model="cached"
    ),
    ExtremeRequest(
        "32 MiB of escapes, to text",
        200,
        lambda: build_body(raw_json=build_json_array(b'"%b"' % (rb"\"\n" * 100))),
        model="gemini",
    ),
    ExtremeRequest(
        "32 MiB of escapes, to OpenRouter",
        200,
        lambda: build_body(raw_json=build_json_array(b'"%b"' % (rb"\u00e9" * 100))),
        model="openrouter",
    ),
    ExtremeRequest(
        "a million values, 60 deep",
        200,
        lambda: build_body(raw_json=build_json_array(b"[" * 60 + b"]" * 60, 1_900_000)),
        model="gemini",
    ),
    ExtremeRequest(
        "32 MiB of opening brackets",
        413,
        lambda: build_body(raw_json=b"[" * NEAR_LIMIT_BYTES),
        expected_message=TOO_MANY_VALUES,
    ),
    ExtremeRequest(
        "900,000 opening brackets",
        422,
        lambda: build_body(raw_json=b"[" * 900_000),
        expected_message="more than 128 levels deep",
    ),
    ExtremeRequest(
        "190 x 255 options to rename",
        200,
        lambda: build_body(questions=build_colliding_choice_questions(190)),
        model="gemini",
    ),
    ExtremeRequest(
        "190 x 255 levels, from OpenAI",
        200,
        lambda: build_body("gemini", questions=build_score_questions(190)),
        "gemini",
        "any-openai",
    ),
    ExtremeRequest(
        "10,000 questions",
        200,
        lambda: build_body("openai", questions=wire_formats.build_yes_no_questions(10_000)),
        "openai",
        "openrouter",
    ),
    ExtremeRequest(
        "6 MiB of messages, split 32 ways",
        200,
        lambda: build_body(
            "openai", questions=wire_formats.build_yes_no_questions(32), content=build_messages(6 * MIB - 8192)
        ),
        "openai",
        "split",
    ),
    ExtremeRequest(
        "32 MiB of messages",
        413,
        lambda: build_body("openai", content=build_messages(NEAR_LIMIT_BYTES)),
        "openai",
        expected_message="over 6 MiB of text",
    ),
    ExtremeRequest(
        "32 MiB of ASCII messages",
        413,
        lambda: build_body("openai", content=[{"role": "user", "content": "a\n" * (NEAR_LIMIT_BYTES // 3)}]),
        "openai",
        expected_message="over 6 MiB of text",
    ),
    ExtremeRequest(
        "100,000 values and an image, split 32 ways", 200, build_body_with_values_and_image, model="split-openai"
    ),
    ExtremeRequest(
        "an image in a batch of 16, split 32 ways",
        200,
        lambda: build_body(
            questions=wire_formats.build_yes_no_questions(32),
            state_count=16,
            **build_image_fields("typesafe", build_image(size=(900, 900))),
        ),
        model="split",
        path=BATCH_PATH,
    ),
    ExtremeRequest(
        "5 MiB that look like media, split 32 ways",
        200,
        lambda: build_body(
            content={"type": "file", "file": "a" * 5 * MIB}, questions=wire_formats.build_yes_no_questions(32)
        ),
        model="split-openrouter",
    ),
    ExtremeRequest(
        "5 MiB of long integers in a question",
        413,
        lambda: build_body(
            raw_json=build_json_array(b"7" * 4290, 5 * MIB), content="a", questions={"q": ("noul", "RAW", None)}
        ),
        expected_message="over 256 digits",
    ),
    ExtremeRequest(
        "99,000 unknown fields",
        422,
        lambda: build_body(**{f"x{index}": 0 for index in range(99_000)}),
        expected_message="unknown fields",
    ),
    ExtremeRequest(
        "a batch of 256 with 500 questions",
        200,
        lambda: build_body(questions=wire_formats.build_yes_no_questions(500), state_count=256),
        model="gemini",
        path=BATCH_PATH,
    ),
    ExtremeRequest(
        "a batch of 32 MiB, split 32 ways",
        200,
        lambda: build_body(
            content="a" * 2 * (MIB - 512), questions=wire_formats.build_yes_no_questions(32), state_count=16
        ),
        model="split",
        path=BATCH_PATH,
    ),
    ExtremeRequest(
        "a 23 MB image",
        200,
        lambda: build_body("openai", **build_image_fields("openai", build_image(size=(4800, 4800)))),
        "openai",
        "gemini",
    ),
]


def build_extremes_config(url):
    def build_single_target_alias(upstream, **policies):
        return build_alias({"upstream": upstream, "model": "model"}, **policies)

    upstreams = {
        "small": {"provider": "gemini", "url": url, "capabilities": {"max_questions": 1}},
        "small-openai": {"provider": "openai", "url": url, "capabilities": {"max_questions": 1}},
        "small-openrouter": {"provider": "openrouter", "url": url, "capabilities": {"max_questions": 1}},
        "any-openai": {"provider": "openai", "url": url, "capabilities": {"max_levels": 255}},
    }
    models = {name: build_single_target_alias(name) for name in (*wire_formats.DIALECTS, "any-openai")}
    models |= {
        f"split{name}": build_single_target_alias(f"small{name}", split=True) for name in ("", "-openai", "-openrouter")
    }
    return build_config(models | {"cached": build_single_target_alias("typesafe", cache={"ttl": 1})}, url, upstreams)


def cap_memory(process):
    resource.prlimit(process.pid, resource.RLIMIT_AS, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))


class _Questions(msgspec.Struct):
    questions: Any


async def _handle_request(scope, receive, send):
    request_body, has_more = bytearray(), True
    while has_more:
        message = await receive()
        request_body += message.get("body", b"")
        has_more = message.get("more_body")
    provider = next(name for name, path in wire_formats.PATHS.items() if path == scope["path"])
    reply = msgspec.json.encode(
        wire_formats.build_response_body(
            provider, {"questions": msgspec.json.decode(request_body, type=_Questions).questions}
        )
    )
    await asyncio.sleep(0.2)  # so that calls overlap, as they do at a real provider
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"%d" % len(reply))]})
    await send({"type": "http.response.body", "body": reply})


@contextmanager
def start_upstream_process(command_prefix=()):
    """Yield the upstream's URL. `command_prefix` wraps its command, for example with taskset."""
    port = find_free_port()
    with start_process([*command_prefix, sys.executable, "-m", __name__, str(port)]):
        wait_until(lambda: is_listening(port))
        yield f"http://127.0.0.1:{port}"


if __name__ == "__main__":
    uvicorn.run(_handle_request, port=int(sys.argv[1]), lifespan="off", log_level="critical", timeout_keep_alive=600)
