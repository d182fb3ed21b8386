"""Review's routes, on gateway processes. tests/ui covers the page."""

from urllib.parse import quote

import pytest

from tests.support.harness import build_alias, build_config
from tests.support.journals import fill_journal, write_journal_config
from tests.support.processes import start_gateway_process
from tests.support.reviews import build_reviewable_row

KEYS = {name: {"key": name} for name in ("app", "idle", "changing")} | {"plain": {"key": "plain", "models": ["plain"]}}
MODELS = {"plain": build_alias("typesafe"), "m": build_alias("typesafe", journal={"content": True})}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    directory = tmp_path_factory.mktemp("review")
    rows = [build_reviewable_row(f"id-{index}", index, probability=0.25, content="text") for index in range(40)]
    for index in range(20):
        questions = {f"doc_{index}": ("noul", f"Is document {index} relevant?", None)}
        rows.append(build_reviewable_row(f"doc-{index}", index, key="changing", questions=questions))
    fill_journal(write_journal_config(directory), iter(rows))
    with start_gateway_process(directory, build_config(MODELS, keys=KEYS, journal={})) as gateway:
        yield gateway


def post_action(gateway, query, key="app"):
    return gateway.post(f"/console/review/{query}", None, key)


def test_the_models_answer_is_sent_only_after_the_label(gateway):
    item = post_action(gateway, "next?alias=m").json()["item"]
    token = item.pop("token")
    question = {
        "name": "fraud",
        "type": "yes/no",
        "instructions": "Is it fraud?",
        "options": [],
        "criteria": [None] * 2,
    }
    assert item == {"content": '"text"', "has_media": False, "question": question}
    model_answer = post_action(gateway, f"label?token={token}&answer=1").json()["model_answer"]
    assert model_answer.pop("request_id").startswith("id-")
    assert model_answer == {"model": "jev-1.14.0", "answer_index": 0, "probability": 0.75}


def test_progress_counts_only_audits_and_pools_changing_questions(gateway):
    (question,) = gateway.get("/console/review", "changing").json()["questions"]
    sources = []
    for _ in range(20):
        token = post_action(gateway, f"next?alias=m&question={quote(question['id'])}", "changing").json()["item"][
            "token"
        ]
        response = post_action(gateway, f"label?token={token}&answer=1&source=audit", "changing")
        (entry,) = gateway.get(f"/v1/journal/{response.json()['model_answer']['request_id']}", "changing").json()[
            "entries"
        ]
        sources.append(entry["answers"][0]["label_source"])
    page = gateway.get("/console/review?precision=0.95", "changing").json()
    assert "uncertainty" in sources
    assert page["min_audit_count"] == 59
    assert page["questions"][0]["title"] == "doc_#"
    assert page["questions"][0]["audit_count"] >= sources.count("audit") > 0


def test_a_key_sees_nothing_of_other_keys(gateway):
    assert post_action(gateway, "next?alias=m", "idle").json() == {"item": None}
    assert gateway.get("/console/review", "idle").json()["questions"] == []


@pytest.mark.parametrize(
    ("query", "key", "reason"), [("", "plain", "no_content"), ("?alias=plain", "app", "alias_without_content")]
)
def test_the_page_says_why_there_is_nothing_to_review(gateway, query, key, reason):
    assert gateway.get(f"/console/review{query}", key).json()["unavailable"] == reason


@pytest.mark.parametrize(
    ("query", "key", "status"),
    [
        ("next?alias=m", None, 401),
        ("next?alias=plain", "app", 400),
        ("next?alias=m&question=x", "app", 400),
        ("label?token=x&answer=-1", "app", 400),
        ("label?token=%00&answer=1", "app", 404),
        ("other", "app", 404),
    ],
)
def test_an_invalid_action_is_rejected(gateway, query, key, status):
    assert post_action(gateway, query, key).status_code == status


@pytest.mark.parametrize("precision", ["1", "nan", "high"])
def test_an_invalid_precision_is_rejected(gateway, precision):
    assert gateway.get(f"/console/review?precision={precision}", "app").status_code == 400
