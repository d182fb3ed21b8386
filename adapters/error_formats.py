"""Recognizes the error body format of each provider that defines a dialect."""

from typing import Any


def find_error_format(body: Any) -> str | None:
    """Return the name of the provider whose error format the parsed `body` has, or None for any other format."""
    if type(body) is list and len(body) == 1:
        return "gemini" if find_error_format(body[0]) == "gemini" else None
    match body:
        case {"error": {"message": str(), "type": str(), "param": _, "code": str() | None}}:
            return "openai"
        case {"error": {"type": _}}:
            return None
        case {"error": {"message": str(), "code": str()} | {"message": str(), "code": int(), "status": str()}}:
            return "gemini"
        case {"error": {"message": str(), "code": int()}}:
            return "openrouter"
        case {"detail": str() | {"error_type": str()} | [{"loc": list(), "msg": str()}, *_]} if len(body) == 1:
            return "typesafe"
    return None
