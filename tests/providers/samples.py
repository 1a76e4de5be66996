"""The tool, the key and the scripted replies that several of these tests use."""

import json

from tests.support.model_server import Raw, Say

KEY = "sk-test-0123456789abcdef"
JSON_HEADERS = {"Content-Type": "application/json"}
TWO_CALLS = Say("Adding.", [("add", {"a": 1}), ("add", {"a": 2, "b": 2})], thinking="Sum it.")


def add(a: int, b: int = 1) -> int:
    return a + b


def error_response(status, **error):
    return Raw(json.dumps({"error": error}), status, JSON_HEADERS)
