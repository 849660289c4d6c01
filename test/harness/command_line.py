"""`sunaba` in a namespace of the test cluster."""

import os
import subprocess
from pathlib import Path

from harness import commands


class CommandLine:
    def __init__(self, namespace, *variables):
        self.argv = ["env", *variables, "sunaba", f"--namespace={namespace.name}"]

    def __call__(self, *words, **options):
        __tracebackhide__ = True
        return commands.run(*self.argv, *words, **options)

    def spawn(self, *words, **streams):
        return commands.spawn(*self.argv, *words, **{"stdout": subprocess.PIPE} | streams)


def children(pid):
    return [int(each) for each in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def send_signal(process, number):
    """To the command itself, which is a child of what enters the node."""
    [command] = children(process.pid)
    os.kill(command, number)
