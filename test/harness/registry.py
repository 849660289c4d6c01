"""A real image registry: Debian 13's docker-registry, unpacked into the cache."""

import json
import re
import shutil
import subprocess
from contextlib import contextmanager

from devtools.cache import cached
from devtools.cluster import programs
from harness.commands import eventually


def program():
    def build(directory):
        programs.mmdebstrap("trixie", directory / "root", "extract", ["docker-registry"])
        shutil.copy(directory / "root/usr/bin/docker-registry", directory)
        shutil.rmtree(directory / "root")

    return cached("registry", "trixie", "Fetching the image registry", build) / "docker-registry"


class Registry:
    def __init__(self, directory, address):
        self.store = directory / "store/docker/registry/v2"
        self.address = address

    def blob(self, digest):
        name = digest.removeprefix("sha256:")
        return self.store / "blobs/sha256" / name[:2] / name / "data"

    def digest(self, repository, tag):
        """Of the manifest that the tag names, or None."""
        link = self.store / "repositories" / repository / "_manifests/tags" / tag / "current/link"
        return link.read_text() if link.exists() else None

    def image(self, repository, tag):
        """Its configuration, and the file of its one layer."""
        manifest = json.loads(self.blob(self.digest(repository, tag)).read_text())
        (layer,) = manifest["layers"]
        config = json.loads(self.blob(manifest["config"]["digest"]).read_text())
        return config, self.blob(layer["digest"])


@contextmanager
def serving(directory, spawn=subprocess.Popen, keys=None, auth=None):
    """On the loopback of wherever `spawn` starts it. With `keys` it speaks TLS."""
    directory.mkdir(parents=True, exist_ok=True)
    http = {"addr": "127.0.0.1:0"}
    if keys:
        http["tls"] = {"certificate": str(keys.cert), "key": str(keys.key)}
    storage = {"filesystem": {"rootdirectory": str(directory / "store")}}
    settings = {"version": 0.1, "storage": storage, "http": http} | ({"auth": auth} if auth else {})
    (directory / "config.yaml").write_text(json.dumps(settings))

    log = directory / "log"
    with log.open("wb") as file:
        process = spawn([program(), "serve", directory / "config.yaml"], stdout=file, stderr=file)
    try:
        pattern = r"listening on (127\.0\.0\.1:\d+)"
        found = eventually(lambda: re.search(pattern, log.read_text()), "the registry", pause=0.05)
        yield Registry(directory, found[1])
    finally:
        process.terminate()
        process.wait()
