"""`probity schema`: prints the config's JSON Schema."""

from ..config.json_schema import build_json_schema
from .terminal import print_json


def print_schema() -> None:
    print_json(build_json_schema())
