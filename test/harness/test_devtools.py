"""The parts of hack/ whose mistakes a working cluster would not reveal."""

import functools
import hashlib
import http.server
import os
import tarfile
import threading

import pytest

from devtools import checks, images, oci
from devtools.cluster import programs
from devtools.process import Failure


@pytest.fixture
def release(tmp_path, monkeypatch):
    """The URL of a program on a loopback server."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "program").write_bytes(b"program")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/program"
        server.shutdown()


@pytest.mark.parametrize("layout", ["{}", "{}\n", "{}  program\n"])
def test_download_accepts_the_published_checksum(release, tmp_path, layout):
    (tmp_path / "program.sha256").write_text(layout.format(hashlib.sha256(b"program").hexdigest()))
    programs.download(release, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == b"program"


def test_download_refuses_another_checksum(release, tmp_path):
    (tmp_path / "program.sha256").write_text(hashlib.sha256(b"other").hexdigest())
    with pytest.raises(Failure, match="checksum"):
        programs.download(release, tmp_path / "copy")


def test_archive_depends_on_content_alone(tmp_path):
    source = tmp_path / "source"
    source.write_text("content")
    archives = []
    for when in (1, 2):
        os.utime(source, (when, when))
        layer = images.pack(tmp_path / f"layer-{when}", {"/usr/bin/program": source})
        archives.append(tmp_path / f"{when}.tar")
        oci.write_archive(archives[-1], "sunaba.test/example:1", [layer], {})
    assert archives[0].read_bytes() == archives[1].read_bytes()
    with tarfile.open(layer.path) as tar:
        assert tar.getnames() == ["usr", "usr/bin", "usr/bin/program"]


def test_layer_is_packed_again_only_when_a_file_changes(tmp_path):
    source = tmp_path / "source"
    source.write_text("one")
    first = images.pack(tmp_path / "layer", {"/file": source})
    os.utime(first.path, (1, 1))
    assert images.pack(tmp_path / "layer", {"/file": source}) == first
    assert first.path.stat().st_mtime == 1

    source.write_text("changed")
    assert images.pack(tmp_path / "layer", {"/file": source}).digest != first.digest


def test_cmocka_cases_are_counted():
    output = "1..3\nok 1 - a\nnot ok 2 - b\n# why\nnot ok 3 # SKIP c\n# not ok - tests\n"
    outcomes = [case.outcome for case in checks.parse_tap("program", output)]
    assert outcomes == ["passed", "failed", "skipped"]


def test_pytest_errors_count_as_failures():
    bodies = ["", "<failure/>", "<error/>", "<skipped/>"]
    document = "".join(f"<testcase>{body}</testcase>" for body in bodies)
    outcomes = [case.outcome for case in checks.parse_junit(f"<testsuite>{document}</testsuite>")]
    assert outcomes == ["passed", "failed", "failed", "skipped"]
