"""The images that the cluster starts with, built into the cache."""

import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from devtools import oci, x509
from devtools.cache import cached
from devtools.cluster import layout, programs
from devtools.process import run

ENVIRONMENT = ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]
CA_BUNDLE = "etc/ssl/certs/ca-certificates.crt"
TOOLS_SUITE = "trixie"
TOOLS = ["bash", "ca-certificates", "curl", "git", "nodejs", "procps", "python3"]


def ensure_origin_ca() -> None:
    if not layout.ORIGIN_CA.cert.exists():
        x509.create_ca(layout.ORIGIN_CA, "Sunaba mock internet root")


def pause(debian: Path) -> Path:
    files = {"pause": debian / "bin/catatonit"}
    return _single_layer(layout.PAUSE_IMAGE, files, {"Entrypoint": ["/pause", "-P"]})


def coredns(program: Path) -> Path:
    return _single_layer(layout.COREDNS_IMAGE, {"coredns": program}, {"Entrypoint": ["/coredns"]})


def busybox(debian: Path) -> Path:
    program = debian / "bin/busybox"
    files: dict[str, oci.Entry] = {
        **{f"bin/{applet}": oci.Symlink("busybox") for applet in run(program, "--list").split()},
        "bin/busybox": program,
        "etc/group": b"root:x:0:\nnogroup:x:65534:\n",
        "etc/passwd": b"root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n",
        "root": oci.Directory(0o700),
        "tmp": oci.Directory(0o1777),
        "usr/bin/env": oci.Symlink("/bin/busybox"),
    }
    return _single_layer(layout.BUSYBOX_IMAGE, files, {"Cmd": ["sh"], "Env": ENVIRONMENT})


def tools(name: str = layout.TOOLS_IMAGE, packages: list[str] = TOOLS) -> Path:
    """Debian, under a second layer that makes its system store trust the mock origins."""
    ca = layout.ORIGIN_CA.cert.read_bytes()

    def layers(directory: Path) -> list[oci.Layer]:
        base = directory / "debian.tar"
        unwanted = [f"/usr/share/{each}/*" for each in ("doc", "info", "locale", "man")]
        options = [f"--dpkgopt=path-exclude={pattern}" for pattern in unwanted]
        programs.mmdebstrap(TOOLS_SUITE, base, "apt", packages, *options)
        with tarfile.open(base) as tar:
            bundle = oci.read_member(tar, f"./{CA_BUNDLE}")
        installed = "/usr/local/share/ca-certificates/mock-internet.crt"
        subject_hash = run("openssl", "x509", "-noout", "-hash", stdin=ca.decode()).strip()
        trust: oci.Files = {
            CA_BUNDLE: bundle + ca,
            installed: ca,
            f"etc/ssl/certs/{subject_hash}.0": oci.Symlink(installed),
        }
        return [oci.Layer.of_tar(base), oci.write_layer(directory / "trust.tar", trust)]

    config = {"Cmd": ["bash"], "Env": [*ENVIRONMENT, "LANG=C.UTF-8"]}
    return _image(name, (TOOLS_SUITE, packages, ca), layers, config)


def _single_layer(name: str, files: oci.Files, config: dict[str, Any]) -> Path:
    return _image(name, files, lambda work: [oci.write_layer(work / "layer.tar", files)], config)


def _image(
    name: str, recipe: object, layers: Callable[[Path], list[oci.Layer]], config: dict[str, Any]
) -> Path:
    def build(directory: Path) -> None:
        made = layers(directory)
        oci.write_archive(directory / "image.tar", name, made, config)
        for layer in made:
            layer.path.unlink()

    short = name.rpartition("/")[2].partition(":")[0]
    return cached(f"image-{short}", (name, recipe, config), f"Building {name}", build) / "image.tar"
