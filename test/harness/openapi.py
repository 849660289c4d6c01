"""docs/openapi.yaml, and whether an answer is as it says."""

import functools
import re

import yaml
from jsonschema import Draft202012Validator

from devtools.paths import CHECKOUT

METHODS = ("get", "put", "post", "delete")


@functools.cache
def document():
    return yaml.safe_load((CHECKOUT / "docs/openapi.yaml").read_text())


def operations():
    """By method and pattern."""
    paths = document()["paths"]
    return {
        (m.upper(), path): paths[path][m] for path in paths for m in METHODS if m in paths[path]
    }


def find(method, target):
    """The pattern that a request falls under. A literal one comes before one with a parameter."""
    path = target.partition("?")[0]
    fitting = [
        pattern
        for each, pattern in operations()
        if each == method and re.fullmatch(re.sub(r"\\{\w+\\}", "[^/]+", re.escape(pattern)), path)
    ]
    return min(fitting, key=lambda pattern: pattern.count("{"))


def _resolved(item):
    while "$ref" in item:
        item = functools.reduce(dict.get, item["$ref"].split("/")[1:], document())
    return item


def _validate(value, schema):
    whole = {"components": document()["components"], **schema}
    Draft202012Validator(whole, format_checker=Draft202012Validator.FORMAT_CHECKER).validate(value)


def check(method, target, body, response):
    """Fails unless the answer, and a body that was accepted, match. Returns the pattern."""
    pattern = find(method, target)
    operation = operations()[method, pattern]
    responses = operation["responses"]
    assert response.status >= 400 or str(response.status) in responses, response
    content = _resolved(responses.get(str(response.status)) or responses["default"]).get("content")
    if not content:
        assert response.body == b""
    elif "application/json" in content:
        _validate(response.json(), content["application/json"]["schema"])
    if isinstance(body, dict) and response.status < 400:
        _validate(
            body, _resolved(operation["requestBody"])["content"]["application/json"]["schema"]
        )
    return pattern
