"""`sunaba export` with a guest that lies, real registries, and the files that users really have."""

import base64
import contextlib
import ctypes
import gzip
import hashlib
import itertools
import json
import os
import subprocess
import tarfile
import threading
import time

import pytest

from component.cli_rig import SUCCESS, Rig, tar_of
from devtools import x509
from harness import registry

TAR = tar_of({"a": b"a" * 5000, "b": b"b"})
PASSWORD = "pass:word"
BASIC = base64.b64encode(f"me:{PASSWORD}".encode()).decode()
EXITED = {"status": "Failure", "details": {"causes": [{"reason": "ExitCode", "message": "137"}]}}


@pytest.fixture
def rig(pki, tmp_path):
    with contextlib.ExitStack() as stack:
        yield Rig(stack, tmp_path, *pki)


def log_in(rig, address, **entry):
    rig.put(".docker/config.json", {"auths": {f"https://{address}/v1/": entry}})


def push(rig, address, *flags, **options):
    name = f"{address}/team/box:1"
    return rig.export("--image", name, "--registry-ca", rig.ca.cert, *flags, **options)


# ---- The stream ----


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ([(1, TAR[:3000]), (3, SUCCESS)], "cut short"),
        ([(1, TAR[:5632]), (3, SUCCESS)], "its end is not marked"),
        ([(1, TAR)], "the connection ended before the command did"),
        ([(1, TAR), (3, EXITED)], "failed with status 137"),
        ([(1, b"<html>" * 200), (3, SUCCESS)], "damaged"),
        ([(1, tar_of({"../\x1b[2J": b""})), (3, SUCCESS)], r'"../\x1b[2J" is not a plain'),
        ([(1, tar_of({"large": bytes(1 << 20)})), (3, SUCCESS)], "a larger --max-size"),
    ],
    ids=["in a file", "between files", "no status", "killed", "no tar", "outside", "too large"],
)
def test_a_bad_stream_leaves_the_old_file(rig, messages, cause):
    (rig.out / "box.tar").write_text("old")
    rig.messages = messages
    rig.export("-o", "box.tar", "--max-size=1Mi", fails_with=cause)
    assert [path.read_text() for path in rig.out.iterdir()] == ["old"]


def test_a_kill_leaves_no_file(rig):
    sent, killed = threading.Event(), threading.Event()

    def messages():
        yield 1, tar_of({"large": bytes(32 << 20)})[: 31 << 20]  # more than sockets hold
        sent.set()
        killed.wait()

    rig.messages = messages()
    with rig.start("export", "box", "-o", "box.tar") as process:
        assert sent.wait(60)
        process.kill()
    killed.set()
    assert list(rig.out.iterdir()) == []


def test_a_guests_words_are_few_and_stay_text(rig):
    rig.messages = [(2, b"\x1b]0;title\x07\n" * 10000), (3, EXITED)]
    errors = rig.export("-o", "box.tar", fails_with=r"the sandbox says: \x1b]0;title\x07")
    assert "\x1b" not in errors and len(errors.splitlines()) < 110


def test_a_full_disk_is_an_error(rig):
    rig.export("-o", "/dev/full", fails_with="write /dev/full: No space left on device")


@pytest.mark.parametrize(
    "words",
    ["", "import", "export", "export box", "export a b -o f", "export box --image Upper -o f"],
)
def test_a_wrong_command_line_reaches_nothing(rig, words):
    with rig.start(*words.split()) as process:
        assert "--help" in process.communicate()[1]
    assert process.returncode == 2 and not rig.api.requests


# ---- The kubeconfig ----


