"""Fails allocations in a real program, through the library test/preload/scarcity.c."""

import collections
import contextlib
import ctypes
import itertools
import mmap
import os
import random
import subprocess
import tempfile
from pathlib import Path

from devtools.paths import BUILD

LIBRARY = BUILD / "preload/scarcity.so"
SEED = int(os.environ.get("SUNABA_SCARCITY_SEED", "1"))


class Board(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint64) for name in ("seen", "first", "last", "pid")),
        ("frames", ctypes.c_uint64 * 24),
        ("callers", ctypes.c_uint64 * (1 << 18)),
    )


class Scarcity:
    """For the program of that file name, started with `environment` or behind `wrapper`.

    What it forks shares its count. It must see `directory`, if it has mounts of its own.
    """

    def __init__(self, program, directory=None):
        assert LIBRARY.exists(), f"{LIBRARY} is not built: make test-programs"
        self.file = tempfile.NamedTemporaryFile(prefix="scarcity-", dir=directory)  # noqa: SIM115
        self.file.truncate(ctypes.sizeof(Board))
        self.board = Board.from_buffer(mmap.mmap(self.file.fileno(), 0))
        self.environment = {
            "LD_PRELOAD": str(LIBRARY),
            "SCARCITY_BOARD": self.file.name,
            "SCARCITY_PROGRAM": program,
        }
        self.wrapper = ["env", *(f"{name}={value}" for name, value in self.environment.items())]
        self.maps = []
        self.proc = Path("/proc")  # of the program's pid namespace

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.file.close()

    @property
    def seen(self):
        """How many allocations there have been since the last `failing` or `count` began."""
        return self.board.seen

    @contextlib.contextmanager
    def failing(self, nth, run=1):
        """Fails the nth allocation from now, counting from 1, and `run` in a row."""
        board = self.board
        assert board.pid, "the program has not loaded the library"
        self.maps = self.maps or read_maps(self.proc / str(board.pid))
        board.seen = 0
        board.frames[:] = [0] * len(board.frames)
        board.first = nth
        board.last = nth + run - 1
        try:
            yield
        finally:
            board.last = 0

    @contextlib.contextmanager
    def paused(self):
        """For a step within an attempt that is neither counted nor failed."""
        board = self.board
        seen, last, board.last = board.seen, board.last, 0
        try:
            yield
        finally:
            board.seen, board.last = seen, last

    @property
    def has_struck(self):
        """Whether a `failing` is in force, and has come to its allocation."""
        return self.board.last > 0 and self.failed

    @property
    def failed(self):
        """Whether the last `failing` came to its allocation."""
        return bool(self.board.frames[0])

    def count(self, action):
        """The address that each allocation of `action()` was called from."""
        with self.failing(1, run=0):
            action()
            return self.board.callers[: self.seen]

    def sweep(self, attempt, check, sample=None, run=1, spare=None):
        """Calls `attempt()` once for each allocation that it causes, with that one failing.

        `attempt` asserts what must hold even then, and returns once the program has done with it.
        `check()` follows each, with nothing failing. With `sample`, only that many are tried.
        None is tried that is made by the library whose file name begins with `spare`.
        Returns what the attempts returned in which an allocation did fail.
        """
        attempt()  # What is allocated only the first time would shift the count.
        check()
        counts = []
        for _ in range(2):  # So would a cache that expires, or a connection that is made anew.
            counts.append(self.count(attempt))
            check()
        callers, results = min(counts, key=len), []
        spared = {each for each in set(callers) if spare and self.is_in(spare, each)}
        for nth in choose(callers, sample, spared):
            try:
                with self.failing(nth, run):
                    result = attempt()
                check()
            except BaseException as error:
                error.add_note(f"Allocation {nth} of {len(callers)} failed, at:\n{self.stack()}")
                raise
            if self.failed:
                results.append(result)
        assert results, "no allocation was failed"
        return results

    def is_in(self, library, address):
        return Path(mapping_of(self.maps, address)[1]).name.startswith(library)

    def stack(self):
        """Where the last failure was made."""
        return "\n".join(locate(self.maps, frame) for frame in self.board.frames[1:] if frame)


def choose(callers, sample, spared=()):
    """Callers take turns, or a sample would hold little but the libraries' many allocations."""
    numbered = [(nth, caller) for nth, caller in enumerate(callers, 1) if caller not in spared]
    if sample is None:
        return [nth for nth, _ in numbered]
    groups = collections.defaultdict(list)
    random.Random(SEED).shuffle(numbered)
    for nth, caller in numbered:
        groups[caller].append(nth)
    turns = itertools.chain.from_iterable(itertools.zip_longest(*groups.values()))
    return sorted(itertools.islice(filter(None, turns), sample))


def read_maps(process):
    """Where each file of the process begins, highest first. Nothing, if it cannot be seen."""
    with contextlib.suppress(OSError):
        rows = [line.split() for line in (process / "maps").read_text().splitlines()]
        starts = [row for row in rows if len(row) == 6 and int(row[2], 16) == 0]
        return [(int(row[0].split("-")[0], 16), row[5]) for row in reversed(starts)]
    return []


def mapping_of(maps, address):
    return next((each for each in maps if each[0] <= address), (0, "?"))


def locate(maps, address):
    start, path = mapping_of(maps, address)
    command = ["addr2line", "--functions", "--pretty-print", "-e", path, hex(address - start - 1)]
    place = subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
    return f"  {Path(path).name}+{address - start:#x} {place}"
