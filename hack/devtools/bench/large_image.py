"""The first start of a 1 GiB image in a new namespace: a Sandbox, beside a runc pod."""

import random
import secrets
import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median

from devtools import oci
from devtools.bench import Comparison, scaled, starts
from devtools.bench.pods import Pods, in_new_namespace, runc, sandbox, spec_with
from devtools.cluster import client, fixtures, layout
from devtools.process import run
from devtools.progress import step

IMAGE_MIB = 1024
# Most files of an image are small, and most of its bytes are in a few large ones.
FILE_KIB = [2] * 64 + [32] * 16 + [512] * 4 + [4096]


def _tools_layers(directory: Path) -> list[oci.Layer]:
    archive = fixtures.tools()
    digests = oci.read_archive(archive).layers
    with tarfile.open(archive) as tar:
        for digest in digests:
            tar.extract(oci.blob_path(digest), directory)
    return [oci.Layer(directory / oci.blob_path(digest), digest) for digest in digests]


def _random_layer(path: Path, mib: float) -> oci.Layer:
    folders = range(max(1, round(mib * 1024 / sum(FILE_KIB))))
    files = {
        f"opt/filler/{folder}/{number}": random.randbytes(kib * 1024)
        for folder in folders
        for number, kib in enumerate(FILE_KIB)
    }
    return oci.write_layer(path, files)


@contextmanager
def _new_image() -> Iterator[tuple[str, float]]:
    """One that no cache of the node has. Gives its name, and the seconds that its import took."""
    name = f"sunaba.test/large:{secrets.token_hex(4)}"
    with tempfile.TemporaryDirectory(dir=layout.STATE) as scratch:
        directory = Path(scratch)
        layers = _tools_layers(directory)
        missing = scaled(IMAGE_MIB) - sum(each.path.stat().st_size for each in layers) / (1 << 20)
        layers.append(_random_layer(directory / "filler.tar", missing))
        oci.write_archive(directory / "image.tar", name, layers, {"Env": fixtures.ENVIRONMENT})
        started = time.monotonic()
        image = client.import_image(directory / "image.tar")
        seconds = time.monotonic() - started
    try:
        yield name, seconds
    finally:
        run(*client.CTR, "images", "remove", "--sync", name, image.id)


def measure(pods: Pods, rounds: int) -> Comparison:
    rounds = max(1, rounds // 30)
    ours, baseline, imports = [], [], []
    with step(f"Starting a new image of {scaled(IMAGE_MIB)} MiB in a new namespace"):
        for phase in sorted(starts.phases(rounds)):
            with in_new_namespace(pods.api) as tenant, _new_image() as (image, seconds):
                spec = spec_with(image=image)
                ours.append(starts.timed(tenant, sandbox(spec), ["large-sandbox"], phase))
                baseline.append(starts.timed(tenant, runc(spec), ["large-runc"], phase))
                imports.append(seconds)
                tenant.remove_all()
    result = starts.comparison(ours, baseline)
    imported = f"containerd's import, which both need first (not counted): {median(imports):.1f} s"
    return replace(result, notes=[*result.notes, imported])
