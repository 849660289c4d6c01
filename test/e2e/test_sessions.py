"""The agent's side of docs/sessions.md: frames, commands and figures."""

import contextlib
import hashlib
import os

import pytest

from harness import manifests, sessions, snapshots, special_images
from harness.commands import eventually
from harness.sessions import Session, ask, leave_running, sh

slow = pytest.mark.slow
CONFINEMENT = "grep -E '^(Uid|Gid|Groups|Cap|NoNew|Seccomp|Sig[BI]|Umask)' /proc/self/status; "
CONFINEMENT += "cat /proc/self/cgroup /proc/self/limits /proc/self/oom_score_adj; "
CONFINEMENT += "ls /proc/self/fd; readlink /proc/self/fd/0; pwd; env | sort"


@pytest.fixture(scope="module")
def box(shared_ns):
    with sessions.sandbox(shared_ns, "commands") as pod:
        yield pod


def processes(pod):
    return pod.exec("ps", "-o", "args").stdout


def test_a_command_has_its_streams_variables_directory_and_status(box):
    script = 'cat; echo "$A $PWD"; echo trouble >&2; exit 3'
    answer = sh(box, script, data=b"in\n", input=True, env={"A": "é"}, directory="/etc")
    assert answer.messages[0]["type"] == "started"
    assert (answer.data.decode(), answer.errors) == ("in\né /etc\n", b"trouble\n")
    assert answer.done == {"type": "done", "status": 3}
    assert sum(each["bytes"] for each in answer.all("taken")) == 3


def test_a_command_is_confined_as_an_exec_is(box):
    assert sh(box, CONFINEMENT).text == box.sh(CONFINEMENT).stdout


def test_a_named_user_has_its_groups_and_home_and_no_capabilities(box):
    script = "id; echo $HOME $USER $LOGNAME; pwd; grep CapEff /proc/self/status >/dev/stdout"
    assert sh(box, script, user="ann", directory="~").text.splitlines() == [
        "uid=1000(ann) gid=1001(ann) groups=50(crew),1001(ann)",
        "/home/ann ann ann",
        "/home/ann",
        "CapEff:\t0000000000000000",
    ]


def test_a_command_outlives_its_session_unless_it_is_bound(box):
    leave_running(box, "setsid sleep 771 & sleep 772", bound=True)
    pid = leave_running(box, "read line; echo $$ got $line", input=True, tag="kept")
    with Session(box, "attach", tag="kept") as session:
        session.send(b"it\n")
        assert session.finish().text == f"{pid} got it\n"
    assert "sleep 77" not in processes(box)


@slow
@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        ({"argv": ["absent"]}, "ENOENT", '"absent": executable file not found'),
        ({"argv": ["/absent"], "terminal": {}}, "ENOENT", "/absent"),
        ({"argv": ["/etc/passwd"]}, "EACCES", "/etc/passwd"),
        ({"directory": "/absent"}, "ENOTDIR", "/absent"),
        ({"directory": "/closed/open", "user": "ann"}, "ENOTDIR", "Permission denied"),
        ({"user": "stranger"}, "EUSERS", "stranger"),
        ({"argv": ["true", 1]}, "EINVAL", "argv"),
        ({"env": {"A=B": ""}}, "EINVAL", "env"),
        ({"timeoutMs": -1}, "EINVAL", "timeoutMs"),
        ({"version": 2}, "ENOSYS", "version"),
        ({"type": "dance"}, "ENOSYS", "dance"),
    ],
)
def test_a_bad_start_names_its_cause(box, fields, code, words):
    (failed,) = ask(box, "start", **{"argv": ["true"]} | fields).messages
    assert failed["code"] == code
    assert words in failed["message"]


@slow
@pytest.mark.parametrize(
    ("sent", "code"),
    [
        (b"GET / HTTP/1.1\r\n", "EPROTO"),
        (sessions.frame(sessions.DATA, b"early"), "EPROTO"),
        (sessions.frame(0, b'{"type":"usage","x":[' + b"{}," * 300_000 + b"{}]}"), "EMSGSIZE"),
    ],
    ids=["no frame", "no request", "costly"],
)
def test_bad_frames_end_the_session(box, sent, code):
    with Session(box) as session:
        session.write(sent)
        assert session.finish().code == code


@slow
def test_an_exec_without_input_is_told_so(box):
    assert "add -i" in box.exec(sessions.COMMAND, check=False).stderr


