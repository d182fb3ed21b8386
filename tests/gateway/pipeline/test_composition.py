"""Any combination of policies returns one verified answer for each question."""

import json
import zlib

from hypothesis import example, given
from hypothesis import strategies as st

from tests.support import wire_formats
from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.virtual_clock import run_on_virtual_clock
from tests.support.wire_formats import build_request_body, build_response_body, build_yes_no_questions, parse_answers

CACHE_SETTINGS = {"cache": {"ttl": 300}}


def get_provider_probability(provider, text):
    """Return a probability that depends on `provider` and `text`, so that an answer identifies its source."""
    return zlib.crc32(f"{provider} {text}".encode()) % 101 / 100


@given(
    st.sampled_from([*wire_formats.DIALECTS, "batch"]),
    st.permutations(wire_formats.DIALECTS),
    st.sets(st.sampled_from(["cache", "escalate", "split", "shadow", "confidence"])),
    st.integers(1, 12),
    st.integers(1, 4),
)
@example("gemini", ["gemini", "openai", "typesafe", "openrouter"], set(), 5, 1)
def test_any_policy_combination_answers_each_question_in_order(
    caller, providers, policies, question_count, max_questions
):
    first, second, shadow, _ = providers
    settings_by_policy = CACHE_SETTINGS | {
        "escalate": {"below": 0.75, "to": "b"},
        "split": True,
        "shadow": {"to": "c"},
        "confidence": "dialect",
    }
    models = {
        "m": build_alias(first, **{name: settings_by_policy[name] for name in policies}),
        "b": build_alias(second, split=True),
        "c": build_alias(shadow),
    }
    upstreams = {
        name: {"capabilities": {"max_questions": max_questions}}
        for name in ([first, second] if "split" in policies else [second])
    }
    questions = build_yes_no_questions(question_count)

    def respond(provider, request_body):
        sent_questions = request_body["questions"] if provider == "openai" else list(request_body["questions"].values())
        body = build_response_body(
            provider,
            request_body,
            get_probability=lambda index: get_provider_probability(provider, sent_questions[index]["instructions"]),
        )
        if provider == caller == first == "gemini" and len(sent_questions) == question_count:
            # The mock reverses Gemini's answers, and a same-dialect reply to the whole request is forwarded verbatim.
            body["answers"] = {name: body["answers"][name] for name in request_body["questions"]}
        return body

    async def collect_replies():
        async with start_gateway_in_process(models, upstreams=upstreams) as gateway:
            for name, upstream in gateway.upstreams.items():
                upstream.respond = lambda request_body, name=name: respond(name, request_body)
            if caller != "batch":
                return [(await gateway.post(caller, build_request_body(caller, questions))).json() for _ in range(2)]
            body = json.dumps(build_request_body("typesafe", questions, ["a", "b", "a"])).replace('"state"', '"states"')
            return (await gateway.post("typesafe", body.encode(), path="/v1/systemone/batch")).json()["results"]

    def get_expected_probability(text):
        probability = get_provider_probability(first, text)
        return (
            get_provider_probability(second, text)
            if "escalate" in policies and 0.25 < probability < 0.75
            else probability
        )

    for reply in run_on_virtual_clock(collect_replies()):
        assert list(parse_answers(reply).items()) == [
            (name, get_expected_probability(text)) for name, (_, text, _) in questions.items()
        ]
