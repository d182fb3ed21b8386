"""The `probity_gateway` fixture, as an application's test uses it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

import probity
from tests.support import value_questions
from tests.support.harness import build_alias, build_config
from tests.support.processes import http_client, write_config
from tests.support.sdks import decide_with_sdk
from tests.support.wire_formats import DIALECTS, PATHS, TEXT, TICKET_QUESTIONS, build_request_body, parse_answers

EXPECTED_ANSWERS = {
    "refund": 0.93,
    "team": ("billing", {"technical": 0, "billing": 1, "sales": 0}),
    "urgency": (1.25, [0, 0.75, 0.25]),
}


@pytest.fixture
def gateway(probity_gateway):
    for name, answer in {"refund": 0.93, "team": "billing", "urgency": 1.25}.items():
        probity_gateway.set_answer(name, answer)
    return probity_gateway


def post_request(gateway, dialect="openai", **request):
    return http_client.post(gateway.url + PATHS[dialect], json=build_request_body(dialect, **request))


def get_answer(gateway, name, dialect="typesafe", **request):
    response = post_request(gateway, dialect, questions={name: TICKET_QUESTIONS[name]}, **request)
    return parse_answers(response.json())[name]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("down_count", range(4))
def test_each_sdk_gets_the_answers_from_each_provider(gateway, dialect, down_count):
    providers = ("typesafe", "openai", "gemini", "openrouter")
    for provider in providers[:down_count]:
        gateway.set_fault(provider, "down")
    assert parse_answers(decide_with_sdk(dialect, gateway.url, model="triage")) == EXPECTED_ANSWERS
    assert gateway.call_counts == dict.fromkeys(providers[: down_count + 1], 1)
    assert [request["model"] for request in gateway.requests] == ["triage"]


@pytest.mark.parametrize(
    ("model", "expected_provider"),
    [
        ("gpt-7", "openai"),
        ("gemini-decision-2", "gemini"),
        ("acme/model", "openrouter"),
        ("jev-1.14", "typesafe"),
        ("my modèle c++", "typesafe"),
    ],
)
def test_any_model_name_starts_at_its_own_provider(gateway, model, expected_provider):
    assert post_request(gateway, model=model).headers["x-probity-upstream"] == expected_provider


@pytest.mark.parametrize(
    ("name", "answer", "expected"),
    [
        ("refund", True, 1),
        ("refund", "no", 0),
        ("refund", {"no": 0.25}, 0.75),
        ("team", {"sales": 0.7}, ("sales", {"technical": 0.15, "billing": 0.15, "sales": 0.7})),
        ("team", [0.5, 0.3, 0.2], ("technical", {"technical": 0.5, "billing": 0.3, "sales": 0.2})),
        ("urgency", 2, (2, [0, 0, 1])),
        ("urgency", 0.3, (0.3, [0.7, 0.3, 0])),
        ("urgency", "Can wait", (0, [1, 0, 0])),
        ("urgency", {0: 0.5, "Blocks work": 0.5}, (1, [0.5, 0, 0.5])),
    ],
)
def test_answer_forms(probity_gateway, name, answer, expected):
    probity_gateway.set_answer(name, answer)
    assert get_answer(probity_gateway, name) == expected


@pytest.mark.parametrize(
    ("name", "answer", "expected_message"),
    [
        ("refund", 93, "from 0 to 1, got 93"),
        ("refund", "maybe", "not one of: no, yes"),
        ("team", "biling", "'biling' is not one of: technical, billing, sales"),
        ("team", 0.9, "not one of: technical"),
        ("team", {"sales": 0.7, "billing": 0.7}, "add up to 1.4"),
        ("team", [1, 0], "needs 3 probabilities"),
        ("urgency", 3, "from 0 to 2"),
        ("urgency", True, "not one of: Can wait"),
    ],
)
def test_invalid_answer_is_explained(gateway, name, answer, expected_message):
    gateway.set_answer(name, answer)
    assert expected_message in post_request(gateway).text
    assert name in gateway.pop_error_report()


def test_value_questions_take_their_own_answers(probity_gateway):
    questions = {name: value_questions.QUESTIONS[name] for name in ("multi_choice", "extract_text")}
    probity_gateway.set_answer("multi_choice", ["bug"])
    probity_gateway.set_answer("extract_text", "Zoë")
    body = value_questions.build_request_body(questions, model="acme/extractor")
    answers = http_client.post(probity_gateway.url + value_questions.V1_PATH, json=body).json()["answers"]
    assert (answers["multi_choice"]["choices"], answers["extract_text"]["value"]) == (["bug"], "Zoë")


@pytest.mark.parametrize(
    "call",
    [
        lambda gateway: gateway.set_answer(None, True),
        lambda gateway: gateway.set_answer("refund", object()),
        lambda gateway: gateway.set_answer("refund", float("nan")),
        lambda gateway: gateway.set_answer("refund", True, contains=3),
        lambda gateway: gateway.set_fault("opnai", "down"),
        lambda gateway: gateway.set_fault("openai", "broken"),
    ],
)
def test_invalid_argument_raises_at_once(probity_gateway, call):
    with pytest.raises((TypeError, ValueError), match=r"must be .*got"):
        call(probity_gateway)


@pytest.mark.parametrize("model", ["jev-latest", "gemini-decision-2"])
def test_contains_takes_precedence_and_matches_inside_json(probity_gateway, model):
    probity_gateway.set_answer("refund", 0.1)
    probity_gateway.set_answer("refund", 0.9, contains='"Zoë"')
    probity_gateway.set_answer("ref*", 0.5)
    probity_gateway.set_answer("refund", 0.2)
    contents = [{"message": 'I am "Zoë"'}, 'I am "Zoë"', "Hello"]
    answers = [get_answer(probity_gateway, "refund", content=content, model=model) for content in contents]
    assert answers == [0.9, 0.9, 0.2]


def test_question_that_the_gateway_renames_keeps_its_name(probity_gateway):
    probity_gateway.set_answer("is fraud?", 0.4)
    response = post_request(probity_gateway, questions={"is fraud?": ("noul", "Fraud?", None)}, model="gemini-2")
    assert parse_answers(response.json()) == {"is fraud?": 0.4}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_unscripted_question_is_named_and_not_retried(probity_gateway, dialect):
    probity_gateway.set_answer("refund", True)
    with pytest.raises(Exception, match="question 'team' has no scripted answer"):
        decide_with_sdk(dialect, probity_gateway.url, retries=True)
    assert probity_gateway.call_counts == {"typesafe": 1}
    assert "'urgency'" in probity_gateway.pop_error_report()


@pytest.mark.parametrize("fault", ["down", "rate-limit", "bad-key"])
def test_ending_a_fault_takes_effect_at_once(gateway, fault):
    gateway.set_fault("typesafe", fault)
    assert {post_request(gateway).headers["x-probity-upstream"] for _ in range(12)} == {"openai"}
    gateway.set_fault("typesafe", None)
    assert post_request(gateway).headers["x-probity-upstream"] == "typesafe"


def test_hanging_provider_is_overtaken(gateway):
    gateway.set_fault("typesafe", "hang")
    assert post_request(gateway).headers["x-probity-upstream"] == "openai"


def test_truncated_reply_is_an_error_and_logs_nothing(gateway, caplog):
    gateway.set_fault("typesafe", "cut")
    assert post_request(gateway).status_code == 502
    assert caplog.records == []


def test_concurrent_requests_with_changing_questions_get_their_own_answers(probity_gateway):
    for index in range(40):
        probity_gateway.set_answer(f"doc {index}", index / 100)

    def get_probability(index):
        questions = {f"doc {index}": ("noul", f"Is {index} relevant?", None)}
        return post_request(probity_gateway, questions=questions, model="gemini-2").json()["answers"][0]["probability"]

    with ThreadPoolExecutor(8) as executor:
        assert list(executor.map(get_probability, range(40))) == [index / 100 for index in range(40)]


def test_async_clients_work_inside_a_running_loop(gateway):
    async def decide_twice():
        gateway.set_fault("typesafe", "down")
        body = build_request_body("openai")
        async with (
            openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key="any") as sdk,
            probity.AsyncClient(gateway.build_config()) as client,
        ):
            return [(await sdk.decisions.create(**body)).model_dump(), await client.decide(body)]

    assert list(map(parse_answers, asyncio.run(decide_twice()))) == [EXPECTED_ANSWERS] * 2


def test_client_error_names_the_unscripted_question(probity_gateway):
    with probity.Client(probity_gateway.build_config()) as client, pytest.raises(probity.DecisionError, match="'team'"):
        client.decide(build_request_body("gemini"))
    assert probity_gateway.call_counts == {"typesafe": 1}
    probity_gateway.errors.clear()


def test_own_config_falls_back_without_its_secrets_or_stores(gateway, tmp_path):
    upstreams = {
        name: {"provider": "typesafe", "url": "http://127.0.0.1:9", "api_key": "${UNSET_PROVIDER_KEY}"}
        for name in ("primary", "backup")
    }
    alias = build_alias(*({"upstream": name, "model": "jev-latest"} for name in upstreams), cache={"ttl": 60})
    fields = build_config({"m": alias}, upstreams=upstreams, redis_url="redis://127.0.0.1:9", journal={})
    config = gateway.build_config(write_config(tmp_path / "probity.yaml", fields))
    gateway.set_fault("primary", "down")
    with probity.Client(config) as client:
        reply = client.decide(build_request_body("typesafe"))
        client.send_feedback(reply.request_id, {"refund": True})
    assert reply.target == "backup/jev-latest"
    assert [request["state"] for request in gateway.requests] == [TEXT] * 2
    assert [path.name for path in tmp_path.iterdir()] == ["probity.yaml"]


def test_hosts_that_share_a_dialect_fail_and_count_separately(gateway, tmp_path):
    upstreams = {"clef": {"provider": "cloudflare", "account": "a", "api_key": "k", "url": "http://127.0.0.1:9"}}
    models = {"m": build_alias("typesafe", {"upstream": "clef", "model": "@cf/cloudflare/clef"})}
    fields = build_config(models, upstreams=upstreams, keys={"app": {"key": "${UNSET_KEY}", "daily_budget_usd": 1}})
    gateway.set_fault("typesafe", "down")
    with probity.Client(gateway.build_config(write_config(tmp_path / "probity.yaml", fields))) as client:
        client.decide(build_request_body("typesafe"))
    assert gateway.call_counts == {"typesafe": 1, "cloudflare": 1}


def test_question_keeps_its_name_when_a_client_falls_back(probity_gateway):
    probity_gateway.set_answer("is spam?", 0.4)
    for provider in ("typesafe", "openai"):
        probity_gateway.set_fault(provider, "down")
    with probity.Client(probity_gateway.build_config()) as client:
        reply = client.decide(build_request_body("typesafe", {"is spam?": ("noul", "Spam?", None)}))
    assert parse_answers(reply) == {"is spam?": 0.4}
