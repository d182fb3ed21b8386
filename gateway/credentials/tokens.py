"""Reads a key from a file or a command: the bare secret, or the JSON that `gcloud`, `az` or `databricks` prints."""

import base64
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from ...decision.errors import ProbityError
from ...decision.jsontext import BOM, parse_json

COMMAND_TIMEOUT = 30

_SECRET_PATTERN = re.compile(r"[!-~]{1,16384}")
_RESOURCE_KEY_PATTERN = re.compile(
    r"[A-Za-z0-9]{32,}"
)  # an API key and not an OAuth token, such as an Azure resource key
_MAX_FILE_BYTES = 2**17


class TokenUnavailableError(ProbityError):
    """No key could be read. The message never includes the file's content or the command's output."""


class CommandTimeoutError(TokenUnavailableError):
    """`api_key_command` ran for longer than `COMMAND_TIMEOUT`."""


class Token(NamedTuple):
    secret: str
    expires_at: float | None
    """Seconds since the Unix epoch. None if the token has no stated expiry."""
    is_oauth: bool


def read_token_file(path: Path) -> Token:
    """Raises TokenUnavailableError."""
    try:
        with path.open("rb") as file:
            token = _parse_token(text := file.read(_MAX_FILE_BYTES), "api_key_file holds")
    except OSError as error:
        raise TokenUnavailableError(f"api_key_file cannot be read ({error.strerror})") from None
    return token._replace(is_oauth=token.expires_at is not None or b"{" in text)


def run_token_command(command: Sequence[str], working_directory: Path) -> Token:
    """Raises TokenUnavailableError."""
    devnull = subprocess.DEVNULL
    if sys.platform == "win32":  # it finds only .exe files by itself, and gcloud and az are .cmd files
        command = [shutil.which(command[0]) or command[0], *command[1:]]
    try:
        process = subprocess.run(
            command,
            cwd=working_directory,
            stdin=devnull,
            stdout=subprocess.PIPE,
            stderr=devnull,
            timeout=COMMAND_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        raise CommandTimeoutError(f"api_key_command took over {COMMAND_TIMEOUT} s") from None
    except (OSError, ValueError) as error:
        raise TokenUnavailableError(
            f"api_key_command cannot be run ({getattr(error, 'strerror', 'an argument is not valid text')})"
        ) from None
    if process.returncode:
        raise TokenUnavailableError(f"api_key_command exited with status {process.returncode}")
    return _parse_token(process.stdout, "api_key_command printed")


def _parse_token(text: bytes, error_prefix: str) -> Token:
    secret: Any = (text := text.removeprefix(BOM).strip()).decode(errors="replace")
    fields: dict[str, Any] = {}
    if text.startswith(b"{"):
        with suppress(ValueError, TypeError):
            fields = parse_json(text)
            fields |= fields.get("credential", {})
        secret = fields.get("accessToken") or fields.get("access_token")
    if not isinstance(secret, str) or not _SECRET_PATTERN.fullmatch(secret):
        raise TokenUnavailableError(f"{error_prefix} neither one key nor JSON with an access token")
    return Token(secret, _parse_expiry(fields, secret), is_oauth=not _RESOURCE_KEY_PATTERN.fullmatch(secret))


def _parse_expiry(fields: dict[str, Any], secret: str) -> float | None:
    with suppress(ValueError, TypeError, LookupError, OverflowError):
        if timestamp := fields.get("expiry") or fields.get("token_expiry"):
            return datetime.fromisoformat(timestamp).timestamp()
        if "expires_on" in fields:
            return float(int(fields["expires_on"]))
        if "expires_in" in fields:
            return time.time() + int(fields["expires_in"])
        return float(int(parse_json(base64.urlsafe_b64decode(secret.split(".")[1] + "=="))["exp"]))  # a JWT
    return None