@slow
@pytest.mark.parametrize("fields", [{}, {"terminal": {}}])
def test_a_timeout_kills_the_whole_family(box, fields):
    answer = sh(box, "setsid sleep 773 & sleep 774", timeoutMs=1500, **fields)
    assert answer.done == {"type": "done", "status": 137, "signal": 9, "timedOut": True}
    assert "sleep 77" not in processes(box)


@slow
def test_a_profile_s_timeout_is_a_ceiling(shared_ns):
    shared_ns.apply(manifests.profile("hurried", commandTimeout="3s"))
    with contextlib.ExitStack() as stack:
        stack.callback(shared_ns.delete, "sandboxprofile", "hurried")
        stack.callback(shared_ns.delete, "sandbox", "hurried", "--wait=false")
        pod = shared_ns.sandbox("hurried")
        for fields in ({}, {"timeoutMs": 900_000}):
            assert sh(pod, "sleep 60", **fields).done["timedOut"]


@slow
def test_a_background_child_neither_holds_the_answer_nor_dies_of_writing(box):
    script = "(until [ -e /go ]; do sleep 0.2; done; echo late; touch /lived) & echo early"
    assert sh(box, script).text == "early\n"
    box.sh("touch /go; until [ -e /lived ]; do sleep 0.2; done")


@slow
def test_a_terminal_has_a_size_an_owner_and_job_control(box):
    size = {"rows": 30, "columns": 100}
    with Session(box, "start", argv=["sh"], terminal=size, user="ann") as session:
        started = session.expect("started")
        assert started["terminal"]
        session.send(b"stty size; stat -c is-%U $(tty)\n")
        session.expect_output(b"30 100\r\nis-ann")
        session.say("resize", rows=31, columns=101)
        session.send(b"stty size\n")
        session.expect_output(b"31 101")
        assert ask(box, "resize", pid=started["pid"], rows=32, columns=102).done
        session.send(b"sh -c 'stty size; exec sleep 775'\n")
        session.expect_output(b"32 102")
        session.send(b"\x03")
        eventually(lambda: "sleep 775" not in processes(box), "the interrupt")
        session.send(b"exit 7\n")
        assert session.finish().done["status"] == 7


@slow
def test_commands_are_listed_fed_and_signalled_from_other_sessions(box):
    data = os.urandom(1 << 20)
    argv = ["sh", "-c", "sleep 1; sha256sum; exec sleep 776"]
    with Session(box, "start", argv=argv, input=True, tag="fed", env={"A": "b"}) as first:
        pid = first.expect("started")["pid"]
        listed = {"pid": pid, "tag": "fed", "argv": argv, "env": {"A": "b"}, "directory": "/"}
        assert {"type": "command"} | listed in ask(box, "commands").messages
        with Session(box, "attach", pid=pid) as second:
            second.expect("started")
            assert ask(box, "input", data, tag="fed", close=True).done
            for session in (first, second):
                session.expect_output(hashlib.sha256(data).hexdigest().encode())
            assert ask(box, "input", b"more", pid=pid).code == "EPIPE"
            assert ask(box, "resize", pid=pid, rows=1, columns=1).code == "ENOTTY"
            assert ask(box, "signal", pid=pid, signal=15).done
            for session in (first, second):
                assert session.finish().done == {"type": "done", "status": 143, "signal": 15}
    assert ask(box, "attach", pid=pid).code == "ESRCH"
    assert ask(box, "signal", pid=1, signal=9).code == "ESRCH"


@slow
def test_a_signal_gets_past_a_full_window_of_input(box):
    with Session(box, "start", argv=["sleep", "777"], input=True) as session:
        session.send(bytes(256 << 10))
        session.say("signal", signal=15)
        assert session.finish().done["signal"] == 15
    assert ask(
        box, "start", bytes(1 << 20), argv=["sleep", "777"], input=True, bound=True
    ).code == ("EPROTO")


@slow
def test_a_session_gets_all_output_and_without_one_the_end_is_kept(box):
    numbers = "".join(f"{n}\n" for n in range(1, 120_001))
    assert sh(box, "seq 120000").text == numbers
    pid = leave_running(box, "read go; seq 120000; touch /counted; read stop", input=True)
    ask(box, "input", b"\n", pid=pid)
    box.sh("until [ -e /counted ]; do sleep 0.2; done")
    assert ask(box, "attach", b"\n", pid=pid).text == numbers[-(64 << 10) :]


