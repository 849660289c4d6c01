"""What a mock saw, as one JSON object per line."""

import json
import os
import time
from pathlib import Path


class Journal:
    def __init__(self, path: Path) -> None:
        self._fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)

    def record(self, **fields: object) -> None:
        """One appending write, so that threads need no lock."""
        os.write(self._fd, json.dumps({"time": time.time(), **fields}).encode() + b"\n")
