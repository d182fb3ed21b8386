"""OpenRouter's multi_choice and extraction questions, each with a valid answer, written from its SDK's types."""

from tests.support import wire_formats

V1_PATH = "/api/v1/decisions"

_CRITERIA = {
    "multi_choice": {"billing": "An invoice", "legal": None, "bug": {"examples": ["a crash"]}},
    "extract_number": {"integer": True, "null_threshold": 0.3},
    "extract_estimate": {"min": 0, "max": 99.5},
    "extract_forecast": {"min": 0, "max": 100, "horizon": 2, "interval": "day"},
}
_ANSWER_FIELDS = {
    "multi_choice": {
        "choices": ["bug", "billing"],
        "probabilities": {"billing": 0.9, "legal": 0.1, "bug": 0.8},
        "confidence": 0.6,
    },
    "extract_text": {"value": "Zoë Smith", "guess": "Zoë Smith", "p_null": 0.01, "span": [3, 12], "confidence": 0.9},
    "extract_number": {"value": 10**30, "p_null": 0.3},
    "extract_date": {"value": "2026-02-28", "source": "document", "spell_confidence": 0.7},
    "extract_time": {"value": "14:30"},
    "extract_datetime": {"value": "2026-02-28T14:30:00Z"},
    "extract_duration": {"value": 1.5, "unit": "hours"},
    "extract_estimate": {"value": 5, "mean": 5.5, "p10": 1, "median": 5, "p90": 9, "quantiles": list(range(99))},
    "extract_forecast": {
        "value": [4, 5],
        "p10": [1, 2],
        "p90": [8, 9],
        "steps": [{"value": 4, "p10": 1, "p90": 8}, {"value": None, "p_above": 0.9}],
    },
    "multi_extract_text": {"value": ["a", "b"], "confidences": [0.9, 1], "spans": [[0, 1], None]},
    "multi_extract_number": {"value": []},
    "multi_extract_date": {"value": ["2026-02-28"]},
}
QUESTIONS = {
    kind: {"type": kind, "instructions": "Which?"} | ({"criteria": _CRITERIA[kind]} if kind in _CRITERIA else {})
    for kind in _ANSWER_FIELDS
}
ANSWERS = {kind: {"type": kind, **fields} for kind, fields in _ANSWER_FIELDS.items()}


def build_request_body(questions=QUESTIONS, **fields):
    return {"model": "m", "state": wire_formats.TEXT, "questions": questions, **fields}


def build_response_body(request_body):
    questions = request_body["questions"]
    standard_questions = {name: question for name, question in questions.items() if question["type"] not in ANSWERS}
    body = wire_formats.build_response_body("openrouter", {"questions": standard_questions})
    answers = {name: body["answers"].get(name) or ANSWERS[question["type"]] for name, question in questions.items()}
    return body | {"answers": answers}
