"""The node daemon by itself: its images, the node's addresses, and its records."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest

from component.node_rig import Node
from component.proxy_rig import eventually

BOOT = Path("/proc/sys/kernel/random/boot_id").read_text().strip()


@pytest.fixture
def node(net, tmp_path):
    with contextlib.ExitStack() as stack:
        yield Node(stack, net, tmp_path)


def test_an_image_that_was_not_synced_does_not_outlast_its_boot(node):
    def ask(pod, name):
        (node.scratch / name).mkdir(exist_ok=True)
        reply = pod.ask_for_image([{"path": str(node.scratch / name)}])
        return node.state / "images" / Path(reply["directory"]).name, reply["built"]

    pod = node.pod()
    (old, _), (new, _) = ask(pod, "old"), ask(pod, "new")
    assert ask(pod, "new") == (new, False)
    assert not (new / "synced").exists()

    # Only the first is of this boot when the next daemon's collector comes.
    node.stop()
    (new / BOOT).rename(new / "another-boot")
    (new / "image.erofs").write_bytes(b"")
    node.start()
    eventually((old / "synced").exists)
    (old / BOOT).rename(old / "another-boot")

    assert ask(pod, "old") == (old, False)
    assert ask(pod, "new") == (new, True)
    assert (new / "image.erofs").stat().st_size > 0


@pytest.mark.slow
def test_a_new_address_of_the_node_is_reported(node):
    for address in ("192.0.2.7", "2001:db8::7"):
        command = ["ip", "address", "add", address, "dev", "lo"]
        node.network.call(lambda command=command: subprocess.run(command, check=True))
        node.controller.wait_for("addresses", lambda told, new=address: new in told["addresses"])


@pytest.mark.slow
def test_records_on_their_way_to_the_store_outlast_the_daemon(node):
    pod = node.pod()
    (writer,) = node.children("scribe")
    os.kill(writer, signal.SIGSTOP)
    try:
        pod.record(n=1)
        taken = pod.journal.tell().to_bytes(8, "little")
        eventually(lambda: Path(pod.journal.name).read_bytes()[8:16] == taken)
        node.process.kill()
        node.process.wait()
    finally:
        os.kill(writer, signal.SIGCONT)
    eventually(lambda: any(each.get("n") == 1 for each in node.records(pod)))
