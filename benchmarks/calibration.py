"""Measures calibration's added CPU time for each call, and the CPU time of a fit. Prints the metrics as JSON.

The differences are far below the noise of a call over sockets, so they are measured in one process. The baseline is a
passthrough reply, which makes serializing the calibrated reply part of the added time. The models are simulated.
"""

import asyncio
import json
import math
import random
import sys
import time
from statistics import median

from msgspec import structs

from probity.decision.answers import ChoiceAnswer, ScoreAnswer, YesNoAnswer
from probity.decision.calibration.format import Calibration
from probity.decision.derived_cache import DerivedCache
from probity.decision.description import describe_questions
from probity.decision.groups import get_group_keys
from probity.decision.verifier import UnverifiedReply, verify_reply
from probity.dialects.registry import DIALECTS
from probity.gateway.analysis.actions import AnswerPair
from probity.gateway.analysis.calibration.map_fitting import fit_group
from probity.gateway.config.schema import Config
from probity.gateway.core.interface import Context, Decision
from probity.gateway.datasets.requests import read_request
from probity.gateway.pipeline.calibration import wrap_with_calibration
from probity.gateway.pipeline.rendering import render_decision
from probity.gateway.routing.table import RoutingTable
from probity.gateway.telemetry.metrics import Metrics
from tests.support import wire_formats

QUESTIONS = {
    "yes/no": ("noul", "Does the customer ask for a refund of a payment?", None),
    "score, 5 levels": ("score", "How urgent is the ticket?", [f"What level {index} means" for index in range(5)]),
    **{
        f"{count} options": (
            "choice",
            "Which tool should the agent call next?",
            {f"option {index}": f"What option {index} is for" for index in range(count)},
        )
        for count in (5, 60)
    },
}
FIT_ROW_COUNT = 100_000

_DIALECT = "typesafe"
_CALL_COUNT, _ROUND_COUNT, _SERVING_FIT_ROW_COUNT = 300, 15, 2000
_CONFIG = {
    "upstreams": {"up": {"provider": _DIALECT, "url": "http://127.0.0.1:9"}},
    "models": {"m": {"targets": [{"upstream": "up", "model": name} for name in ("reference", "candidate")]}},
}


def build_request(question):
    return read_request(json.dumps(wire_formats.build_request_body(_DIALECT, {"q": question})).encode(), _DIALECT)


def simulate_distributions(rng, option_count):
    """Return the probabilities of a reference, and of a less confident and biased candidate, with four decimals."""
    logits = [rng.gauss(0, 2) for _ in range(option_count)]
    logits[rng.randrange(option_count)] += 3
    for row in (logits, [0.6 * logit + rng.random() + index % 3 / 2 for index, logit in enumerate(logits)]):
        weights = list(map(math.exp, row))
        total = sum(weights)
        yield [round(weight / total, 4) for weight in weights]


def simulate_pairs(description, row_count):
    def build_answer(probabilities):
        if description.type == "choice":
            return ChoiceAnswer(probabilities.index(max(probabilities)), probabilities)
        if description.type == "score":
            return ScoreAnswer(sum(level * p for level, p in enumerate(probabilities)), probabilities)
        return YesNoAnswer(probabilities[1])

    rng, option_count = random.Random(1), len(description.options) or 2
    return [
        AnswerPair(description, *map(build_answer, simulate_distributions(rng, option_count))) for _ in range(row_count)
    ]


def build_decision(rng, request, route):
    """Return a verified passthrough reply of the candidate."""
    body = wire_formats.build_response_body(
        _DIALECT,
        request.original,
        lambda count, _index: [*simulate_distributions(rng, count)][1],
        lambda _index: round(rng.random(), 4),
    )
    answers, usage = route.adapter.read_answers(body, request.questions), route.adapter.read_usage(body, _DIALECT)
    reply = UnverifiedReply(body["model"], answers, usage)
    result = verify_reply(request.questions, reply, route.tolerance, json.dumps(body).encode())
    return Decision(outcome=result, target=route.label, upstream_dialect=_DIALECT)


async def measure_added_us(request, calibration, *, has_new_wording):
    """With `has_new_wording`, no call finds anything in its `derived_cache`, as for a question never seen before."""
    alias = RoutingTable(Config.model_validate(_CONFIG).with_files(".", {"m": calibration})).find_alias("m")
    rng, context = random.Random(2), Context(request_id="", started=0, deadline=math.inf)
    decisions = [build_decision(rng, request, alias.routes[1]) for _ in range(_CALL_COUNT)]
    pending = []

    async def decide_uncalibrated(_context, _request):
        return pending.pop()

    async def measure_us(decide):
        pending[:] = decisions
        requests = [
            structs.replace(request, derived_cache=DerivedCache()) if has_new_wording else request for _ in pending
        ]
        started = time.process_time()
        for call in requests:
            body = render_decision(DIALECTS[_DIALECT], alias, call, await decide(context, call))
        seconds = time.process_time() - started
        assert (b'"calibration"' in body) == (decide is not decide_uncalibrated), "expected only one side to calibrate"
        return 1e6 * seconds / _CALL_COUNT

    decide_calibrated = wrap_with_calibration(
        decide_uncalibrated, alias, alias.calibration_index, Metrics(), use_dialect_confidence=False
    )
    return median(
        [await measure_us(decide_calibrated) - await measure_us(decide_uncalibrated) for _ in range(_ROUND_COUNT)]
    )


def measure_serving(question):
    request = build_request(question)
    (description,) = describe_questions(request)
    pairs = simulate_pairs(description, _SERVING_FIT_ROW_COUNT)
    wording_key, name_key, _ = get_group_keys(description)
    # Option names that change on every call leave one curve for all options.
    renamed_pairs = [
        structs.replace(
            pair, question=structs.replace(description, options=[f"{row} {name}" for name in description.options])
        )
        for row, pair in enumerate(pairs)
    ]
    fields = {"target": "up/candidate", "model": "jev-1.14.0", "reference_model": "reference", "name": "q"}
    wording_map = fit_group(pairs).build_map(group=wording_key, **fields)
    name_map = fit_group(renamed_pairs).build_map(group=name_key, **fields)
    other_wording_map = structs.replace(wording_map, group=structs.replace(wording_key, value="other"))
    cases = {"fixed_us": [wording_map], "changing_us": [name_map], "mixed_us": [name_map, other_wording_map]}
    return {
        metric: asyncio.run(
            measure_added_us(
                request, Calibration(reference_target="up/reference", maps=maps), has_new_wording=metric != "fixed_us"
            )
        )
        for metric, maps in cases.items()
    }


def measure_fit(question):
    pairs = simulate_pairs(describe_questions(build_request(question))[0], FIT_ROW_COUNT)
    started = time.process_time()
    fit_group(pairs)
    return {"fit_seconds": time.process_time() - started}


if __name__ == "__main__":
    json.dump(
        {name: measure_serving(question) | measure_fit(question) for name, question in QUESTIONS.items()}, sys.stdout
    )
