import json

import pytest

from probity.gateway.datasets.dataset import InputError
from probity.gateway.datasets.labels import parse_label
from probity.gateway.datasets.requests import read_request
from tests.support.wire_formats import build_request_body


@pytest.mark.parametrize(
    ("question", "expected_indexes"),
    [
        (("choice", "?", {"a": "", "A": "", "On Hold": ""}), {"a": 0, "A": 1, " on  hold": 2, " a ": None, "0": None}),
        (("choice", "?", {"true": "", "false": ""}), {"Yes": 0, "0": 1}),
        (("score", "?", ["Low", "High"]), {"low": 0, "0": 0, "1.0": 1, "2": None}),
        (("score", "?", ["1 terrible", "2 fine", "3 great"]), {"1": 0, "3": 2, "2 FINE": 1, "0": None}),
        (("score", "?", ["1", "2", "3"]), {"1": 0, "3.0": 2, "0": None}),
    ],
)
def test_label_is_parsed_to_an_answer_index_or_rejected(question, expected_indexes):
    request = read_request(json.dumps(build_request_body("typesafe", {"q": question})).encode(), None)
    for label, expected_index in expected_indexes.items():
        if expected_index is None:
            with pytest.raises(InputError, match="is not a label"):
                parse_label(request, 0, label, "line 1")
        else:
            assert parse_label(request, 0, label, "line 1") == expected_index
