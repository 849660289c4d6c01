"""The real sunaba-proxy or controller, with a test that plays the parts around it."""

import contextlib
import os

import pytest

from component.proxy_rig import Internet, Proxy
from component.proxy_terms import TOKEN
from component.snapshot_rig import Rig


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    if os.geteuid() != 0:
        pytest.skip("network namespaces need root")
    with Internet(tmp_path_factory.mktemp("proxy")) as internet:
        yield internet


@pytest.fixture
def net(world):
    world.reset()
    return world


@pytest.fixture
def proxy(net):
    with Proxy(net) as proxy:
        yield proxy
    assert proxy.process.returncode == 0, proxy.log
    assert TOKEN not in proxy.log + repr(proxy.records)


@pytest.fixture
def rig(plane, plane_ns):
    with contextlib.ExitStack() as stack:
        yield Rig(plane, plane_ns, stack)
