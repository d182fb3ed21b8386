"""Runs the real opendecider or decision-toolkit server with a stub model that scores options by token overlap.

Like the real models, the stub truncates a long input and reports the truncation. Arguments: the server name and a port.
"""

import json
import re
import sys

import uvicorn

MAX_TOKEN_COUNT = 500


def score_options(state, options):
    """Return the probability of each of `options`, and whether `state` was truncated."""
    tokens = re.findall(r"\w+", (state if isinstance(state, str) else json.dumps(state)).lower())
    state_tokens = {token for token in tokens[:MAX_TOKEN_COUNT] if len(token) > 3}
    weights = [1 + 6 * len(state_tokens.intersection(re.findall(r"\w+", text.lower()))) for text in options]
    return [weight / sum(weights) for weight in weights], len(tokens) > MAX_TOKEN_COUNT


def create_opendecider_app():
    from opendecider import OpenDecider
    from opendecider.serve import Settings, create_app

    class StubModel:
        def decide_many(self, items, info):
            results = []
            for state, _instructions, options in items:
                probabilities, is_truncated = score_options(state, [f"{name} {text}" for name, text in options.items()])
                info.append({"input_tokens": 10, "truncated": is_truncated})
                results.append(dict(zip(options, probabilities, strict=True)))
            return results

    return create_app(OpenDecider(StubModel(), {"name": "stub"}), Settings())


def create_decision_toolkit_app():
    from decision_toolkit import DecisionModel
    from decision_toolkit.adapters import base
    from decision_toolkit.server import create_app

    def build_answer(state, question):
        kind, labels, descriptions = base.question_options(question)
        probabilities, is_truncated = score_options(
            base.state_to_text(state), [f"{label} {text}" for label, text in zip(labels, descriptions, strict=True)]
        )
        if kind == "noul":
            return base.build_noul_answer(*probabilities) | {"truncated": is_truncated}
        build = base.build_choice_answer if kind == "choice" else base.build_score_answer
        return build(labels, probabilities) | {"truncated": is_truncated}

    class StubModel:
        name = "stub"

        def system_one(self, _engine, state, questions):
            return {name: build_answer(state, question) for name, question in questions.items()}

    return create_app(model=DecisionModel("stub", adapter=StubModel()))


if __name__ == "__main__":
    app_factories = {"opendecider": create_opendecider_app, "decision-toolkit": create_decision_toolkit_app}
    app = app_factories[sys.argv[1]]()
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), log_level="warning")
