"""Real OpenSSH at both ends of `sunaba ssh`."""

import os
import shutil
import subprocess

import pytest

from harness import commands, eventually, special_images
from harness.command_line import CommandLine

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("ssh"), reason="OpenSSH's client is not installed"),
]

GREETING = {"env": [{"name": "GREETING", "value": "good day"}]}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Its name would be syntax to a shell and to ssh."""
    return tmp_path_factory.mktemp("home") / "a b'c%h$(d);e"


@pytest.fixture(scope="module")
def sunaba(shared_ns, home):
    return CommandLine(shared_ns, f"HOME={home}")


@pytest.fixture(scope="module")
def box(shared_ns):
    """Its first process reaps the orphans that sshd leaves."""
    idle = ["/dev/.sunaba/idle"]
    yield shared_ns.sandbox("sshd", image=special_images.sshd(), command=idle, container=GREETING)
    shared_ns.delete("sandbox", "sshd", "--wait=false")


def test_it_logs_in_and_leaves_nothing(sunaba, box):
    script = 'cat; echo "$USER $GREETING ${SSH_AUTH_SOCK:-no agent}"; exit 4'
    done = sunaba("ssh", box.name, "--", script, stdin="in\n", check=False)
    assert (done.status, done.stdout, done.stderr) == (4, "in\nroot good day no agent\n", "")
    assert sunaba("ssh", box.name, "-t", "-udev", "--", "whoami; tty").stdout.startswith(
        "dev\r\n/dev/pts/"
    )
    eventually(lambda: "ssh" not in box.sh("ps; ls -a /dev/shm").stdout, "sshd and its keys to go")


def test_it_needs_neither_root_nor_a_writable_root(sunaba, shared_ns):
    confined = {
        "runAsUser": 1000,
        "readOnlyRootFilesystem": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
    }
    image = special_images.sshd()
    shared_ns.sandbox("confined", image=image, container={"securityContext": confined})
    assert sunaba("ssh", "confined", "whoami").stdout == "dev\n"
    shared_ns.delete("sandbox", "confined", "--wait=false")


def test_the_printed_settings_serve_scp_and_sftp(sunaba, box, home, tmp_path):
    """As for an editor: with a key of the user's, and none of the shell's variables."""
    home.mkdir(exist_ok=True)
    subprocess.run(["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", home / "key"], check=True)
    printed = sunaba("ssh", box.name, "--print-config", "-i", home / "key").stdout
    (tmp_path / "config").write_text(printed)
    (tmp_path / "file").write_bytes(data := os.urandom(1 << 20))
    host = f"{box.name}.{box.namespace.name}.sunaba"
    bare = ("env", "--ignore-environment", f"HOME={home}", f"PATH={os.defpath}")

    commands.run(*bare, "scp", "-F", tmp_path / "config", tmp_path / "file", f"{host}:/tmp/file")
    batch = f"get /tmp/file {tmp_path}/back\n"
    commands.run(*bare, "sftp", "-F", tmp_path / "config", "-b-", host, stdin=batch)
    assert (tmp_path / "back").read_bytes() == data


def test_a_port_is_forwarded(sunaba, box, tmp_path):
    serve = "echo page >/tmp/index.html; httpd -p 127.0.0.1:8080 -h /tmp; echo ready; cat"
    words = ("ssh", box.name, "-L", f"{tmp_path}/socket:127.0.0.1:8080", "--", serve)
    with sunaba.spawn(*words, stdin=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        fetched = commands.run("curl", "-s", "--unix-socket", tmp_path / "socket", "localhost")
    assert (fetched.stdout, process.returncode) == ("page\n", 0)


def test_a_server_that_listens_is_reached_by_its_port(sunaba, box, tmp_path):
    refused = sunaba("ssh", box.name, "--port=2222", "true", check=False)
    assert refused.status == 255 and "nothing serves port 2222" in refused.stderr

    subprocess.run(["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", tmp_path / "key"], check=True)
    sunaba("cp", tmp_path / "key", tmp_path / "key.pub", f"{box.name}:/own")
    box.sh(
        "mkdir -p /run/sshd; /sbin/sshd -f /dev/null -h /own/key -o ListenAddress=127.0.0.1:2222"
        " -o AuthorizedKeysFile=/own/key.pub -o PidFile=/own/pid"
    )
    data = os.urandom(1 << 20)
    done = sunaba("ssh", box.name, "--port=2222", "-i", tmp_path / "key", "cat", stdin=data)
    assert done.stdout_bytes == data
    box.sh("kill $(cat /own/pid)")


def test_an_image_without_sshd_is_explained(sunaba, shared_ns):
    shared_ns.sandbox("bare")
    done = sunaba("ssh", "bare", check=False)
    assert done.status == 255 and "install OpenSSH's server" in done.stderr
    shared_ns.delete("sandbox", "bare", "--wait=false")
