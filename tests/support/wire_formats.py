"""Builders and parsers for the providers' wire formats. They are independent of Probity's codecs, which they test."""

import copy

DIALECTS = ("openai", "gemini", "typesafe", "openrouter")
DIALECT_PAIRS = [(caller, upstream) for caller in DIALECTS for upstream in DIALECTS]
PATHS = {
    "openai": "/v1/decisions",
    "gemini": "/v1beta/decisions",
    "typesafe": "/v1/systemone",
    "openrouter": "/api/alpha/decisions",
    "ai-sdk": "/v4/ai/decision-model",
}
MODELS = {
    "openai": "gpt-6-luna",
    "gemini": "gemini-decision-1",
    "typesafe": "jev-latest",
    "openrouter": "typesafe/jev-1.14",
}

TEXT = "I was charged twice for one invoice. Please refund the payment today."
MARKUP = "<img/src=x/onerror=alert(1)><b>'\"&amp;$(id)"
TICKET_QUESTIONS = {
    "refund": ("noul", "Do they want a refund of the payment?", None),
    "team": ("choice", "Which team?", {"technical": "Bugs", "billing": "An invoice or a payment", "sales": ""}),
    "urgency": ("score", "How urgent?", ["Can wait", "Needs a reply today", "Blocks work"]),
}


def build_yes_no_questions(count):
    return {f"q{index}": ("noul", f"Is {index} mentioned?", None) for index in range(count)}


def build_request_body(dialect, questions=TICKET_QUESTIONS, content=TEXT, model="m", **extra):
    """Return a request body. `questions` maps each name to (type, instructions, criteria)."""
    if dialect == "openai":
        wire_questions = [_build_openai_question(name, *question) for name, question in questions.items()]
    else:
        wire_questions = {
            name: {"type": kind, "instructions": instructions} | ({"criteria": criteria} if criteria else {})
            for name, (kind, instructions, criteria) in questions.items()
        }
    if dialect == "ai-sdk":
        wire_questions = {
            name: question | {"type": question["type"].replace("noul", "boolean")}
            for name, question in wire_questions.items()
        }
        part = {"type": "text", "text": content} if isinstance(content, str) else {"type": "json", "value": content}
        return copy.deepcopy({"model": model, "stateParts": [part], "questions": wire_questions, **extra})
    key = "input" if dialect in ("openai", "gemini") else "state"
    return copy.deepcopy({"model": model, key: content, "questions": wire_questions, **extra})


def _build_openai_question(name, kind, instructions, criteria):
    question = {"type": "predicate" if kind == "noul" else kind, "name": name, "instructions": instructions}
    if kind == "choice":
        question["choices"] = [
            {"value": value} | ({"description": text} if text else {}) for value, text in criteria.items()
        ]
    if kind == "score":
        question["levels"] = [{"label": label} for label in criteria]
    return question


def build_distribution(count, index=0):
    """Return `count` two-decimal probabilities, distinct if `count` is at most 4, rotated by the question's `index`."""
    base = {1: [1.0], 2: [0.8, 0.2], 3: [0.1, 0.7, 0.2]}.get(count) or [0.1, 0.6, 0.25, 0.05] + [0.0] * (count - 4)
    shift = index % count
    return base[shift:] + base[:shift]


def get_yes_probability(index):
    return (90 - index % 80) / 100