def test_files_are_merged_and_a_plugin_gives_the_token(rig):
    rig.put("work/login", """echo '{"status": {"token": "'$1-$SUFFIX'"}}'""")
    plugin = {"command": "./login", "args": ["from"], "env": [{"name": "SUFFIX", "value": "it"}]}
    context = {"cluster": "test", "user": "plugin", "namespace": "team"}
    work = {
        "contexts": [{"name": "work", "context": context}],
        "users": [{"name": "plugin", "user": {"exec": plugin}}],
    }
    files = f"{rig.home}/absent:{rig.put('work/config', work)}:{rig.home}/.kube/config"

    def seen(*flags):
        rig.export("-o", "box.tar", *flags, KUBECONFIG=files)
        last = rig.api.requests[-1]
        return last.path.split("/")[4], last.authorization

    assert seen() == ("default", "Bearer cluster-token")
    assert seen("--context=work") == ("team", "Bearer from-it")
    assert seen("--context=work", "-n", "other") == ("other", "Bearer from-it")
    rig.export("-o", "box.tar", "--context=absent", fails_with="there is no context absent")
    rig.export("-o", "box.tar", "-n", "a/../b", fails_with="is not a name")


# ---- Real registries ----


def bcrypt(password):
    crypt = ctypes.CDLL("libcrypt.so.1").crypt
    crypt.restype = ctypes.c_char_p
    return crypt(password.encode(), b"$2b$04$" + b"." * 22).decode()


@pytest.mark.slow
def test_a_push_with_a_password_and_a_private_ca(rig, tmp_path):
    (tmp_path / "users").write_text(f"me:{bcrypt(PASSWORD)}\n")
    auth = {"htpasswd": {"realm": "test", "path": str(tmp_path / "users")}}
    store = rig.stack.enter_context(registry.serving(tmp_path, keys=rig.keys, auth=auth))
    content = os.urandom(3 << 20)
    rig.messages = [(1, tar_of({"file": content})), (3, SUCCESS)]

    rig.export("--image", f"{store.address}/team/box:1", fails_with="--registry-ca")
    push(rig, store.address, fails_with="without credentials")
    log_in(rig, store.address, username="me", password="wrong")
    push(rig, store.address, fails_with="with your credentials")
    assert not [request for request in rig.api.requests if request.path.endswith("/exec")]

    log_in(rig, store.address, auth=BASIC)
    printed = push(rig, store.address)
    assert printed == f"{store.address}/team/box:1@{store.digest('team/box', '1')}\n"
    config, layer = store.image("team/box", "1")
    diff_id = hashlib.sha256(gzip.decompress(layer.read_bytes())).hexdigest()
    assert config["rootfs"]["diff_ids"] == [f"sha256:{diff_id}"]
    with tarfile.open(layer) as tar:
        assert tar.extractfile("file").read() == content

    answer = json.dumps({"Username": "me", "Secret": PASSWORD})
    rig.put("bin/docker-credential-own", f"[ $(cat) = {store.address} ] && echo '{answer}'")
    rig.put(".docker/config.json", {"credHelpers": {store.address: "own"}})
    assert push(rig, store.address) == printed

    rig.messages = [(1, TAR), (3, EXITED)]
    push(rig, store.address, fails_with="137")
    assert printed.strip().endswith(store.digest("team/box", "1"))
    assert list(rig.out.iterdir()) == []


def sign(signer, claims):
    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    header = {"alg": "RS256", "typ": "JWT", "x5c": [signer.cert.read_text().split("-----")[2]]}
    header["x5c"][0] = header["x5c"][0].replace("\n", "")
    text = b".".join(encode(json.dumps(part).encode()) for part in (header, claims))
    signature = subprocess.check_output(["openssl", "sha256", "-sign", signer.key], input=text)
    return (text + b"." + encode(signature)).decode()


@pytest.mark.slow
@pytest.mark.parametrize("entry", [{"auth": BASIC}, {"identitytoken": "a&b"}], ids=str)
def test_a_push_with_tokens(rig, tmp_path, entry):
    signer = x509.KeyPair(tmp_path / "signer")
    files = ("-keyout", signer.key, "-out", signer.cert)
    subprocess.run(["openssl", "req", "-x509", "-noenc", "-subj", "/CN=signer", *files], check=True)

    def give_token(request, _):
        asked = f"{request.fields} {request.body.decode().replace('%2F', '/')}"
        known = request.authorization == f"Basic {BASIC}" or "refresh_token=a%26b&" in asked
        if not (known and "team/box" in asked):
            return 401, {}, None
        access = [{"type": "repository", "name": "team/box", "actions": ["pull", "push"]}]
        claims = {"iss": "issuer", "aud": "the registry", "exp": int(time.time()) + 600}
        field = "token" if request.method == "GET" else "access_token"
        return 200, {}, {field: sign(signer, claims | {"access": access})}

    token = {"realm": rig.serve(give_token).url, "service": "the registry", "issuer": "issuer"}
    auth = {"token": token | {"rootcertbundle": str(signer.cert)}}
    store = rig.stack.enter_context(registry.serving(tmp_path, keys=rig.keys, auth=auth))
    push(rig, store.address, fails_with="refused to give a token without credentials")
    log_in(rig, store.address, **entry)
    assert push(rig, store.address).strip().endswith(store.digest("team/box", "1"))


