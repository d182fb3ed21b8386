"""Calls a gateway through one library, in the libraries' virtual environment, and prints each alias's answers.

Usage: call_gateway.py LIBRARY GATEWAY_URL ALIAS...
"""

import json
import sys
from typing import Literal

TEXT, REFUND, TEAM = "I was charged twice.", "Do they want a refund?", "Which team?"
TEAMS = {"billing": "Invoices", "sales": "Plans"}


def assert_loopback_host(event, arguments):
    assert event != "socket.getaddrinfo" or arguments[0] in ("127.0.0.1", b"127.0.0.1"), (
        f"host {arguments[0]!r} is not loopback"
    )


def call_with_pydantic_ai(url, alias, key):
    from pydantic import BaseModel, Field
    from pydantic_ai import Agent
    from pydantic_ai.models.openai_decisions import OpenAIDecisionsModel
    from pydantic_ai.providers.openai import OpenAIProvider

    class Triage(BaseModel):
        refund: bool = Field(description=REFUND)
        team: Literal["billing", "sales"] = Field(description=TEAM)

    model = OpenAIDecisionsModel(alias, provider=OpenAIProvider(base_url=url + "/v1", api_key=key))
    output = Agent(model, output_type=Triage).run_sync(TEXT).output
    return output.refund, output.team


def call_with_langchain_openai(url, alias, key):
    from langchain_openai.decisions import Choice, OpenAIDecisions, Predicate

    model = OpenAIDecisions(model=alias, base_url=url + "/v1", api_key=key)
    questions = {"refund": Predicate(instructions=REFUND), "team": Choice(instructions=TEAM, choices=TEAMS)}
    reply = model.invoke({"input": TEXT, "questions": questions})
    return reply.predicates["refund"].probability, reply.choices["team"].choice


def call_with_langchain_typesafe(url, alias, key):
    from langchain_typesafe import Choice, Noul, TypeSafeClassifier

    model = TypeSafeClassifier(model=alias, base_url=url, api_key=key)
    questions = {"refund": Noul(instructions=REFUND), "team": Choice(instructions=TEAM, criteria=TEAMS)}
    reply = model.invoke({"state": TEXT, "questions": questions})
    return reply.nouls["refund"].noul, reply.choices["team"].choice


def call_with_litellm(url, alias, key):
    import litellm

    questions = {
        "refund": {"type": "noul", "instructions": REFUND},
        "team": {"type": "choice", "instructions": TEAM, "criteria": TEAMS},
    }
    request_fields = {"state": TEXT, "questions": questions}
    reply = litellm.decisions(model="typesafe/" + alias, api_base=url, api_key=key, **request_fields)
    return reply.answers["refund"].noul, reply.answers["team"].choice


def call_with_dspy(url, alias, key):
    import dspy

    class Triage(dspy.Signature):
        ticket: str = dspy.InputField()
        refund: bool = dspy.OutputField(desc=REFUND)
        team: Literal["billing", "sales"] = dspy.OutputField(desc=TEAM)

    model = dspy.LM("typesafe:" + alias, api_base=url, api_key=key)
    with dspy.context(lm=model):
        reply = dspy.Predict(Triage)(ticket=TEXT)
    return reply.refund, reply.team


if __name__ == "__main__":
    sys.addaudithook(assert_loopback_host)
    library, url, *aliases = sys.argv[1:]
    print(json.dumps([globals()[f"call_with_{library}"](url, alias, "key") for alias in aliases]))
