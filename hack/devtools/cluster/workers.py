"""Further nodes like the first, each in namespaces of its own, which join the running cluster."""

import shutil
from pathlib import Path

from devtools.cluster import cgroups, client, install, layout, lifecycle
from devtools.cluster.layout import Node
from devtools.process import wait_for
from devtools.progress import step


def running() -> list[Node]:
    return [node for node in layout.WORKERS if lifecycle.is_running(node)]


def resize(nodes: int) -> None:
    """`nodes` counts the first one too."""
    wanted = layout.WORKERS[: nodes - 1]
    for node in layout.WORKERS:
        if node.disk.exists() and not (node in wanted and lifecycle.is_running(node)):
            with step(f"Removing {node.name}"):
                remove(node)
        if node in wanted and not lifecycle.is_running(node):
            with step(f"Starting {node.name}"):
                lifecycle.start_worker(node)


def supply(archives: list[Path]) -> None:
    for node in running():
        for archive in archives:
            client.import_image(archive, node)


def wait_until_ready() -> None:
    def all_ready() -> bool:
        nodes = (client.get("node", node.name) for node in running())
        return all(client.has_condition(node, "Ready") for node in nodes)

    wait_for("the nodes to be Ready", all_ready, timeout=120, pause=0.5)


def wait_for_sunaba() -> None:
    for node in running():
        install.wait_for_label(node)


def remove(node: Node) -> None:
    """As when a machine is lost: nothing is drained, and its disk goes too."""
    cgroups.destroy(node)
    wait_for(f"{node.name} to end", lambda: not lifecycle.is_running(node), timeout=30, pause=0.05)
    client.forget_node(node)
    for directory in (node.disk, layout.CONFIG / node.name):
        if directory.exists():
            shutil.rmtree(directory)
