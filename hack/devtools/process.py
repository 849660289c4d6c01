"""Running commands, waiting for conditions and reporting failure."""

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NoReturn

Arg = str | Path

SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


class Failure(Exception):
    """An error whose message is all that the user needs to see."""


def tail(text: str, lines: int = 30) -> str:
    return "\n".join(text.rstrip().splitlines()[-lines:])


def run(*argv: Arg, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
    """Returns the command's output, or raises Failure with the end of what it said."""
    command = [str(arg) for arg in argv]
    try:
        done = subprocess.run(
            command,
            input=stdin,
            env={**os.environ, **(env or {})},
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise Failure(f"cannot run {command[0]}: {error.strerror}") from error
    if done.returncode != 0:
        said = tail(done.stderr or done.stdout)
        raise Failure(f"{shlex.join(command)} exited with status {done.returncode}:\n{said}")
    return done.stdout


def wait_for(what: str, check: Callable[[], object], timeout: float, pause: float = 0.2) -> None:
    """Polls until `check` is true. A Failure from it means not yet, and explains a timeout."""
    deadline = time.monotonic() + timeout
    while True:
        cause = ""
        try:
            if check():
                return
        except Failure as error:
            cause = f": {error}"
        if time.monotonic() > deadline:
            raise Failure(f"waited {timeout:.0f} s for {what}{cause}")
        time.sleep(pause)


def run_main(name: str, main: Callable[[], None]) -> NoReturn:
    os.umask(0o022)
    os.environ["PATH"] = f"{os.environ.get('PATH', SYSTEM_PATH)}:/usr/sbin:/sbin"
    try:
        main()
    except Failure as error:
        sys.exit(f"{name}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(0)
