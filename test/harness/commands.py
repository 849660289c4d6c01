"""Running commands in the cluster's namespaces, and waiting for things to become true."""

import json
import shlex
import subprocess
import time
from dataclasses import dataclass

from devtools.cluster.client import RUN

# Generous, since a guest may be emulated on a busy machine. Only a failing test waits this long.
TIMEOUT = 120


@dataclass(frozen=True)
class Result:
    status: int
    stdout_bytes: bytes
    stderr: str

    @classmethod
    def of(cls, done):
        """From a CompletedProcess with bytes."""
        return cls(done.returncode, done.stdout, done.stderr.decode(errors="replace"))

    @property
    def stdout(self):
        return self.stdout_bytes.decode(errors="replace")

    def json(self):
        return json.loads(self.stdout_bytes)


def run(*argv, stdin=b"", check=True, timeout=TIMEOUT):
    """Runs a command through `hack/cluster run`. `stdin` is text or bytes."""
    __tracebackhide__ = True
    return run_behind(RUN, argv, stdin, check, timeout)


def run_behind(prefix, argv, stdin, check, timeout):
    """A failure's message leaves the prefix out."""
    __tracebackhide__ = True
    argv = [str(arg) for arg in argv]
    data = stdin.encode() if isinstance(stdin, str) else stdin
    done = subprocess.run([*prefix, *argv], input=data, capture_output=True, timeout=timeout)
    return checked(Result.of(done), shlex.join(argv)) if check else Result.of(done)


def checked(result, command):
    __tracebackhide__ = True
    if result.status != 0:
        said = (result.stdout[-2000:] + result.stderr[-2000:]).rstrip()
        raise AssertionError(f"{command} exited with status {result.status}:\n{said}")
    return result


def spawn(*argv, **options):
    """Like `run`, but returns a Popen at once. Terminating it terminates the command."""
    return subprocess.Popen([*RUN, *map(str, argv)], **options)


def eventually(check, what, timeout=TIMEOUT, pause=0.2):
    """Returns the first true value of `check()`. An AssertionError from it means not yet."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        try:
            if last := check():
                return last
        except AssertionError as error:
            last = error
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what}; last saw: {last}")
        time.sleep(pause)


def matching(records, fields):
    return [each for each in records if all(each.get(k) == v for k, v in fields.items())]
