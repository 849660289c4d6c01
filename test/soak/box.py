"""A Sandbox, and what it must hold."""

import base64
import copy
import hashlib
import http.client
import secrets
import struct
import subprocess
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from harness import commands, envd
from harness.gateway import sandbox_id
from harness.kubectl import condition
from soak.stage import PATIENCE, Setback, Violation

ROUTES = ("kubectl", "cli", "gateway")
WRITE = "echo $0 >>/journal && echo $0 >>/dev/shm/journal"
# The journal is read from the disk, past the guest's cache.
LOOK = """
dd if=/journal iflag=direct bs=1M status=none; echo /
echo "$(</dev/shm/journal)"; echo /
[ ! -e /upload ] || md5sum </upload
"""


@dataclass
class Contents:
    """What has been acknowledged. A write that failed is `doubtful`: it may be there or not."""

    disk: set = field(default_factory=set)
    memory: set = field(default_factory=set)
    upload: set = field(default_factory=set)
    doubtful: set = field(default_factory=set)

    def differences(self, disk, memory, upload):
        if upload & self.doubtful:
            upload = self.upload
        for place, found in {"disk": disk, "memory": memory, "upload": upload}.items():
            if lost := getattr(self, place) - found:
                yield f"its {place} has lost {sorted(lost)}"
            if foreign := found - getattr(self, place) - self.doubtful:
                yield f"its {place} has {sorted(foreign)}, which nobody wrote there"


class Held:
    """An object whose creation was acknowledged."""

    def __init__(self, tenant, manifest):
        self.tenant, self.objects, self.stage = tenant, tenant.objects, tenant.objects.stage
        self.kind, self.name = manifest["kind"], manifest["metadata"]["name"]
        self.made = self.objects.create(manifest)

    def get(self):
        item = self.objects.get(self.kind, self.name)
        metadata = item["metadata"] if item else {}
        if metadata.get("uid") != self.made["metadata"]["uid"] or "deletionTimestamp" in metadata:
            raise Violation("data", f"the {self.kind} {self.name} is lost")
        return item

    def wait_for(self, condition_type, or_reason=None):
        """Returns the condition, once it holds for the object's generation."""

        def holds():
            item = self.get()
            found, generation = condition(item, condition_type), item["metadata"]["generation"]
            current = found.get("observedGeneration", generation) == generation
            if current and (found.get("status") == "True" or found.get("reason", "") == or_reason):
                return found
            raise Setback(found)

        return self.stage.insist(holds, f"{self.name} to be {condition_type}")

    def delete(self):
        self.objects.delete(self.kind, self.name)
        self.objects.wait_until_gone(self.kind, self.name)


class Snapshot(Held):
    def __init__(self, manifest, parent):
        self.parent, self.contents = parent.manifest, copy.deepcopy(parent.contents)
        super().__init__(parent.tenant, manifest)


class Box(Held):
    """The word of each command that succeeds is added to `acknowledged`. It is the script's $0."""

    def __init__(self, tenant, manifest, contents, acknowledged):
        super().__init__(tenant, manifest)
        self.manifest, self.contents, self.acknowledged = manifest, contents, acknowledged
        self.suspended = False
        self.door = envd.Subject(self.stage.gateway, tenant.key, sandbox_id(self.made), None)

    def write(self, route):
        word = _new_word()
        self.contents.doubtful.add(word)
        self.run(route, WRITE, word=word)
        self.contents.doubtful.remove(word)
        self.contents.disk.add(word)
        self.contents.memory.add(word)

    def upload(self, data):
        digest, raw = hashlib.md5(data).hexdigest(), {"Content-Type": "application/octet-stream"}
        self.contents.doubtful.add(digest)
        with _ending("an upload"):
            answer = self.door.request("POST", "/files?path=/upload", data, raw)
        if answer.status != 200:
            raise Setback(f"the gateway answers {answer.status}: {answer.text}")
        self.contents.doubtful.remove(digest)
        self.contents.upload = {digest}

    def verify(self, route="kubectl"):
        found = (set(part.split()) - {"-"} for part in self.run(route, LOOK).split("/"))
        if differences := list(self.contents.differences(*found)):
            raise Violation("data", f"{self.name}: {'; '.join(differences)}")

    def run(self, route, script, *arguments, word=None):
        """Returns its output. A stream that is cut can pass for success, so it ends on a mark."""
        word = word or _new_word()
        argv = ["bash", "-c", f"{{ {script}\n}} && echo .", word, *arguments]
        with _ending(f"a command by {route}"):
            output = self._by_gateway(argv) if route == "gateway" else self._by_kubelet(route, argv)
        if not output.endswith(".\n"):
            raise Setback(f"the output ends early: {output[-200:]!r}")
        self.acknowledged.append(word)
        return output.removesuffix(".\n")

    def _by_kubelet(self, route, argv):
        program = "sunaba" if route == "cli" else "kubectl"
        prefix = (program, f"--namespace={self.objects.namespace}", "exec", self.name, "--")
        result = commands.run(*prefix, *argv, check=False, timeout=PATIENCE)
        if result.status != 0:
            raise Setback(f"status {result.status}: {result.stderr.strip()[-300:]}")
        return result.stdout

    def _by_gateway(self, argv):
        start, output = {"process": {"cmd": argv[0], "args": argv[1:]}}, b""
        with closing(self.door.stream("/process.Process/Start", start)) as connection:
            response = connection.getresponse()
            if response.status != 200:
                raise Setback(f"the gateway answers {response.status}: {response.read()}")
            while True:
                last, message = envd.read_envelope(response)
                if last:
                    raise Setback(f"the stream ends with {message}")
                if end := message["event"].get("end"):
                    break
                output += base64.b64decode(message["event"].get("data", {}).get("stdout", ""))
        if end.get("exitCode", 0) != 0:
            raise Setback(end)
        return output.decode()


def _new_word():
    return f"w{secrets.token_hex(6)}"


@contextmanager
def _ending(what):
    """A connection may break, but it may not hang."""
    try:
        yield
    except (TimeoutError, subprocess.TimeoutExpired) as error:
        raise Violation("progress", f"{what} has not ended") from error
    except (OSError, http.client.HTTPException, struct.error, ValueError) as error:
        raise Setback(repr(error)) from error
