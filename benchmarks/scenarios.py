"""The benchmark scenarios. Request bodies are seeded, and vary between calls."""

import json
import random
from dataclasses import dataclass, field, replace

from tests.support import wire_formats
from tests.support.images import build_image, build_image_fields

VOCABULARY = ["invoice", "refund", "crash", "login", "upgrade", "charged", "urgent", "退款", "café", "please", "today"]
ALL_SUBJECTS = ("probity", "litellm", "nginx", "direct")
SUBJECTS_WITHOUT_LITELLM = ("probity", "nginx", "direct")


def generate_text(rng, size):
    return " ".join(rng.choices(VOCABULARY, k=size // 7))


def build_ticket_fields(rng, _caller):
    return {"content": generate_text(rng, rng.randint(100, 800))}


def make_many_questions_builder(count):
    kinds = list(wire_formats.TICKET_QUESTIONS.values())
    return lambda rng, caller: (
        build_ticket_fields(rng, caller) | {"questions": {f"q{index}": kinds[index % 3] for index in range(count)}}
    )


def build_unique_question_fields(rng, caller):
    questions = {
        name: (kind, f"{generate_text(rng, 60)}?", criteria)
        for name, (kind, _, criteria) in wire_formats.TICKET_QUESTIONS.items()
    }
    return build_ticket_fields(rng, caller) | {"questions": questions}


def make_many_options_builder(count):
    choice = ("choice", "Which?", {f"option {index}": f"What option {index} is for" for index in range(count)})
    return lambda rng, caller: build_ticket_fields(rng, caller) | {"questions": {"q": choice}}


def make_json_state_builder(size):
    def build_row(rng):
        return {
            "id": rng.getrandbits(40),
            "price": rng.randint(1, 9999) / 100,
            "tags": rng.choices(VOCABULARY, k=2),
            "note": generate_text(rng, 30),
        }

    return lambda rng, _caller: {"content": {"rows": [build_row(rng) for _ in range(size // 115)]}}


def make_messages_builder(size):
    return lambda rng, _caller: {
        "content": [{"role": "user", "content": generate_text(rng, 1000)} for _ in range(size // 1000)]
    }


def make_image_builder(size):
    return lambda _rng, caller: build_image_fields(caller, build_image(size=(int(size**0.5),) * 2))


def make_batch_builder(count):
    return lambda rng, _caller: {"content": [generate_text(rng, 300) for _ in range(count)]}


@dataclass(frozen=True)
class Scenario:
    name: str
    caller: str = "typesafe"
    upstream: str = "typesafe"
    build_fields: object = build_ticket_fields
    body_count: int = 64
    in_flight: int = 32
    delay_ms: int | str = 0
    pause_ms: int = 0
    seconds: int = 2
    subjects: tuple = ("probity",)
    tls: bool = False
    batch: bool = False
    first_target_down: bool = False
    calibrated: bool = False
    redis: bool = False
    limits: bool = False
    pool: dict = field(default_factory=dict)
    settings: dict = field(default_factory=dict)
    workers: int = 1
    alias: dict = field(default_factory=dict)
    background_load: "Scenario | None" = None
    fallback: "Scenario | None" = None
    warm_up: bool = True
    pinned: bool = True

    @property
    def path(self):
        return "/v1/systemone/batch" if self.batch else wire_formats.PATHS[self.caller]

    def build_requests(self, model="m"):
        rng = random.Random(self.name)
        return [
            wire_formats.build_request_body(self.caller, model=model, **self.build_fields(rng, self.caller))
            for _ in range(self.body_count)
        ]

    def encode(self, body):
        if self.batch:
            body = {"states" if key == "state" else key: value for key, value in body.items()}
        return json.dumps(body, ensure_ascii=False).encode()


def build_large_scenarios(name, build_fields, caller="typesafe", other_upstream=None, **settings):
    """Return a passthrough scenario, and a translated one if `other_upstream` is set."""
    base = Scenario(name, caller, caller, build_fields, body_count=2, in_flight=2, **settings)
    return (
        [base, replace(base, name=f"{name}, to {other_upstream}", upstream=other_upstream)]
        if other_upstream
        else [base]
    )


IMAGE_LOAD = Scenario("images", "openai", "gemini", make_image_builder(5_000_000), body_count=1, in_flight=1)
# Clients pause for a random time with a mean of 200 ms, so each connection makes 2.5 calls per second.
LATENCY_SCENARIOS = [
    Scenario(
        "50 calls a second", in_flight=20, delay_ms=200, pause_ms=400, tls=True, subjects=ALL_SUBJECTS, seconds=10
    ),
    Scenario(
        "1,000 calls a second", in_flight=400, delay_ms=200, pause_ms=400, subjects=SUBJECTS_WITHOUT_LITELLM, seconds=5
    ),
    Scenario("beside 5 MB images", in_flight=20, delay_ms=200, pause_ms=400, background_load=IMAGE_LOAD, seconds=5),
]
LOAD_SCENARIOS = [
    Scenario("32 in flight", subjects=ALL_SUBJECTS),
    Scenario("32 in flight, new questions", build_fields=build_unique_question_fields, body_count=20_000),
    Scenario("32 in flight, TLS", tls=True),
    Scenario("32 in flight, not pinned", pinned=False),
    Scenario("1 in flight", in_flight=1, subjects=ALL_SUBJECTS),
    Scenario("500 in flight, 200 ms", in_flight=500, delay_ms=200, seconds=4),
    Scenario("2000 in flight", in_flight=2000, seconds=4),
]
DIALECT_PAIR_SCENARIOS = [
    Scenario(f"{caller} to {upstream}", caller, upstream) for caller, upstream in wire_formats.DIALECT_PAIRS
]
AI_SDK_SCENARIOS = [Scenario(f"ai-sdk to {upstream}", "ai-sdk", upstream) for upstream in wire_formats.DIALECTS]
FEATURE_SCENARIOS = [
    Scenario("a fallback that is not needed", fallback=Scenario("fallback")),
    Scenario("first target down", first_target_down=True),
    Scenario("first target down, 1 in flight", first_target_down=True, in_flight=1, warm_up=False),
    Scenario("first target down, calibrated", first_target_down=True, calibrated=True),
    Scenario("cache hit", alias={"cache": {"ttl": 3600}}),
    Scenario("no ledger file", settings={"state_dir": "/dev/null/none"}),
    Scenario("the ledger"),
    Scenario("the journal", settings={"journal": {"keep_days": 1}}),
    Scenario("the journal, with content", settings={"journal": {"content": True}}),
    Scenario("limits on SQLite", limits=True),
    Scenario("limits on Redis", limits=True, redis=True),
    Scenario("a pool of keys with a rate", pool={"api_key": ["one", "two"], "requests_per_minute": 10**6}),
    Scenario("two workers", workers=2, pinned=False),
]
LARGE_INPUT_SCENARIOS = [
    *build_large_scenarios("40 questions", make_many_questions_builder(40), "gemini", "openai"),
    *build_large_scenarios("400 questions", make_many_questions_builder(400), "gemini", "openai"),
    *build_large_scenarios("400 questions, TypeSafe", make_many_questions_builder(400)),
    *build_large_scenarios(
        "400 questions, first target down", make_many_questions_builder(400), "gemini", first_target_down=True
    ),
    *build_large_scenarios(
        "400 questions, first target down, calibrated",
        make_many_questions_builder(400),
        "gemini",
        first_target_down=True,
        calibrated=True,
    ),
    *build_large_scenarios("25 options", make_many_options_builder(25), "openai", "gemini"),
    *build_large_scenarios("250 options", make_many_options_builder(250), "openai", "gemini"),
    *build_large_scenarios("200 KB state", make_json_state_builder(200_000), "typesafe", "openai"),
    Scenario(
        "200 KB state, from ai-sdk", "ai-sdk", build_fields=make_json_state_builder(200_000), body_count=2, in_flight=2
    ),
    *build_large_scenarios("2 MB state", make_json_state_builder(2_000_000), "typesafe", "openai"),
    *build_large_scenarios("200 KB of messages", make_messages_builder(200_000), "openai"),
    *build_large_scenarios("0.5 MB image", make_image_builder(500_000), "openai"),
    *build_large_scenarios("5 MB image", make_image_builder(5_000_000), "openai"),
    *build_large_scenarios("batch of 25", make_batch_builder(25), batch=True),
    *build_large_scenarios("batch of 256", make_batch_builder(256), batch=True),
]
STEADY_FALLBACK = Scenario("steady", delay_ms="steady")
TAIL_LATENCY_SCENARIOS = [
    Scenario("heavy tail", delay_ms="heavy-tailed", fallback=STEADY_FALLBACK),
    Scenario("5% of calls hang", delay_ms="hanging", fallback=STEADY_FALLBACK),
]
SCENARIO_GROUPS = {
    "latency": LATENCY_SCENARIOS,
    "load": LOAD_SCENARIOS,
    "pairs": DIALECT_PAIR_SCENARIOS + AI_SDK_SCENARIOS,
    "features": FEATURE_SCENARIOS,
    "large": LARGE_INPUT_SCENARIOS,
}
TENFOLD_INPUT_PAIRS = [
    (small + suffix, large + suffix)
    for small, large, suffixes in (
        ("40 questions", "400 questions", ("", ", to openai")),
        ("25 options", "250 options", ("", ", to gemini")),
        ("200 KB state", "2 MB state", ("", ", to openai")),
        ("0.5 MB image", "5 MB image", ("",)),
        ("batch of 25", "batch of 256", ("",)),
    )
    for suffix in suffixes
]
