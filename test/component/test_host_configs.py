"""The files that operators really keep, each under a real containerd of each release."""

import os

import pytest

from component.host_rig import CONFIG, CRI_2, CRI_3, SHIM, STATE, take_handler

DIRECTORY = os.path.dirname(CONFIG)
RANCHER = "/var/lib/rancher/k3s/agent/etc/containerd"
OLD, NEW, ALL = ("1.6", "1.7"), ("2",), ("1.6", "1.7", "2")


def runtime(cri, name, kind="io.containerd.runc.v2"):
    return f'[{cri}.containerd.runtimes.{name}]\nruntime_type = "{kind}"\n'


def kubeadm(version):
    cri = CRI_2 if version == 2 else CRI_3
    options = f"[{cri}.containerd.runtimes.runc.options]\nSystemdCgroup = true\n"
    return f"# Ours, café\nversion = {version} # not 1\n\n{runtime(cri, 'runc')}{options}"


def importing(version, pattern=f"{DIRECTORY}/conf.d/*.toml"):
    return kubeadm(version).replace("\n\n", f'\nimports = ["{pattern}"]\n', 1)


ODD_KEYS = """\
"version" = 2
[ plugins . 'io.containerd.grpc.v1.cri' ]
containerd.runtimes."runc".runtime_type = 'io.containerd.runc.v2'
containerd.runtimes.runc.options = { SystemdCgroup = true }
max_container_log_line_size = 32_768
"""
DECEPTIVE = f"""\
version = 2
# {runtime(CRI_2, "kata-sunaba").splitlines()[0]}
[{CRI_2}.cni]
conf_template = ""
[debug]
format = \"\"\"\\
  text\"\"\"
[stream_processors.x]
accepts = [
  "a", # ]
]
returns = '''
{runtime(CRI_2, "kata-sunaba")}'''
path = "x"
"""
NVIDIA_2 = f"version = 2\n{runtime(CRI_2, 'runc')}{runtime(CRI_2, 'nvidia')}"

# The releases, the files, and the one file that changes or appears.
KINDS = {
    "comments": (ALL, {CONFIG: kubeadm(2)}, "config.toml"),
    "crlf": (ALL, {CONFIG: kubeadm(2).replace("\n", "\r\n")}, "config.toml"),
    "no-final-newline": (ALL, {CONFIG: kubeadm(2) + "# the end"}, "config.toml"),
    "bom": (OLD, {CONFIG: "\ufeff" + kubeadm(2)}, "config.toml"),
    "odd-keys": (ALL, {CONFIG: ODD_KEYS}, "config.toml"),
    "deceptive": (ALL, {CONFIG: DECEPTIVE}, "config.toml"),
    "no-runtimes": (
        ALL,
        {CONFIG: f"version = 2\n[{CRI_2}]\nenable_selinux = false\n"},
        "config.toml",
    ),
    "other-runtimes": (
        ALL,
        {CONFIG: kubeadm(2) + runtime(CRI_2, "runsc", "io.containerd.runsc.v1")},
        "config.toml",
    ),
    "no-file": (ALL, {}, "config.toml"),
    "only-comments": (ALL, {CONFIG: "# root = '/x'\n"}, "config.toml"),
    "default": (ALL, None, None),
    "import-that-would-replace": (OLD, {CONFIG: importing(2)}, "config.toml"),
    "import-that-replaces": (
        OLD,
        {
            CONFIG: importing(2),
            f"{DIRECTORY}/conf.d/50-nvidia.toml": NVIDIA_2,
            f"{DIRECTORY}/conf.d/99-debug.toml": "version = 2\n[debug]\nlevel = 'info'\n",
        },
        "conf.d/50-nvidia.toml",
    ),
    "import-that-matches-nothing": (
        ("1.6",),
        {CONFIG: importing(2, "conf.d/*.toml"), f"{DIRECTORY}/conf.d/50-nvidia.toml": NVIDIA_2},
        "config.toml",
    ),
    "nested-imports": (
        ALL,
        {
            CONFIG: importing(2, "a.toml"),
            f"{DIRECTORY}/a.toml": 'version = 2\nimports = ["./config.toml"]\n',
        },
        "config.toml",
    ),
    "version-3": (NEW, {CONFIG: kubeadm(3)}, "config.toml"),
    "drop-in": (NEW, {CONFIG: importing(3)}, "conf.d/kata-sunaba.toml"),
    "drop-in-relative": (NEW, {CONFIG: importing(3, "./more/*")}, "more/kata-sunaba.toml"),
    "drop-in-beside-another": (
        NEW,
        {CONFIG: importing(2), f"{DIRECTORY}/conf.d/99-nvidia.toml": NVIDIA_2},
        "conf.d/kata-sunaba.toml",
    ),
}
QUICK = {("no-runtimes", "1.7"), ("import-that-replaces", "1.7")}


