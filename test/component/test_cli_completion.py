"""Completion, in the real shells."""

import contextlib
import os
import pty
import select
import shutil
import subprocess

import pytest

from component.cli_rig import Rig
from devtools import x509
from devtools.paths import BUILD

OBJECTS = {
    "default/sandboxes": ["coder", "other", "evil$(reboot)"],
    "team/sandboxes": ["teams-own"],
    "default/sandboxsnapshots": ["warm"],
    "v1/namespaces": ["team"],
}
# What is typed before a tab, and the line after it.
LINES = {
    "sunaba sus": "sunaba suspend",
    "sunaba logs c": "sunaba logs coder",
    "sunaba -n team logs t": "sunaba -n team logs teams-own",
    "sunaba fork coder --tt": "sunaba fork coder --ttl",
    "sunaba ls -o j": "sunaba ls -o json",
    "sunaba ls --namespace=t": "sunaba ls --namespace=team",
    "sunaba create --from ": "sunaba create --from warm",
    "sunaba rm coder sn": "sunaba rm coder snapshot/warm",
    "sunaba --context arn:aws:": "sunaba --context arn:aws:eks/prod",
    "sunaba create -f box": "sunaba create -f box.yaml",
}
SHELLS = {
    "bash": ("bash --norc", "source <(sunaba completion bash)"),
    "zsh": ("zsh -f", "autoload compinit; compinit -uD; source <(sunaba completion zsh)"),
    "fish": ("fish --no-config", "sunaba completion fish | source"),
}


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    directory = tmp_path_factory.mktemp("completion")
    ca, keys = (x509.KeyPair(directory / name) for name in ("ca", "server"))
    x509.create_ca(ca, "Test CA")
    x509.issue(keys, ca, "/CN=server", ["127.0.0.1"])

    def answer(request, _):
        names = OBJECTS.get("/".join(request.path.split("/")[-2:]), [])
        return 200, {}, {"items": [{"metadata": {"name": each, "uid": each}} for each in names]}

    with contextlib.ExitStack() as stack:
        rig = Rig(stack, directory, ca, keys)
        rig.api.answer = answer
        rig.kubeconfig["contexts"].append({"name": "arn:aws:eks/prod"})
        rig.put(".kube/config", rig.kubeconfig)
        (rig.out / "box.yaml").touch()
        yield rig


def test_kubectl_gets_plain_names_and_a_directive(rig):
    def offers(*words, home=rig.home):
        command = [BUILD / "bin/kubectl_complete-sunaba", *words]
        lines = subprocess.check_output(command, env={"HOME": home}, text=True).splitlines()
        return [line.split("\t")[0] for line in lines]

    assert offers("logs", "") == ["coder", "other", ":4"]
    assert offers("logs", "coder", "") == offers("nonsense", "") == [":4"]
    assert offers("logs", "", home=rig.out) == [":4"]
    assert offers("create", "-f", "") == [":0"]


@pytest.mark.parametrize(
    "shell", ["bash", *(pytest.param(each, marks=pytest.mark.slow) for each in ("zsh", "fish"))]
)
def test_a_tab_completes(rig, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    command, setup = SHELLS[shell]
    keyboard, terminal = pty.openpty()
    variables = {"HOME": rig.home, "PATH": f"{BUILD}/bin:{os.defpath}", "TERM": "xterm"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    argv = ["setsid", "--ctty", *command.split()]
    with subprocess.Popen(argv, env=variables, cwd=rig.out, **streams) as process:
        os.close(terminal)
        # After the tab, Ctrl-A goes back to turn the line into one that records itself.
        keys = "".join(f"{line}\t\x01echo >>../{shell} \n" for line in LINES)
        os.write(keyboard, f"{setup}\n{keys}exit\n".encode())
        with contextlib.suppress(OSError):
            while select.select([keyboard], [], [], 30)[0] and os.read(keyboard, 4096):
                pass
        os.close(keyboard)
        process.kill()
    assert (rig.out.parent / shell).read_text().splitlines() == list(LINES.values())