@pytest.mark.slow
def test_plain_http_only_on_request(rig, tmp_path):
    store = rig.stack.enter_context(registry.serving(tmp_path))
    push(rig, store.address, fails_with="--plain-http")
    assert store.digest("team/box", "1") is None
    assert push(rig, store.address, "--plain-http").strip().endswith(store.digest("team/box", "1"))


# ---- Registries that misbehave ----


def accept(request, _=None, uploads="/upload"):
    status = {"POST": 202, "PUT": 201, "HEAD": 404, "DELETE": 204}[request.method]
    return status, {"Location": uploads}, None


def challenge(header):
    return 401, {"WWW-Authenticate": header}, None


@pytest.mark.parametrize("how", ["redirect", "upload"])
def test_another_host_gets_no_credential(rig, how):
    other = rig.serve(accept)

    def answer(request, _):
        if request.authorization != f"Basic {BASIC}":
            return challenge("Basic")
        if how == "redirect" and request.path == "/upload":
            return 307, {"Location": f"{other.url}/upload"}, None
        return accept(request, uploads=f"{other.url}/upload" if how == "upload" else "/upload")

    front = rig.serve(answer)
    log_in(rig, front.address, auth=BASIC)
    push(rig, front.address)
    assert [request for request in other.requests if request.body.startswith(b"\x1f\x8b")]
    assert {request.authorization for request in other.requests} == {None}


def test_another_host_cannot_ask_for_the_credential(rig):
    other = rig.serve(lambda *_: challenge(f'Bearer realm="{other.url}/token"'))
    front = rig.serve(lambda *_: (307, {"Location": other.url}, None))
    log_in(rig, front.address, auth=BASIC)
    push(rig, front.address, fails_with="refused")
    assert [request.authorization for request in other.requests] == [None]


@pytest.mark.parametrize("entry", [{"auth": BASIC}, {"identitytoken": "secret"}], ids=str)
def test_a_token_service_cannot_pass_the_credential_on(rig, entry):
    other = rig.serve(lambda *_: (401, {}, None))
    service = rig.serve(lambda *_: (307, {"Location": other.url}, None))
    front = rig.serve(lambda *_: challenge(f'Bearer realm="{service.url}"'))
    log_in(rig, front.address, **entry)
    push(rig, front.address, fails_with="127.0.0.1")
    assert service.requests
    assert not [request for request in other.requests if request.authorization or request.body]


def test_a_registry_cannot_lead_to_plain_http(rig):
    plain = rig.serve(accept, tls=False)
    for answer in (challenge(f'Bearer realm="{plain.url}"'), (307, {"Location": plain.url}, None)):
        front = rig.serve(lambda *_, answer=answer: answer)
        log_in(rig, front.address, auth=BASIC)
        push(rig, front.address, fails_with="needs --plain-http")
    assert plain.requests == []


@pytest.mark.slow
def test_a_push_outlasts_its_tokens_and_an_outage(rig):
    numbers, spent, outages = itertools.count(), {None}, [503]
    service = rig.serve(lambda *_: (200, {}, {"token": str(next(numbers))}))

    def answer(request, _):
        if request.authorization in spent:
            return challenge(f'Bearer realm="{service.url}"')
        spent.add(request.authorization)
        return (outages.pop(), {}, None) if request.body and outages else accept(request)

    front = rig.serve(answer)
    digest = push(rig, front.address).strip().rpartition(":")[2]
    assert hashlib.sha256(front.requests[-1].body).hexdigest() == digest and not outages
