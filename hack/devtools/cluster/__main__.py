"""`hack/cluster up` and `hack/cluster down`."""

import argparse
from concurrent.futures import ThreadPoolExecutor

from devtools.cache import locked
from devtools.cluster import (
    addons,
    bucket,
    client,
    fixtures,
    install,
    layout,
    lifecycle,
    programs,
    workers,
)
from devtools.cluster.kvm import membership, system
from devtools.process import Failure, run_main
from devtools.progress import say, step


def up(
    bare: bool,
    sanitized: bool,
    containerd_release: str,
    kvm_node: bool,
    nodes: int | None,
    with_bucket: bool,
) -> None:
    """Starts each job as soon as what it needs is there, so downloads overlap the build."""
    fixtures.ensure_origin_ca()
    with ThreadPoolExecutor(max_workers=8) as pool:
        build = None if bare else pool.submit(install.build, sanitized)
        if kvm_node:
            pool.submit(system.build)
        if with_bucket:
            pool.submit(programs.seaweedfs)
        tools = pool.submit(fixtures.tools)
        kubernetes = pool.submit(programs.kubernetes)
        coredns = pool.submit(lambda: fixtures.coredns(programs.coredns()))
        containerd = pool.submit(programs.containerd, containerd_release)
        debian = programs.from_debian()

        binaries = [*kubernetes.result(), *containerd.result(), *sorted((debian / "bin").iterdir())]
        if not lifecycle.is_current(lifecycle.fingerprint(binaries, debian / "cni")):
            if lifecycle.is_running():
                say("  note Replacing the running cluster, which was set up differently")
            lifecycle.destroy()
            lifecycle.start(binaries, debian / "cni")

        with step("Starting Kubernetes"):
            pause, busybox = fixtures.pause(debian), fixtures.busybox(debian)
            for archive in (pause, coredns.result(), busybox):
                client.import_image(archive)
            tools_imported = pool.submit(lambda: client.import_image(tools.result()))
            try:
                addons.install()
                addons.wait_until_ready()
            except Failure as error:
                raise Failure(f"{error}\nThe cluster's logs are in {layout.LOGS}") from error

        imported = {}
        if build:
            build.result()
            accelerator = pool.submit(install.choose_accelerator)
            imported = install.import_images(sanitized)
        if nodes:
            workers.resize(nodes)
        if workers.running():
            # The node pod's comes last, since that pod restarts containerd, which ends an import.
            names = sorted(imported, key=lambda name: name == "sunaba-node")
            ours = [imported[name].archive for name in names]
            workers.supply([pause, coredns.result(), busybox, tools.result(), *ours])
            workers.wait_until_ready()
        tools_imported.result()
        if build:
            install.deploy(imported, accelerator.result())
            workers.wait_for_sunaba()
        if kvm_node:
            membership.join([pause, busybox, tools.result()], imported["sunaba-node"])
        if with_bucket:
            bucket.up()
    without = ", without Sunaba being installed or updated" if bare else ""
    say(f"The cluster is up{without}. Try: hack/cluster run kubectl get pods -A")


def down(kvm_node: bool, only_bucket: bool) -> None:
    if not kvm_node and not only_bucket:
        with step("Removing the cluster"):
            lifecycle.destroy()
    elif only_bucket and lifecycle.is_running():
        with step("Removing the bucket"):
            bucket.down()
    elif lifecycle.is_running():
        with step("Removing the KVM node"):
            membership.leave()


def main() -> None:
    parser = argparse.ArgumentParser(prog="hack/cluster")
    commands = parser.add_subparsers(dest="command", required=True)
    start = commands.add_parser("up")
    extent = start.add_mutually_exclusive_group()
    extent.add_argument("--bare", action="store_true", help="do not build or install Sunaba")
    extent.add_argument("--kvm-node", action="store_true", help="add a node that has KVM")
    extent.add_argument("--sanitized", action="store_true", help="install the soak's build")
    start.add_argument("--bucket", action="store_true", help="add an S3 server for snapshots")
    start.add_argument(
        "--containerd",
        choices=programs.CONTAINERD_SUITES,
        default=programs.DEFAULT_CONTAINERD,
        help="its release; a cluster that runs another is replaced (default: %(default)s)",
    )
    start.add_argument(
        "--nodes",
        type=int,
        choices=range(1, len(layout.WORKERS) + 2),
        metavar="N",
        help="add or remove nodes until there are so many, not counting the KVM node",
    )
    end = commands.add_parser("down").add_mutually_exclusive_group()
    end.add_argument("--bucket", action="store_true", help="remove only the bucket")
    end.add_argument("--kvm-node", action="store_true", help="remove only that node")
    args = parser.parse_args()
    if args.command == "up" and args.bare and args.bucket:
        parser.error("--bucket needs Sunaba, which --bare leaves out")
    with locked("cluster"):
        if args.command == "up":
            up(args.bare, args.sanitized, args.containerd, args.kvm_node, args.nodes, args.bucket)
        else:
            down(args.kvm_node, args.bucket)


if __name__ == "__main__":
    run_main("hack/cluster", main)
