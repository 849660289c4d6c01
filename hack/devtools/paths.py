"""Where things are: the checkout, and the cache outside it."""

import os
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
HACK = PACKAGE.parent
CHECKOUT = HACK.parent
BUILD = CHECKOUT / "build"
CACHE = Path(os.environ.get("SUNABA_CACHE") or "/var/cache/sunaba").absolute()