@slow
def test_usage_follows_the_load(box):
    before = ask(box, "usage").done
    box.sh("head -c 20m /dev/zero >/dev/shm/held; head -c 20m /dev/zero >/stored; sync")
    with Session(box, "start", argv=["sh", "-c", "while :; do :; done"], bound=True) as busy:
        busy.expect("started")
        after = ask(box, "usage").done
    box.sh("rm /dev/shm/held /stored")
    assert before["cpuPercent"] < after["cpuPercent"] <= 100
    assert after["cpus"] == int(box.exec("nproc").stdout)
    for kind in ("memory", "disk"):
        used = f"{kind}UsedBytes"
        assert before[used] + (15 << 20) < after[used] < after[f"{kind}Bytes"]


@slow
def test_commands_and_variables_survive_a_fork_and_bound_ones_do_not(shared_ns):
    with contextlib.ExitStack() as stack:
        parent = stack.enter_context(sessions.sandbox(shared_ns, "forked"))
        ask(parent, "environment", env={"A": "shared", "B": "shared"})
        pid = leave_running(parent, "read line; echo $A $line", input=True, tag="kept")
        watcher = ask(parent, "watcher-start", path="/home").done["watcher"]
        bound = stack.enter_context(Session(parent, "start", argv=["sleep", "778"], bound=True))
        bound.expect("started")
        stack.callback(shared_ns.delete, "sandboxsnapshot", "forked")
        snapshots.take(shared_ns, "forked", "forked")
        stack.callback(shared_ns.delete, "sandbox", "forked-child")
        manifest = snapshots.fork_of(manifests.sandbox("forked"), "forked-child", "forked")
        child = shared_ns.start(manifest)

        assert [each["pid"] for each in ask(child, "commands").all("command")] == [pid]
        assert "sleep 778" not in processes(child)
        assert "sleep 778" in processes(parent)
        for pod in (child, parent):
            line = f"{pod.name}\n"
            assert ask(pod, "attach", line.encode(), tag="kept").text == f"shared {line}"
        assert sh(child, "echo $A $B; mkdir /home/new", env={"B": "own"}).text == "shared own\n"
        assert ask(child, "watcher-events", watcher=watcher).messages[0]["name"] == "new"


@slow
def test_an_empty_image_with_a_user_and_no_privileges_is_served(shared_ns, box):
    hardened = {
        "runAsUser": 1234,
        "allowPrivilegeEscalation": False,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    mounts = [{"name": "work", "mountPath": "/work"}]
    manifest = manifests.sandbox(
        "empty",
        image=special_images.without_layers(),
        command=["/dev/.sunaba/idle"],
        container={"securityContext": hardened, "volumeMounts": mounts, "workingDir": "/work"},
        spec={"volumes": [{"name": "work", "emptyDir": {}}]},
    )
    pod = shared_ns.start(manifest)
    try:
        busybox = ask(box, "read", path="/bin/busybox").data
        entry = ask(pod, "write", busybox, path="sh", mode=0o755).done["entry"]
        assert (entry["path"], entry["owner"]) == ("/work/sh", "1234")
        argv = ["./sh", "-c", CONFINEMENT]
        assert ask(pod, "start", argv=argv).text == pod.exec(*argv).stdout
        assert ask(pod, "start", argv=["sh"]).code == "ENOENT"
        assert ask(pod, "start", argv=argv, user="root").code == "EPERM"
        assert ask(pod, "stat", path="/", user="0").code == "EPERM"
        assert ask(pod, "stat", path="/", user="1234").done
        assert ask(pod, "write", b"", path="/top").code == "EACCES"
    finally:
        shared_ns.delete("sandbox", "empty")


@slow
def test_the_idle_command_reaps_holds_nothing_and_stops_when_told(shared_ns):
    options = {"command": ["/dev/.sunaba/idle"], "spec": {"restartPolicy": "Never"}}
    with sessions.sandbox(shared_ns, "idle", **options) as pod:
        pod.sh("(true &)")
        assert "Z" not in pod.exec("ps", "-o", "stat").stdout
        assert pod.exec("ls", "/proc/1/fd").stdout.split() == ["0", "1", "2"]
        assert "Read-only" in pod.sh("chmod 700 /proc/1/exe", check=False).stderr
        assert ask(pod, "watcher-start", path="/").done
        pod.exec("kill", "1", check=False)
        eventually(lambda: pod.get()["status"]["phase"] == "Succeeded", "a clean exit")
