"""Packs Sunaba's programs as OCI archives: each with its libraries, and with no shell.

Layers are ordered from what seldom changes to what changes with every build, and each is packed
again only when one of its files has changed.
"""

import argparse
import hashlib
import os
import re
from pathlib import Path

from devtools import oci
from devtools.paths import BUILD
from devtools.process import Failure, run, run_main

SHIM = "containerd-shim-kata-sunaba-v2"
RUNTIME = "/usr/lib/sunaba/runtime"
# The parts of the runtime root that change with the agent.
RUNTIME_VOLATILE = (f"{RUNTIME}/guest/initrd", f"{RUNTIME}/id")
CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
# Debian's own list, not the build machine's bundle, which may have private roots added.
PUBLIC_ROOTS = Path("/usr/share/ca-certificates/mozilla")
UNPRIVILEGED = 65532


def archive_path(name: str, build: Path = BUILD) -> Path:
    return build / "images" / f"{name}.tar"


def system_files(programs: list[Path]) -> oci.Files:
    """What dynamically linked programs need around them."""
    roots = sorted(PUBLIC_ROOTS.glob("*.crt"))
    if not roots:
        raise Failure(f"there are no certificates in {PUBLIC_ROOTS}; install ca-certificates")
    files: dict[str, oci.Entry] = {
        CA_BUNDLE: b"".join(root.read_bytes().rstrip() + b"\n" for root in roots),
        "/usr/lib/ssl/cert.pem": oci.Symlink(CA_BUNDLE),
        "/etc/nsswitch.conf": b"hosts: files dns\n",
        "/etc/passwd": b"root:x:0:0::/:\nsunaba:x:%d:%d::/:\n" % (UNPRIVILEGED, UNPRIVILEGED),
        "/etc/group": b"root:x:0:\nsunaba:x:%d:\n" % UNPRIVILEGED,
        "/tmp": oci.Directory(0o1777),
        "/run": oci.Directory(),
        "/var/run": oci.Symlink("../run"),
    }
    for program in programs:
        listing = run("ldd", program)
        if "not found" in listing:
            raise Failure(f"{program} needs libraries that are missing:\n{listing}")
        files |= {path: Path(path) for path in re.findall(r"(/\S+) \(0x", listing)}
    return files


def program_layers(build: Path, name: str) -> dict[str, oci.Files]:
    program = _built(build / "bin" / name)
    return {"system": system_files([program]), "programs": {f"/usr/bin/{program.name}": program}}


def node_layers(build: Path) -> dict[str, oci.Files]:
    daemons = [_built(build / "bin" / name) for name in ("sunaba-node", "sunaba-proxy")]
    runtime = oci.tree(_built(build / "runtime-root"), RUNTIME)
    volatile = {name: runtime.pop(name) for name in RUNTIME_VOLATILE if name in runtime}
    return {
        "runtime": runtime,
        "system": system_files(daemons),
        "guest": volatile,
        "programs": {
            **{f"/usr/bin/{daemon.name}": daemon for daemon in daemons},
            f"/usr/lib/sunaba/{SHIM}": _built(build / "bin" / SHIM),
        },
    }


def pack(directory: Path, files: oci.Files) -> oci.Layer:
    """Keeps the layer in `directory`, with a note of the files that it was packed from."""

    def version(entry: oci.Entry) -> object:
        if not isinstance(entry, Path):
            return entry
        status = entry.stat()
        return status.st_size, status.st_mode, status.st_mtime_ns

    versions = [(name, version(files[name])) for name in sorted(files)]
    inputs = hashlib.sha256(repr(versions).encode() + Path(oci.__file__).read_bytes()).hexdigest()
    tar, note = directory / "layer.tar", directory / "packed-from"
    if tar.exists() and note.exists():
        noted_inputs, _, digest = note.read_text().partition(" ")
        if noted_inputs == inputs:
            return oci.Layer(tar, digest)

    directory.mkdir(parents=True, exist_ok=True)
    note.unlink(missing_ok=True)
    layer = oci.write_layer(tar, files)
    note.write_text(f"{inputs} {layer.digest}")
    return layer


def _built(path: Path) -> Path:
    if not path.exists():
        raise Failure(f"{path} does not exist; `make images` builds it")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(prog="hack/images", description=__doc__)
    parser.add_argument("--build", type=Path, default=BUILD, help="the build directory")
    parser.add_argument("--registry", default=os.environ.get("REGISTRY") or "sunaba.test")
    parser.add_argument("--tag", default=os.environ.get("TAG") or "dev")
    args = parser.parse_args()
    if not re.fullmatch(r"\w[\w.-]{0,127}", args.tag, re.ASCII):
        raise Failure(f"{args.tag!r} is not a valid image tag")
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9.-]*(:\d+)?(/[a-z0-9][a-z0-9._-]*)*", args.registry):
        raise Failure(f"{args.registry!r} is not a registry prefix such as example.com/team")

    for name, user, layers in (
        ("sunaba-controller", UNPRIVILEGED, program_layers(args.build, "sunaba-controller")),
        ("sunaba-gateway", UNPRIVILEGED, program_layers(args.build, "sunaba-gateway")),
        ("sunaba-node", 0, node_layers(args.build)),
    ):
        archive = archive_path(name, args.build)
        store = archive.parent / "layers" / name
        config = {
            "Entrypoint": [f"/usr/bin/{name}"],
            "Env": ["PATH=/usr/bin"],
            "User": f"{user}:{user}",
            "Labels": {"org.opencontainers.image.title": name},
        }
        reference = f"{args.registry}/{name}:{args.tag}"
        packed = [pack(store / part, files) for part, files in layers.items()]
        oci.write_archive(archive, reference, packed, config)
        print(f"{archive}: {reference}")


if __name__ == "__main__":
    run_main("hack/images", main)
