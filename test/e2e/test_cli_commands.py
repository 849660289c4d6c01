"""exec, shell, cp and run on real sandboxes."""

import hashlib
import os
import random
import signal
import stat
import termios

import pytest

from harness import commands, eventually, manifests
from harness.command_line import CommandLine, children, send_signal
from harness.commands import TIMEOUT
from harness.manifests import BUSYBOX, TOOLS
from harness.terminal import Terminal

READY = b"ready\n"


@pytest.fixture(scope="module")
def sunaba(shared_ns):
    return CommandLine(shared_ns)


@pytest.fixture(scope="module")
def box(shared_ns):
    yield shared_ns.sandbox("commands")
    shared_ns.delete("sandbox", "commands", "--wait=false")


def noise(size):
    return random.Random(size).randbytes(size)


def describe(top):
    def facts(path):
        st = path.lstat()
        if path.is_symlink():
            return os.readlink(path)
        content = (st.st_nlink, path.read_bytes()) if path.is_file() else None
        return stat.filemode(st.st_mode), int(st.st_mtime), content

    return {path.relative_to(top): facts(path) for path in [top, *top.rglob("*")]}


def is_gone(ns, name, kind="sandbox"):
    found = ns.get(kind, name)
    return not found or "deletionTimestamp" in found["metadata"]


def test_exec_carries_exact_bytes_and_the_status(sunaba, box):
    data = noise(600_000)
    script = 'cat; printf %s "$PWD $(id -u) $SAID $1" >&2; exit 7'
    options = ("-i", "-w/tmp", "-u1234", "-eSAID=a=b")
    words = ("--", "sh", "-c", script, "sh", "é $x")
    done = sunaba("exec", box.name, *options, *words, stdin=data, check=False)
    assert (done.status, done.stderr) == (7, "/tmp 1234 a=b é $x")
    assert done.stdout_bytes == data


def test_a_tree_goes_in_and_comes_back(sunaba, box, tmp_path):
    tree = tmp_path / "tree"
    (tree / "deep/empty").mkdir(parents=True)
    (tree / "deep/data").write_bytes(noise(200_000))
    (tree / os.fsdecode(b"caf\xe9 \n" + b"n" * 200)).touch(0o600)
    (tree / "twin").hardlink_to(tree / "deep/data")
    (tree / "deep/link").symlink_to("../twin")
    (tree / "twin").chmod(0o750)
    for path in (tree / "twin", tree / "deep", tree):
        os.utime(path, (10**9, 10**9))

    sunaba("cp", tree, f"{box.name}:/tmp")
    sunaba("cp", f"{box.name}:/tmp/tree", tmp_path / "back")
    assert describe(tmp_path / "back") == describe(tree)


def test_run_is_a_single_use_runner(sunaba, shared_ns, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/job").write_text(
        "echo out; echo x >report; wget -q refused.example.test; exit 3"
    )
    copies = ("-w/work", f"--copy-in={tmp_path}/in/.", f"--copy-out=report:{tmp_path}")
    done = sunaba("run", "--image", BUSYBOX, "--name=once", *copies, "--", "sh", "job", check=False)
    assert (done.status, done.stdout) == (3, "out\n"), done.stderr
    assert (tmp_path / "report").read_text() == "x\n"
    assert "egress to refused.example.test was refused" in done.stderr
    assert "cluster.local" not in done.stderr
    assert is_gone(shared_ns, "once")


@pytest.mark.slow
def test_a_mistake_is_answered_with_what_to_do(sunaba, box, tmp_path):
    for words, advice in [
        (("exec", box.name, "-unobody-here", "--", "true"), "a name from its /etc/passwd"),
        (("exec", box.name, "-w/absent", "--", "true"), "create it first"),
        (("cp", f"{box.name}:/absent", tmp_path), "check the path in the sandbox"),
        (("cp", tmp_path / "absent", f"{box.name}:/tmp"), "check the path on this machine"),
        (("cp", "-", f"{box.name}:/tmp"), "add a file's name"),
    ]:
        assert advice in sunaba(*words, check=False, stdin="x").stderr


