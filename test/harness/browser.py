"""Debian's Chromium under Playwright, in a network namespace where only the gateway answers.

Both are fetched on first use.
"""

import base64
import contextlib
import hashlib
import importlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from devtools.cache import cached
from devtools.netns import NetworkNamespace
from devtools.paths import BUILD, HACK
from devtools.process import run
from harness.commands import TIMEOUT
from harness.gateway import PREVIEW_DOMAIN

PLAYWRIGHT = "playwright==1.66.1"
CONSOLE = "https://localhost/"


def _playwright():
    def build(directory):
        run(sys.executable, "-m", "pip", "install", f"--target={directory}", PLAYWRIGHT)

    sys.path.append(str(cached("playwright", PLAYWRIGHT, "Fetching Playwright", build)))
    return importlib.import_module("playwright.sync_api")


def _chromium():
    if not shutil.which("chromium"):
        run(HACK / "deps", "browser")
    return shutil.which("chromium")


def _key_digest(gateway):
    """A key that is trusted so, unlike an error that is ignored, leaves caches and workers on."""
    with gateway.connect() as connection:
        data = connection.getpeercert(binary_form=True)
    for command in ("x509 -inform der -pubkey -noout", "pkey -pubin -outform der"):
        argv = ["openssl", *command.split()]
        data = subprocess.run(argv, input=data, capture_output=True, check=True).stdout
    return base64.b64encode(hashlib.sha256(data).digest()).decode()


@contextlib.contextmanager
def launched(gateway):
    with contextlib.ExitStack() as stack:
        network = NetworkNamespace(stack)
        listener = stack.enter_context(network.bind("127.0.0.1", 443))
        stack.callback(listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=gateway.accept, args=[listener], daemon=True).start()

        inside = f"/proc/{os.getpid()}/task/{network.call(threading.get_native_id)}/ns/net"
        program = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "chromium"
        program.write_text(f'#!/bin/sh\nexec nsenter --net={inside} {_chromium()} "$@"\n')
        program.chmod(0o755)
        names = f"MAP *.{PREVIEW_DOMAIN} 127.0.0.1, MAP localhost 127.0.0.1, MAP * ~NOTFOUND"
        flags = [
            f"--host-resolver-rules={names}",
            f"--ignore-certificate-errors-spki-list={_key_digest(gateway)}",
            *("--disable-gpu", "--disable-quic", "--no-proxy-server"),
        ]
        playwright = stack.enter_context(_playwright().sync_playwright())
        browser = playwright.chromium.launch(executable_path=program, args=flags)
        stack.callback(browser.close)
        yield browser


@contextlib.contextmanager
def new_page(browser, width=1120, height=680):
    """With cookies and a cache of its own."""
    with browser.new_context(viewport={"width": width, "height": height}) as context:
        context.set_default_timeout(TIMEOUT * 1000)
        yield context.new_page()


def screenshot(name):
    """Where to leave one, for a person to look at."""
    return BUILD / "screenshots" / f"{name}.png"
