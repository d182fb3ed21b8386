"""Replays the recorded answers of several real models to the same items, as a TypeSafe upstream on loopback.

The recordings have no text. A request's `state` lists row indexes, one for each of its questions, in order.
"""

from collections import Counter, defaultdict
from contextlib import contextmanager
from statistics import fmean
from typing import NamedTuple

from starlette.responses import JSONResponse

from tests.support import wire_formats
from tests.support.processes import serve_in_thread
from tests.support.recorded import read_rows
from tests.support.replay import ReplayUpstream


class PairedRow(NamedTuple):
    question: str
    type: str
    """noul, choice or score."""
    options: list[str]
    label: int
    probabilities_by_model: dict[str, list[float]]
    """In the order of `options`. For yes/no, that is no and then yes."""


def read_paired_rows(name):
    """Return the rows of paired/`name`.jsonl. In the file, only a question's first row has its options."""
    options_by_question = {}
    return [
        PairedRow(
            row["question"],
            row["type"],
            options_by_question.setdefault(row["question"], row.get("options")),
            row["label"],
            row["models"],
        )
        for row in read_rows(f"paired/{name}.jsonl")
    ]


class PairedUpstream(ReplayUpstream):
    """Answers as the recorded model that the request names. A model in `down_models` returns a 503."""

    def __init__(self, rows):
        super().__init__(self._build_response)
        self.rows, self.models = rows, list(rows[0].probabilities_by_model)
        self.down_models, self.call_counts, self.url = set(), Counter(), None

    def build_upstream_configs(self):
        """Return the config's `upstreams`, with one for each model, so that their circuit breakers are separate."""
        return {model: {"provider": "typesafe", "url": self.url, "api_key": "k"} for model in self.models}

    def build_request_body(self, row_indexes, *, model="m", has_unique_wording=False):
        """Return a TypeSafe request with one question for each of `row_indexes`.

        With `has_unique_wording`, no two rows have the same instructions, option names or level descriptions.
        """
        questions = {}
        for position, row_index in enumerate(row_indexes):
            row, suffix = self.rows[row_index], f" #{row_index}" if has_unique_wording else ""
            options = [option + suffix for option in row.options]
            criteria = {"noul": None, "choice": dict.fromkeys(options), "score": options}[row.type]
            questions[f"{row.question}_{position}"] = (row.type, f"{row.question}?{suffix}", criteria)
        return wire_formats.build_request_body("typesafe", questions, " ".join(map(str, row_indexes)), model)

    def _build_response(self, _path, request_body):
        self.call_counts[model := request_body["model"]] += 1
        if model in self.down_models:
            return JSONResponse({"detail": "The model is down."}, 503)
        recorded = [self.rows[int(index)].probabilities_by_model[model] for index in request_body["state"].split()]
        body = wire_formats.build_response_body(
            "typesafe", request_body, lambda _, position: recorded[position], lambda position: recorded[position][1]
        )
        return JSONResponse(body | {"model": model})


@contextmanager
def serve_paired_upstream(name):
    """Yield a running `PairedUpstream` for paired/`name`.jsonl."""
    upstream = PairedUpstream(read_paired_rows(name))
    with serve_in_thread(upstream) as upstream.url:
        yield upstream


def list_actions(question_type, probabilities):
    """Return whether each standard rule acts, at each of its thresholds."""
    if question_type == "noul":
        return {"yes/no": [probabilities[1] >= threshold for threshold in (0.1, 0.3, 0.5, 0.7, 0.9)]}
    if question_type == "score":
        score = sum(level * probability for level, probability in enumerate(probabilities))
        return {"score": [score >= level + 0.5 for level in range(len(probabilities) - 1)]}
    top, second, *_ = sorted(probabilities, reverse=True)
    return {
        "option": [probability >= threshold for probability in probabilities for threshold in (0.05, 0.2, 0.5, 0.8)],
        "margin": [round(top - second, 9) >= threshold for threshold in (0.2, 0.4)],
        "top": [top >= threshold for threshold in (0.6, 0.8, 0.95)],
    }


def compute_rate_gaps(rows, reference_model, distributions):
    """Return each rule's rate gap in points between `reference_model` and `distributions`, averaged over questions."""
    differences, gaps = defaultdict(list), defaultdict(list)
    for row, distribution in zip(rows, distributions, strict=True):
        expected = list_actions(row.type, row.probabilities_by_model[reference_model])
        for rule, actions in list_actions(row.type, distribution).items():
            differences[rule, row.question].append([a - b for a, b in zip(actions, expected[rule], strict=True)])
    for (rule, _), table in differences.items():
        gaps[rule].append(100 * fmean(abs(fmean(column)) for column in zip(*table, strict=True)))
    return {rule: fmean(question_gaps) for rule, question_gaps in gaps.items()}


def fetch_distributions(gateway, request_body):
    answers = gateway.post("/v1/systemone", request_body).raise_for_status().json()["answers"]
    for name, question in request_body["questions"].items():
        if question["type"] == "noul":
            yield [1 - answers[name]["noul"], answers[name]["noul"]]
        else:
            keys = question["criteria"] if question["type"] == "choice" else range(len(question["criteria"]))
            yield [answers[name]["probabilities"][str(key)] for key in keys]