def cases(table, quick=()):
    return [
        pytest.param(release, name, marks=[] if (name, release) in quick else [pytest.mark.slow])
        for name, (releases, *_) in table.items()
        for release in releases
    ]


def changed(before, after):
    return [name for name, entry in after.items() if entry[2] and before.get(name) != entry]


def assert_gains_only_the_handler(host):
    """Returns the files that changed."""
    files, before, starts = host.files(), host.dump(), host.starts
    status = host.prepare()
    assert status["ready"], status
    after = host.dump()
    assert take_handler(before) is None
    assert take_handler(after)["runtime_path"] == f"{STATE}/bin/{SHIM}"
    assert after == before
    assert host.checks()["handler"]["state"] == "ok"
    assert host.path(f"/run/bin/{SHIM}").is_symlink() == (host.release == "1.6")

    edited = host.files()
    assert host.prepare()["ready"]
    assert (host.files(), host.starts) == (edited, starts + 1)

    assert host.retire() == {"notes": []}
    assert (host.files(), host.starts) == (files, starts + 2)
    assert host.checks()["handler"]["state"] == "failure"
    assert not list(host.path("/run/bin").iterdir())
    return changed(files, edited)


@pytest.mark.parametrize(("release", "kind"), cases(KINDS, QUICK))
def test_a_file_keeps_its_meaning_and_gets_its_bytes_back(host, kind):
    _, files, expected = KINDS[kind]
    if files is None:
        files = {CONFIG: host.run(host.program, "config", "default").stdout}
    host.write(files)
    host.start()
    (edited,) = assert_gains_only_the_handler(host)
    assert expected in (edited, None)


@pytest.mark.slow
@pytest.mark.parametrize("release", ALL)
def test_a_linked_file_stays_linked_and_its_owners(host):
    host.write({f"{DIRECTORY}/kept/real.toml": kubeadm(2)})
    real = host.path(f"{DIRECTORY}/kept/real.toml")
    host.path(CONFIG).symlink_to("kept/real.toml")
    os.chown(real, 1234, 567)
    real.chmod(0o640)
    host.start()
    assert host.prepare()["ready"]
    assert host.path(CONFIG).is_symlink() and "kata-sunaba" in real.read_text()
    status = real.stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o7777) == (1234, 567, 0o640)


# k3s is played by a script that does what its source says: at each start it makes config.toml from
# the first template that exists, in which "base" stands for its own.
RENDER = f"""
    cd {RANCHER}
    for each in $(cat /run/templates); do
        [ -e $each ] || continue
        sed -e '/template "base"/{{r /run/base' -e 'd}}' $each >config.toml
        exit
    done
    cp /run/base config.toml
"""
OWN_TEMPLATE = '{{ template "base" . }}\n[debug]\nlevel = "warn"'
TEMPLATES = {
    "none-2": (OLD, kubeadm(2), {}, "config.toml.tmpl"),
    "none-3": (NEW, kubeadm(3), {}, "config-v3.toml.tmpl"),
    "own-2": (ALL, kubeadm(2), {"config.toml.tmpl": OWN_TEMPLATE}, "config.toml.tmpl"),
    "own-3": (NEW, kubeadm(3), {"config-v3.toml.tmpl": OWN_TEMPLATE}, "config-v3.toml.tmpl"),
    "3-in-the-older": (NEW, kubeadm(2), {"config.toml.tmpl": kubeadm(3)}, "config.toml.tmpl"),
    "drop-in": (
        NEW,
        importing(3, f"{RANCHER}/config-v3.toml.d/*.toml"),
        {},
        "config-v3.toml.d/kata-sunaba.toml",
    ),
}


