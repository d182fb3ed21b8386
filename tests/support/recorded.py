"""Real provider traffic, from RECORDED_TRAFFIC or ../shared/recorded, where that directory exists."""

import json
import os
from pathlib import Path

import pytest

from tests.support.processes import REPOSITORY_ROOT

RECORDED_DIRECTORY = Path(os.environ.get("RECORDED_TRAFFIC", REPOSITORY_ROOT.parent / "shared" / "recorded"))
REQUIRES_RECORDED_TRAFFIC = pytest.mark.skipif(not RECORDED_DIRECTORY.is_dir(), reason="there is no recorded traffic")


def read_rows(name):
    return (
        [json.loads(line) for line in (RECORDED_DIRECTORY / name).read_text().splitlines()]
        if RECORDED_DIRECTORY.is_dir()
        else []
    )


def infer_question(answer):
    """Return the question that an answer implies, in the form that `wire_formats.build_request_body` takes."""
    kind, probabilities = answer["type"], answer.get("probabilities")
    if isinstance(probabilities, list):
        criteria = (
            {row["value"]: None for row in probabilities}
            if kind == "choice"
            else [row["label"] for row in probabilities]
        )
    elif kind == "score":
        criteria = [answer.get("legend", {}).get(str(level), "x") for level in range(len(probabilities))]
    else:
        criteria = probabilities and dict.fromkeys(probabilities)
    return kind if criteria or kind == "box" else "noul", "?", criteria
