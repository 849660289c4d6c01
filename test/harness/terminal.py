"""A command at a terminal, with the test as its user."""

import os
import pty
import select
import signal
import termios

from harness.commands import TIMEOUT, eventually, spawn


class Terminal:
    """Runs kubectl or sunaba in a pod's namespace. As a context manager, it also ends it."""

    def __init__(self, pod, *args, size=(24, 80), program="kubectl"):
        self.keyboard, screen = pty.openpty()
        termios.tcsetwinsize(self.keyboard, size)
        self.unread = ""
        command = (program, *pod.namespace.command[1:], *args)
        self.process = spawn(*command, stdin=screen, stdout=screen, stderr=screen, process_group=0)
        self.screen = screen

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()
        os.close(self.keyboard)
        os.close(self.screen)

    def type(self, text):
        os.write(self.keyboard, text.encode())

    def resize(self, rows, columns):
        termios.tcsetwinsize(self.keyboard, (rows, columns))
        os.killpg(self.process.pid, signal.SIGWINCH)

    def expect(self, text, timeout=TIMEOUT):
        """Waits for the text to appear, and returns what came before it."""
        __tracebackhide__ = True

        def appeared():
            while select.select([self.keyboard], [], [], 0)[0]:
                self.unread += os.read(self.keyboard, 65536).decode(errors="replace")
            assert text in self.unread
            return True

        eventually(appeared, f"{text!r} on the terminal", timeout, pause=0.05)
        before, _, self.unread = self.unread.partition(text)
        return before

    def status(self):
        return self.process.wait(TIMEOUT)