@pytest.mark.slow
def test_each_failure_has_its_status(sunaba, box):
    for words, status, complaint in [
        ((box.name, "--", "sh", "-c", "kill -USR1 $$"), 128 + signal.SIGUSR1, ""),
        ((box.name, "--timeout=1s", "--", "sleep", "100"), 124, "a longer --timeout"),
        ((box.name, "-w/none", "--", "true"), 125, "/none"),
        ((box.name, "-cnone", "--", "true"), 125, "no container none"),
        (("none", "--", "true"), 125, "no sandbox none"),
        ((box.name,), 125, "--help"),
        ((box.name, "--", "/etc/passwd"), 126, "permission denied"),
        ((box.name, "--", "ls -l"), 127, "use sh -c"),
    ]:
        done = sunaba("exec", *words, check=False)
        assert done.status == status and complaint in done.stderr, words


@pytest.mark.slow
def test_a_pod_without_the_agent_is_explained(ns):
    ns.pod("plain")
    done = CommandLine(ns)("exec", "pod/plain", "--", "true", check=False)
    assert done.status == 125 and "use `kubectl exec`" in done.stderr


@pytest.mark.slow
def test_the_end_of_a_long_input_arrives(sunaba, box):
    data = noise(101 << 20)
    done = sunaba("exec", box.name, "-i", "--", "md5sum", stdin=data, timeout=900)
    assert done.stdout.split()[0] == hashlib.md5(data).hexdigest()


@pytest.mark.slow
def test_a_signal_reaches_the_command_and_its_children(sunaba, box):
    script = "trap 'exit 9' INT; sh -c 'echo ready; exec sleep 1000'"
    with sunaba.spawn("exec", box.name, "--", "sh", "-c", script) as process:
        assert process.stdout.readline() == READY
        send_signal(process, signal.SIGINT)
        assert process.wait(TIMEOUT) == 9


@pytest.mark.slow
@pytest.mark.parametrize("work", ["sleep 4242", "yes 4242"])
def test_a_killed_client_leaves_no_process(sunaba, box, work):
    """Neither its input nor its output is being read."""
    script = f"sleep 4242 & echo ready; {work}"
    with (
        open("/dev/zero", "rb") as zeros,
        sunaba.spawn("exec", box.name, "-i", "--", "sh", "-c", script, stdin=zeros) as process,
    ):
        assert process.stdout.readline() == READY
        assert "4242" in box.exec("ps").stdout
        send_signal(process, signal.SIGKILL)
    eventually(lambda: "4242" not in box.exec("ps").stdout, "the command to be killed")


@pytest.mark.slow
def test_a_shell_has_the_terminal(box):
    with Terminal(box, "shell", box.name, program="sunaba", size=(30, 100)) as terminal:
        terminal.expect("# ")
        terminal.type("echo $0; stty size\n")
        terminal.expect("/bin/sh\r\n30 100")
        terminal.resize(40, 120)
        terminal.type("until stty size | grep 120; do sleep 1; done\n")
        terminal.expect("40 120")
        terminal.type("sh -c 'echo $((6 * 7))s; exec sleep 1000'\n")
        terminal.expect("42s")
        terminal.type("\x03")
        terminal.expect("# ")
        terminal.type("exit 5\n")
        assert terminal.status() == 5
        assert termios.tcgetattr(terminal.screen)[3] & termios.ICANON


@pytest.mark.slow
def test_the_shell_is_bash_where_there_is_one(sunaba, shared_ns):
    shared_ns.sandbox("with-bash", image=TOOLS)
    assert sunaba("shell", "with-bash", stdin="echo $0").stdout == "bash\n"
    assert "x" in sunaba("exec", "with-bash", "-it", "--", "cat", stdin="x").stdout
    shared_ns.delete("sandbox", "with-bash", "--wait=false")


