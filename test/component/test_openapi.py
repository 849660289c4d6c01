"""docs/openapi.yaml against the gateway's own table of routes."""

import subprocess

from openapi_spec_validator import validate

from harness import openapi
from harness.gateway import PROGRAM


def test_it_is_valid_openapi():
    validate(openapi.document())


def test_it_has_each_route_with_its_right_and_no_other():
    listing = subprocess.check_output([PROGRAM, "--routes"], text=True)
    lines = (line.split(maxsplit=2) for line in listing.splitlines())
    served = {(method, pattern): "".join(right) for method, pattern, *right in lines}
    operations = openapi.operations()
    assert {route: each.get("x-right", "") for route, each in operations.items()} == served
    for route, operation in operations.items():
        assert (operation.get("security") == []) == (not served[route]), route
