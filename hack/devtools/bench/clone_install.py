"""`git clone` and `pip install` in a new pod: a Sandbox under a policy, beside a runc pod."""

import hashlib
import secrets
import shutil
import time
import zipfile
from functools import partial
from pathlib import Path
from statistics import median

from devtools.bench import Comparison, starts
from devtools.bench.pods import Pods, runc, sandbox, spec_with
from devtools.cache import cached
from devtools.cluster import client, fixtures, site
from devtools.cluster.site import Reply, Request
from devtools.mocks import DOMAIN
from devtools.paths import CACHE
from devtools.process import Failure, run
from devtools.progress import step

IMAGE = "sunaba.test/tools-pip:1"
PIP = CACHE / "venv/bin/pip"
PYTHON = "3.13"
# The repository has this one's files, as one commit.
TREE = "django==6.1.4"
INSTALLED = "requests"
WHEELS = [
    "requests==2.34.2",
    "certifi==2026.10.19.post1",
    "charset-normalizer==3.5.3",
    "idna==3.22",
    "urllib3==2.8.1",
]
CLONE = "git clone --quiet https://{host}/repo.git /root/repo"
INSTALL = (
    "pip install --quiet --disable-pip-version-check --root-user-action=ignore"
    f" --target=/root/packages --index-url=https://{{host}}/simple {INSTALLED}"
)
# They print how many files the clone has, and how many packages there are.
CHECK = "find /root/repo/* -type f | wc -l; ls -d /root/packages/*.dist-info | wc -l"


def _content() -> Path:
    """A directory with repo.git, its files in tree/, and wheels/."""

    def build(directory: Path) -> None:
        if not PIP.exists():
            raise Failure("clone_install needs pip: run `hack/deps test`")
        flags = ("--no-deps", "--only-binary=:all:", f"--python-version={PYTHON}")
        run(PIP, "download", *flags, f"--dest={directory / 'wheels'}", *WHEELS)
        run(PIP, "download", *flags, f"--dest={directory / 'source'}", TREE)
        with zipfile.ZipFile(next((directory / "source").iterdir())) as wheel:
            wheel.extractall(directory / "tree")
        shutil.rmtree(directory / "source")
        git = ("git", f"--git-dir={directory / 'repo.git'}")
        author = ("-c", "user.name=A", "-c", f"user.email=a@{DOMAIN}")
        tree = f"--work-tree={directory / 'tree'}"
        run(*git, "init", "--bare", "--initial-branch=main")
        run(*git, tree, "add", "--all", "--force")
        run(*git, tree, *author, "commit", "--no-gpg-sign", f"--message={TREE}")
        run(*git, "gc")

    return cached("bench-packages", (TREE, WHEELS), "Fetching a source tree and wheels", build)


def _serve(content: Path, request: Request) -> Reply:
    """A git server, and a package index (PEP 503)."""
    if request.target.startswith("/repo.git/"):
        return site.git_http(content, request)
    for wheel in (content / "wheels").iterdir():
        if request.target == f"/{wheel.name}":
            return 200, {}, wheel.read_bytes()
        if request.target == f"/simple/{wheel.name.partition('-')[0].replace('_', '-')}/":
            digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
            page = f'<!DOCTYPE html><a href="/{wheel.name}#sha256={digest}">{wheel.name}</a>'
            return 200, {"Content-Type": "text/html"}, page.encode()
    return 404, {}, b""


def _seconds(pods: Pods, name: str, script: str) -> float:
    started = time.monotonic()
    pods.shell(name, script)
    return time.monotonic() - started


def measure(pods: Pods, rounds: int) -> Comparison:
    rounds, content = max(1, rounds // 30), _content()
    client.import_image(fixtures.tools(IMAGE, [*fixtures.TOOLS, "python3-pip"]))
    files = sum(each.is_file() for each in (content / "tree").rglob("*"))
    host, spec = f"forge-{secrets.token_hex(3)}.{DOMAIN}", spec_with(image=IMAGE)
    kinds = {"sandbox": sandbox(spec), "runc": runc(spec)}
    clones: dict[str, list[float]] = {side: [] for side in kinds}
    totals: dict[str, list[float]] = {side: [] for side in kinds}
    with step("Cloning and installing, in a Sandbox and under runc"), site.of(host) as forge:
        forge.serve(partial(_serve, content))
        # With methods to check, the proxy inspects each request.
        pods.allow("forge", [{"hosts": [host], "http": [{"methods": ["GET", "POST"]}]}])
        for number in range(rounds):
            for side, kind in kinds.items():
                name = f"install-{side}-{number}"
                pods.start(kind, name)
                starts.settle(pods)
                clone = _seconds(pods, name, CLONE.format(host=host))
                clones[side].append(clone)
                totals[side].append(clone + _seconds(pods, name, INSTALL.format(host=host)))
                if (found := pods.shell(name, CHECK).split()) != [str(files), str(len(WHEELS))]:
                    raise Failure(f"{name} has {found[0]} files, and {found[1]} packages")
    note = "of that, the clone of {} files: {:.1f} s, and under runc {:.1f} s"
    notes = [note.format(files, *map(median, clones.values()))]
    return Comparison(totals["sandbox"], totals["runc"], "s", "runc", notes)