# Under k3s, but not RKE2, this is all that is left of containerd's arguments.
HIDE_ARGUMENTS = """
    printf 'containerd \\0\\0\\0' >/run/title
    mount --bind /run/title /proc/$PPID/cmdline
"""


def start_as_rancher_does(host, base, templates, first=""):
    known = "config.toml.tmpl" if host.release in OLD else "config-v3.toml.tmpl config.toml.tmpl"
    host.path(RANCHER).mkdir(parents=True)
    host.write({f"{RANCHER}/{name}": text for name, text in templates.items()})
    host.write({"/run/base": base, "/run/templates": known, "/run/before-start": first + RENDER})
    host.start(f"{RANCHER}/config.toml")


@pytest.mark.parametrize(("release", "kind"), cases(TEMPLATES))
def test_k3s_and_rke2_get_it_through_their_templates(host, kind):
    _, base, templates, expected = TEMPLATES[kind]
    start_as_rancher_does(host, base, templates)
    assert set(assert_gains_only_the_handler(host)) - {"config.toml"} == {expected}


@pytest.mark.parametrize(
    ("release", "kind"), cases({"none-2": (("1.7",),), "none-3": (NEW,), "drop-in": (NEW,)})
)
def test_k3s_hides_containerds_arguments(host, kind):
    _, base, templates, expected = TEMPLATES[kind]
    root = 'root = "/var/lib/rancher/k3s/agent/containerd"\n'
    start_as_rancher_does(host, root + base, templates, HIDE_ARGUMENTS)
    assert set(assert_gains_only_the_handler(host)) - {"config.toml"} == {expected}
    assert not host.path(DIRECTORY).exists()


@pytest.mark.slow
@pytest.mark.parametrize("release", ["1.7"])
def test_a_hidden_configuration_is_not_taken_for_the_default_one(host):
    start_as_rancher_does(host, kubeadm(2), {}, HIDE_ARGUMENTS)
    status = host.prepare()
    assert status["reason"] == "ConfigurationRefused" and "hides its --config" in status["message"]
    assert host.starts == 1 and not host.path(DIRECTORY).exists()


INLINE = f"""\
version = 2
[{CRI_2}.containerd]
runtimes = {{ runc = {{ runtime_type = "io.containerd.runc.v2" }} }}
"""
# What the file has become since containerd read it, and what the node must then say.
REFUSED = {
    "version-1": (ALL, 'root = "/var/lib/containerd"\n', "is of version 1"),
    "version-9": (OLD, "version = 9\n", "version"),
    "broken": (ALL, "version = 2\n\n[debug\n", "is not understood: line 3"),
    "utf-16": (ALL, "version = 2\n".encode("utf-16"), "is not UTF-8"),
    "bom": (NEW, "\ufeffversion = 2\n", "config dump` fails"),
    "wrong-type": (ALL, "version = 2\nroot = 7\n", "config dump` fails"),
    "inline-runtimes": (ALL, INLINE, '"runtimes" is defined already'),
    "no-cri": (
        ALL,
        'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n',
        "disables the CRI",
    ),
    "as-docker-ships-it": (ALL, 'disabled_plugins = ["cri"]\n', "disables the CRI"),
    "missing-import": (ALL, 'version = 2\nimports = ["gone.toml"]\n', "gone.toml is imported"),
    # containerd takes this for "runtimes", and ours would hide it.
    "other-spelling": (OLD, NVIDIA_2.replace("runtimes", "RUNTIMES"), "after an edit of"),
}


@pytest.mark.parametrize(("release", "kind"), cases(REFUSED, {("other-spelling", "1.7")}))
def test_what_is_not_understood_is_left_alone(host, kind):
    _, text, complaint = REFUSED[kind]
    host.start()
    host.write({CONFIG: text})
    files = host.files()
    status = host.prepare()
    assert (status["ready"], status["reason"]) == (False, "ConfigurationRefused")
    assert complaint in status["message"]
    assert host.retire() == {"notes": []}
    assert (host.files(), host.starts) == (files, 1)
