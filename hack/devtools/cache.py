"""Directories that are built once and kept outside the checkout."""

import fcntl
import hashlib
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from devtools.paths import CACHE
from devtools.progress import step


@contextmanager
def locked(name: str) -> Iterator[None]:
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as file:
        with step(f"Waiting for another process to release the {name}"):
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def cached(name: str, recipe: object, title: str, build: Callable[[Path], None]) -> Path:
    """Returns the directory that `build` fills, building it again when `recipe` changes.

    The directory appears under its name only once it is complete.
    """
    key = hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]
    directory = CACHE / f"{name}-{key}"
    with locked(name):
        if not directory.exists():
            partial = CACHE / f"{name}.partial"
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            with step(title):
                build(partial)
            partial.rename(directory)
    return directory
