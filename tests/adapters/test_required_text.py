"""Blank instructions count as absent, and a host gets the instructions and descriptions that it requires."""

import pytest

from tests.support import wire_formats
from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.hosts import start_gateway_with_host
from tests.support.virtual_clock import use_virtual_clock

BLANKS = pytest.mark.parametrize("instructions", ["", " \n"])
CALLERS = (*wire_formats.DIALECTS, "ai-sdk")


async def get_sent_question(caller, upstream, question):
    async with start_gateway_in_process({"m": build_alias(upstream)}) as gateway:
        response = await gateway.post(caller, wire_formats.build_request_body(caller, {"q": question}))
    assert response.is_success, response.text
    questions = gateway[upstream].bodies[0]["questions"]
    return questions[0] if upstream == "openai" else questions["q"]


@BLANKS
@pytest.mark.parametrize(
    ("caller", "upstream"),
    [
        (caller, upstream)
        for caller in CALLERS
        for upstream in wire_formats.DIALECTS
        if not caller == upstream == "openai"
    ],
)
@use_virtual_clock
async def test_yes_no_question_with_no_text_gets_default_instructions(caller, upstream, instructions):
    sent = await get_sent_question(caller, upstream, ("noul", instructions, None))
    assert sent["instructions"] == "Is the answer yes for this input?"


@BLANKS
@pytest.mark.parametrize("upstream", ["typesafe", "openrouter"])
@pytest.mark.parametrize("caller", CALLERS)
@use_virtual_clock
async def test_blank_instructions_are_omitted_where_criteria_suffice(caller, upstream, instructions):
    criteria = {"a": "A", "b": "B"}
    sent = await get_sent_question(caller, upstream, ("choice", instructions, criteria))
    assert sent == {"type": "choice", "criteria": criteria}


@use_virtual_clock
async def test_passthrough_keeps_unknown_fields_other_questions_and_the_reply():
    questions = {
        "blank": {"type": "noul", "instructions": "", "criteria": {"true": "Spam"}, "novel": 1},
        "null": {"type": "noul", "instructions": None, "criteria": {"true": "Spam"}},
    }
    async with start_gateway_with_host("typesafe", edit_reply=lambda reply: reply.update(extra=1)) as (gateway, host):
        response = await gateway.post("typesafe", {"model": "m", "state": "text", "questions": questions})
    assert host.bodies[0]["questions"]["blank"] == {"type": "noul", "criteria": {"true": "Spam"}, "novel": 1}
    assert host.bodies[0]["questions"]["null"] == questions["null"]
    assert response.json()["extra"] == 1


@pytest.mark.parametrize("caller", CALLERS)
@pytest.mark.parametrize(("provider", "model"), [("ollama", "tev1:4b"), ("alibaba", "decision-model")])
@use_virtual_clock
async def test_host_that_requires_descriptions_gets_option_names(provider, model, caller):
    questions = {"team": ("choice", "?", {"billing": None, "sales": " ", "bugs": "Bugs"}), "late": ("noul", "?", None)}
    async with start_gateway_with_host(provider, model) as (gateway, host):
        response = await gateway.post(caller, wire_formats.build_request_body(caller, questions))
    sent = host.bodies[0]["questions"]
    assert sent["team"]["criteria"] == {"billing": "billing", "sales": "sales", "bugs": "Bugs"}
    assert sent["late"]["criteria"] == {"true": "Yes", "false": "No"}
    assert response.is_success


@use_virtual_clock
async def test_other_ollama_models_get_null_descriptions_unchanged():
    criteria = {"a": None, "b": "B"}
    async with start_gateway_with_host("ollama", "nimble") as (gateway, host):
        await gateway.post("typesafe", wire_formats.build_request_body("typesafe", {"q": ("choice", "?", criteria)}))
    assert host.bodies[0]["questions"]["q"]["criteria"] == criteria
