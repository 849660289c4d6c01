"""Progress lines for steps that may run side by side. A quick step prints nothing."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

QUIET_SECONDS = 1.5
REMINDER_SECONDS = 20


def say(text: str) -> None:
    sys.stderr.write(f"{text}\n")
    sys.stderr.flush()


@contextmanager
def step(title: str) -> Iterator[None]:
    started = time.monotonic()
    finished = threading.Event()
    announced = threading.Event()

    def report() -> None:
        if finished.wait(QUIET_SECONDS):
            return
        announced.set()
        say(f"  ...  {title}")
        while not finished.wait(REMINDER_SECONDS):
            say(f"  ...  {title} ({time.monotonic() - started:.0f} s so far)")

    reporter = threading.Thread(target=report, daemon=True)
    reporter.start()
    try:
        yield
    finally:
        finished.set()
        reporter.join()
    if announced.is_set():
        say(f"  done {title} ({time.monotonic() - started:.0f} s)")
