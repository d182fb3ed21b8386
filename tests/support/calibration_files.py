"""Builds version 2 calibration files whose maps have round, known results."""

import json

import msgspec

from probity.decision.description import describe_questions
from probity.decision.groups import get_group_keys
from probity.gateway.datasets.requests import read_request
from tests.support import wire_formats

HALVING_CURVE = {"x": [0, 1], "y": [0, 0.5]}
TICKET_TRANSFORMS = {
    "refund": {"yes": HALVING_CURVE},
    # The weight of "technical" falls to a tenth, so "billing" becomes the top option.
    "team": {
        "options": {"shared": {"x": [0, 1], "y": [0, 1]}, "by_name": {"technical": {"x": [0, 1], "y": [0, 0.1]}}},
        "top": {"x": [0], "y": [0.6]},
    },
    "urgency": {"score": HALVING_CURVE},
}


def get_label(upstream):
    return f"{upstream}/{wire_formats.MODELS[upstream]}"


def build_map(target, name, level="wording", transform=None, questions=wire_formats.TICKET_QUESTIONS):
    """Return the map of the question `name` at `target`, which is an upstream's name or a label."""
    body = wire_formats.build_request_body("typesafe", {name: questions[name]})
    (description,) = describe_questions(read_request(json.dumps(body).encode(), "typesafe"))
    (key,) = (key for key in get_group_keys(description) if key.level == level)
    transform = TICKET_TRANSFORMS[name] if transform is None else transform
    return {
        "target": target if "/" in target else get_label(target),
        "model": "fitted-version",
        "reference_model": "reference-version",
        "group": msgspec.to_builtins(key),
        "method": "shares" if transform else "identity",
        "row_count": 100,
        "transform": transform,
    }


def build_ticket_maps(target, level="wording"):
    return [build_map(target, name, level) for name in TICKET_TRANSFORMS]


def write_calibration(directory, maps, reference="typesafe"):
    """Return the path of the new file, as a string."""
    path = directory / "calibration.json"
    path.write_text(json.dumps({"version": 2, "reference_target": get_label(reference), "maps": maps}))
    return str(path)
