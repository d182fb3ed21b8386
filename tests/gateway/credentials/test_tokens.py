"""Parsing a token and its expiry."""

import base64
import json

import pytest

from probity.gateway.credentials.tokens import TokenUnavailableError, read_token_file

JWT = "e30." + base64.urlsafe_b64encode(b'{"exp":1800000000}').decode().rstrip("=") + ".c2ln"


@pytest.mark.parametrize(
    ("command_output", "expected"),
    [
        ("ya29.a-b_c", ("ya29.a-b_c", None)),
        (JWT, (JWT, 1.8e9)),
        ({"accessToken": "t", "expires_on": 10**400}, ("t", None)),
        ({"credential": {"access_token": "t", "token_expiry": "2027-01-15T08:00:00Z"}}, ("t", 1.8e9)),
        ({"accessToken": "t", "expires_on": 1800000000, "expiresOn": "2027-01-15 09:00:00.0"}, ("t", 1.8e9)),
        ({"access_token": "t", "token_type": "Bearer", "expiry": "2027-01-15T09:00:00.000000000+01:00"}, ("t", 1.8e9)),
        *((text, None) for text in ("Please log in", "a\nb", '{"access_token":', {"token": "t"}, {"credential": 1})),
    ],
)
def test_token_and_expiry_are_parsed_from_cli_output(tmp_path, command_output, expected):
    (token_path := tmp_path / "token").write_text(
        command_output if isinstance(command_output, str) else json.dumps(command_output, indent=2)
    )
    if expected:
        assert read_token_file(token_path)[:2] == expected
    else:
        with pytest.raises(TokenUnavailableError):
            read_token_file(token_path)