def build_response_body(
    provider, request_body, build_probabilities=build_distribution, get_probability=get_yes_probability
):
    """Return a valid response to `request_body` in the format of `provider`."""
    if provider == "openai":
        answers = [
            _build_openai_answer(question, index, build_probabilities, get_probability)
            for index, question in enumerate(request_body["questions"])
        ]
        usage = {
            "input_tokens": 100,
            "input_tokens_details": {"cached_tokens": 10, "cache_write_tokens": 0},
            "output_tokens": 0,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": 100,
        }
        return {"model": "gpt-6-luna-1", "answers": answers, "usage": usage}
    items = enumerate(request_body["questions"].items())
    answers = {
        name: _build_keyed_answer(question, index, build_probabilities, get_probability)
        for index, (name, question) in items
    }
    if provider == "gemini":
        by_modality = [{"modality": "text", "tokens": 100}]
        usage = {"total_tokens": 100, "total_input_tokens": 100, "total_output_tokens": 0}
        # Gemini's maps arrive in any order.
        return {"answers": dict(reversed(answers.items())), "usage": usage | {"input_tokens_by_modality": by_modality}}
    usage = {"input_tokens": 100, "output_tokens": 7} | ({"cost": 0.002} if provider == "openrouter" else {})
    return {"model": "jev-1.14.0", "answers": answers, "usage": usage}


def _compute_mean(probabilities):
    return round(sum(level * probability for level, probability in enumerate(probabilities)), 6)


def _build_openai_answer(question, index, build_probabilities, get_probability):
    answer = {"type": question["type"], "name": question.get("name")}
    if question["type"] == "predicate":
        return answer | {"probability": get_probability(index)}
    if question["type"] == "choice":
        values = [choice["value"] for choice in question["choices"]]
        probabilities = build_probabilities(len(values), index)
        rows = [
            {"value": value, "probability": probability}
            for value, probability in zip(values, probabilities, strict=True)
        ]
        return answer | {
            "choice": values[probabilities.index(max(probabilities))],
            "probabilities": rows,
            "confidence": 0.55,
        }
    probabilities = build_probabilities(len(question["levels"]), index)
    rows = [
        {"value": index, "label": level["label"], "probability": probabilities[index]}
        for index, level in enumerate(question["levels"])
    ]
    return answer | {"score": _compute_mean(probabilities), "probabilities": rows, "confidence": 0.55}


def _build_keyed_answer(question, index, build_probabilities, get_probability):
    kind, criteria = question["type"], question.get("criteria")
    if kind == "noul":
        return {"type": kind, "noul": get_probability(index)}
    if kind == "box":
        return {"type": kind, "box": {"top": 0.1, "bottom": 0.6, "left": 0.2, "right": 0.9}, "confidence": None}
    probabilities = build_probabilities(len(criteria), index)
    if kind == "choice":
        probabilities_by_option = dict(reversed(list(zip(criteria, probabilities, strict=True))))
        return {
            "type": kind,
            "choice": list(criteria)[probabilities.index(max(probabilities))],
            "probabilities": probabilities_by_option,
            "confidence": 0.55,
        }
    legend = {str(level): text for level, text in enumerate(criteria)}
    probabilities_by_level = dict(zip(legend, probabilities, strict=True))
    return {
        "type": kind,
        "score": _compute_mean(probabilities),
        "probabilities": probabilities_by_level,
        "legend": legend,
        "confidence": 0.55,
    }


def parse_answers(body):
    """Return the answers by name, in a dialect-independent form: p, (choice, {option: p}) or (score, [p])."""
    answers = body["answers"]
    named = answers.items() if isinstance(answers, dict) else [(answer["name"], answer) for answer in answers]
    return {name: _parse_answer(answer) for name, answer in named}


def _parse_answer(answer):
    kind = answer["type"]
    if kind in ("noul", "predicate", "boolean"):
        return answer.get("noul", answer.get("probability"))
    if kind in ("refusal", "box"):
        return answer.get("box", "refused")
    rows = answer["probabilities"]
    by_key = rows if isinstance(rows, dict) else {row["value"]: row["probability"] for row in rows}
    if kind == "choice":
        return answer["choice"], by_key
    return answer["score"], [by_key[key] for key in sorted(by_key, key=int)]


TICKET_ANSWERS = {
    "refund": 0.9,
    "team": ("technical", {"technical": 0.7, "billing": 0.2, "sales": 0.1}),
    "urgency": (1.5, [0.2, 0.1, 0.7]),
}


def get_error_message(body):
    detail = body.get("error") or body["detail"]
    return detail[0]["msg"] if isinstance(detail, list) else detail["message"]
