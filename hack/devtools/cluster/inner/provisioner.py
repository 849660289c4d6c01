"""Gives each claim that is scheduled to this node a directory on its disk, as a local volume."""

import json
import shutil
import sys
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from typing import Any

from devtools.cluster import layout
from devtools.cluster.inner import pki

VOLUMES = Path("/var/lib/volumes")
REQUESTED_FROM = "volume.kubernetes.io/storage-provisioner"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"


def call(method: str, path: str, body: object = None) -> HTTPResponse:
    request = urllib.request.Request(
        f"{layout.API_SERVER}/api/v1/{path}",
        method=method,
        data=None if body is None else json.dumps(body).encode(),
        headers={"Content-Type": "application/json"},
    )
    response: HTTPResponse = urllib.request.urlopen(request, context=pki.admin_context())
    return response


def provision(node: str, claim: Any) -> None:
    metadata, spec = claim["metadata"], claim["spec"]
    annotations = metadata.get("annotations", {})
    wanted = (annotations.get(REQUESTED_FROM), annotations.get(SELECTED_NODE))
    if wanted != (layout.STORAGE_PROVISIONER, node) or spec.get("volumeName"):
        return

    directory = VOLUMES / f"pvc-{metadata['uid']}"
    directory.mkdir(exist_ok=True)
    directory.chmod(0o777)
    here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
    volume = {
        "metadata": {
            "name": directory.name,
            "annotations": {PROVISIONED_BY: layout.STORAGE_PROVISIONER},
        },
        "spec": {
            "accessModes": spec["accessModes"],
            "capacity": {"storage": spec["resources"]["requests"]["storage"]},
            "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
            "local": {"path": str(directory)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
            "persistentVolumeReclaimPolicy": "Delete",
            "storageClassName": spec["storageClassName"],
        },
    }
    call("POST", "persistentvolumes", volume).close()


def reclaim(_node: str, volume: Any) -> None:
    directory = VOLUMES / volume["metadata"]["name"]
    released = volume["status"].get("phase") == "Released"
    deletable = volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
    if released and deletable and directory.exists():
        call("DELETE", f"persistentvolumes/{directory.name}").close()
        shutil.rmtree(directory)


def follow(resource: str, handle: Callable[[str, Any], None], node: str) -> None:
    """A new watch begins with every existing object, so starting over is also the retry."""
    while True:
        try:
            with call("GET", f"{resource}?watch=true") as events:
                for event in map(json.loads, events):
                    if event["type"] in ("ADDED", "MODIFIED"):
                        _unless_done(handle, node, event["object"])
        except (OSError, HTTPException, ValueError) as error:
            print(f"{resource}: {error}", file=sys.stderr)
        time.sleep(1)


def _unless_done(handle: Callable[[str, Any], None], node: str, item: Any) -> None:
    try:
        handle(node, item)
    except urllib.error.HTTPError as error:
        if error.code not in (404, 409):
            raise


def main() -> None:
    (node,) = sys.argv[1:]
    threading.Thread(target=follow, args=("persistentvolumes", reclaim, node), daemon=True).start()
    follow("persistentvolumeclaims", provision, node)


if __name__ == "__main__":
    main()