@pytest.mark.slow
def test_cp_follows_the_rules_of_cp(sunaba, box, tmp_path):
    there = f"{box.name}:/tmp/rules"
    (tmp_path / "d").mkdir()
    (tmp_path / "d/f").write_text("f")
    sunaba("cp", tmp_path / "d", there)
    sunaba("cp", tmp_path / "d", there)
    sunaba("cp", f"{tmp_path}/d/.", f"{there}/contents")
    sunaba("cp", tmp_path / "d/f", f"{there}/renamed")
    sunaba("cp", tmp_path / "d/f", tmp_path / "d", f"{there}/several")
    sunaba("cp", "-", f"{there}/piped", stdin=b"\0\xff")
    files = box.sh("cd /tmp/rules; find * -type f | sort").stdout.split()
    assert files == ["contents/f", "d/f", "f", "piped", "renamed", "several/d/f", "several/f"]
    assert sunaba("cp", f"{there}/piped", "-").stdout_bytes == b"\0\xff"

    (out := tmp_path / "out").mkdir()
    sunaba("cp", f"{there}/d", f"{there}/renamed", out)
    sunaba("cp", f"{there}/contents/.", out)
    sunaba("cp", f"{there}/piped", out / "f")
    assert sorted(str(each.relative_to(out)) for each in out.rglob("*")) == [
        "d",
        "d/f",
        "f",
        "renamed",
    ]
    assert (out / "f").read_bytes() == b"\0\xff"
    for words, complaint in [
        ((f"{there}/none", out), "No such file"),
        ((f"{there}/d", out / "f"), "a directory cannot replace the file"),
        ((f"{there}/d", "-"), "only a file can be printed"),
        ((f"{there}/f", f"{out}/none/"), "asks for a directory"),
        ((tmp_path / "d", f"{there}/f"), "Not a directory"),
    ]:
        done = sunaba("cp", *words, check=False)
        assert done.status == 1 and complaint in done.stderr, words


@pytest.mark.slow
def test_cp_takes_constant_memory(sunaba, box, tmp_path):
    (tmp_path / "large").write_bytes(noise(48 << 20))
    small = ("prlimit", f"--data={24 << 20}", *sunaba.argv, "cp")
    for words in [
        (tmp_path / "large", f"{box.name}:/tmp"),
        (f"{box.name}:/tmp/large", tmp_path / "back"),
    ]:
        commands.run(*small, *words, timeout=900)
    assert (tmp_path / "back").read_bytes() == (tmp_path / "large").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["SIGINT", "SIGTERM", "SIGKILL", "SIGPIPE"])
def test_run_cleans_up_however_it_ends(sunaba, shared_ns, ending):
    name, number = ending.lower(), signal.Signals[ending]
    script = "while :; do echo ready; sleep 1; done"
    words = ("run", "--image", BUSYBOX, "--name", name, "--ttl=1h", "--", "sh", "-c", script)
    with sunaba.spawn(*words) as process:
        assert process.stdout.readline() == READY
        if number == signal.SIGPIPE:
            process.stdout.close()
        else:
            send_signal(process, number)
        status = process.wait(TIMEOUT)
    if number == signal.SIGKILL:
        eventually(lambda: is_gone(shared_ns, name), "the sandbox to be deleted")
    else:
        assert status == 128 + number and is_gone(shared_ns, name)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sandbox", "sandboxclaim"])
def test_a_run_is_renewed_until_its_client_is_lost(sunaba, shared_ns, kind):
    name = f"lost-{kind}"
    source = ("--image", BUSYBOX)
    if kind == "sandboxclaim":
        shared_ns.apply(manifests.template("runners"), manifests.pool("runners", replicas=0))
        source = ("--pool", "runners")
    words = ("--name", name, "--ttl=15s", "--", "sh", "-c", "sleep 25; echo ready; sleep 1000")
    with sunaba.spawn("run", *source, *words) as process:
        assert process.stdout.readline() == READY
        [client] = children(process.pid)
        for pid in (*children(client), client):
            os.kill(pid, signal.SIGKILL)
    eventually(lambda: is_gone(shared_ns, name, kind), "the sandbox to expire")


@pytest.mark.slow
def test_run_can_keep_its_sandbox_and_misses_an_artifact(sunaba, shared_ns, tmp_path):
    words = ("--name=kept", "--keep", "-eSECRET=value", f"--copy-out=/none:{tmp_path}")
    done = sunaba("run", "--image", BUSYBOX, *words, "--", "sh", "-c", "echo $SECRET", check=False)
    assert (done.status, done.stdout) == (125, "value\n") and "is missing" in done.stderr
    spec = shared_ns.get("sandbox", "kept")["spec"]
    assert "shutdownTime" not in spec and "SECRET" not in str(spec)
    shared_ns.delete("sandbox", "kept", "--wait=false")
