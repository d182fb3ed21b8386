"""Test images, and their representation in each dialect's request body."""

import base64
import io
import random
from functools import cache

from PIL import Image


@cache
def build_image(image_format="PNG", size=(300, 300), seed=0):
    noise = Image.frombytes("L", size, random.Random(seed).randbytes(size[0] * size[1]))
    buffer = io.BytesIO()
    noise.save(buffer, image_format, compress_level=0)
    return buffer.getvalue()


def encode_base64(data):
    return base64.b64encode(data).decode()


def build_image_fields(dialect, data, mime="image/png"):
    """Return the `build_request_body` arguments for the content "before", the image `data`, then "after"."""
    url = f"data:{mime};base64,{encode_base64(data)}"
    if dialect == "openai":
        parts = [
            {"type": "input_text", "text": "before"},
            {"type": "input_image", "image_url": url},
            {"type": "input_text", "text": "after"},
        ]
        return {"content": [{"role": "user", "content": parts}]}
    if dialect == "gemini":
        block = {"type": "image", "mime_type": mime, "data": encode_base64(data)}
        return {"content": [{"type": "text", "text": "before"}, block, {"type": "text", "text": "after"}]}
    if dialect == "openrouter":
        return {"content": ["before", {"type": "image_url", "image_url": {"url": url}}, "after"]}
    return {
        "content": "before<photo>after",
        "assets": {"<photo>": {"type": "image", "format": "png", "data_base64": encode_base64(data)}},
    }


def extract_content_pieces(provider, request_body):
    """Return the content of `request_body` as a list, with str for text and bytes for images."""
    if provider == "openai":
        pieces = [
            part.get("text") or _decode_data_url(part["image_url"]) for part in request_body["input"][0]["content"]
        ]
    elif provider == "gemini":
        pieces = [block.get("text") or base64.b64decode(block["data"]) for block in request_body["input"]]
    else:
        pieces = request_body["state"] if isinstance(request_body["state"], list) else [request_body["state"]]
        pieces = [
            piece if isinstance(piece, str) else piece.get("text") or _decode_data_url(piece["image_url"]["url"])
            for piece in pieces
        ]
        for reference, asset in request_body.get("assets", {}).items():
            pieces = [
                part
                for piece in pieces
                for part in _split_at_reference(piece, reference, base64.b64decode(asset["data_base64"]))
            ]
    return [piece for piece in pieces if piece]


def _decode_data_url(url):
    return base64.b64decode(url.partition(";base64,")[2])


def _split_at_reference(piece, reference, data):
    if isinstance(piece, bytes) or reference not in piece:
        return [piece]
    before, _, after = piece.partition(reference)
    return [before, data, after]
