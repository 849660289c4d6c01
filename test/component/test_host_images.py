"""Learning an image's layers from a real containerd, before any container has them."""

import os
import re

import pytest

from component.host_rig import CONFIG
from devtools import oci
from harness import eventually

slow = pytest.mark.slow


@pytest.mark.parametrize(
    "release", [pytest.param(each, marks=slow) for each in ("1.6", "1.7", "2")]
)
def test_the_layers_are_those_that_a_container_would_get(host, tmp_path):
    def ctr(*args):
        return host.run(host.program.with_name("ctr"), "-n", "k8s.io", *args).stdout

    def look(image):
        return host.begin("lookahead", image=image, host=host.settings())[1]()

    host.write({CONFIG: "version = 2\n"})
    host.start()
    assert "has not pulled" in look("absent:1")["error"]

    for count in (1, 3):
        layers = [oci.write_layer(tmp_path / f"{n}.tar", {f"f{n}": b""}) for n in range(count)]
        oci.write_archive(tmp_path / "image.tar", f"docker.io/library/i:{count}", layers, {})
        ctr("images", "import", tmp_path / "image.tar")
        found = eventually(lambda count=count: look(f"i:{count}").get("layers"), "the layers")

        names = [os.listdir(host.path(layer["path"])) for layer in found]
        assert names == [[f"f{n}"] for n in reversed(range(count))]
        assert set(re.findall(r"View|Active|Committed", ctr("snapshots", "list"))) == {"Committed"}
