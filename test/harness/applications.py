"""What real clients expect of a host, as applications for `Site.serve`."""

import gzip
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from base64 import b64encode

from devtools.cluster.site import git_http
from devtools.process import run
from harness.commands import TIMEOUT


def basic(user, password):
    return "Basic " + b64encode(f"{user}:{password}".encode()).decode()


def demanding(authorization, app):
    def guarded(request):
        if request.headers.get_all("Authorization") != [authorization]:
            return 401, {"WWW-Authenticate": f'{authorization.split()[0]} realm="mock"'}, b""
        return app(request)

    return guarded


def greeting(_):
    return 200, {}, b"hello"


def files(documents):
    """Each target has bytes, a JSON document, or a whole reply."""

    def app(request):
        found = documents.get(request.target, (404, {}, b""))
        return found if isinstance(found, tuple) else (200, {}, found)

    return app


class Git:
    """git's own HTTP server, with a repository /repo.git whose branches each have a commit."""

    def __init__(self, directory, branches):
        self.directory = directory
        run("git", "init", "--bare", "--initial-branch=b0", directory / "repo.git")
        commit = "commit refs/heads/b{0}\ncommitter A <a@example.test> {0} +0000\ndata 0\n\n"
        self.git("fast-import", stdin="".join(map(commit.format, range(branches))))

    def git(self, *args, **options):
        return run("git", "-C", self.directory / "repo.git", *args, **options).strip()

    def __call__(self, request):
        return git_http(self.directory, request)


class Model:
    """Streams a chat completion. Each word waits for a call that says the one before arrived."""

    def __init__(self, words):
        self.words = words
        self.arrived = threading.Semaphore(0)

    def __call__(self, request):
        if request.target == "/v1/chat/completions":
            return 200, {"Content-Type": "text/event-stream"}, self.events()
        self.arrived.release()
        return 200, {}, {"object": "list", "data": []}

    def events(self):
        for word in self.words:
            chunk = {"choices": [{"index": 0, "delta": {"content": word}}]}
            yield f"data: {json.dumps(chunk)}\n\n".encode()
            if not self.arrived.acquire(timeout=TIMEOUT):
                return
        yield b"data: [DONE]\n\n"


WHEEL = "acme-1.0-py3-none-any.whl"


def wheel():
    """The Python package `acme`, which says hello when it is imported."""
    members = {
        "acme.py": "print('hello')\n",
        "acme-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n",
        "acme-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
        "acme-1.0.dist-info/RECORD": "",
    }
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


def python_index(url, content):
    link = f'<a href="{url}#sha256={hashlib.sha256(content).hexdigest()}">{WHEEL}</a>'
    page = (200, {"Content-Type": "text/html"}, f"<!DOCTYPE html>{link}".encode())
    return files({"/simple/acme/": page})


def npm_registry(host):
    """Has `@acme/pkg`, which says hello when it is required."""
    manifest = {"name": "@acme/pkg", "version": "1.0.0"}
    members = {"package.json": json.dumps(manifest), "index.js": "console.log('hello')"}
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, text in members.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    tarball, path = content.getvalue(), "/@acme/pkg/-/pkg-1.0.0.tgz"
    integrity = "sha512-" + b64encode(hashlib.sha512(tarball).digest()).decode()
    version = manifest | {"dist": {"tarball": f"https://{host}{path}", "integrity": integrity}}
    listing = {
        "name": "@acme/pkg",
        "dist-tags": {"latest": "1.0.0"},
        "versions": {"1.0.0": version},
    }
    return files({"/@acme%2fpkg": listing, path: tarball})


def apt_repository(directory, names):
    """Has a package for each name, with the file /NAME. They are behind redirects."""
    documents, index = {}, ""
    for name in names:
        control = f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: A\nDescription: A\n"
        (directory / name / "DEBIAN").mkdir(parents=True)
        (directory / name / "DEBIAN/control").write_text(control)
        (directory / name / name).write_text("hello\n")
        run("dpkg-deb", "--build", directory / name)
        package = (directory / f"{name}.deb").read_bytes()
        documents[f"/{name}.deb"] = (302, {"Location": f"/pool/{name}.deb"}, b"")
        documents[f"/pool/{name}.deb"] = package
        digest = hashlib.sha256(package).hexdigest()
        index += f"{control}Filename: {name}.deb\nSize: {len(package)}\nSHA256: {digest}\n\n"
    return files({"/Packages.gz": gzip.compress(index.encode()), **documents})
