"""Runs the binary on a pseudo-terminal."""

import os
import pty
import re
import subprocess
import termios
import threading
from contextlib import contextmanager, suppress

from support.cli import command
from support.environment import environment

_CONTROL_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Terminal:
    def __init__(self, process, screen):
        self.process = process
        self._screen = screen
        self._received = bytearray()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        # Linux reports the other side's closing as an error.
        with suppress(OSError):
            while chunk := os.read(self._screen, 65536):
                self._received += chunk

    @property
    def raw(self):
        return bytes(self._received).decode(errors="replace")

    @property
    def lines(self):
        """Every line drawn so far, redrawn ones included, without colours."""
        return [line for line in _CONTROL_SEQUENCE.sub("", self.raw).splitlines() if line.strip()]

    def type(self, keys):
        os.write(self._screen, keys.encode())

    def wait(self):
        code = self.process.wait(120)
        self._reader.join()
        return code


@contextmanager
def on_terminal(*args, width=120, stdout=None, stderr=None, env=None, has_keyboard=False):
    """Both outputs go to the terminal, unless given another place."""
    screen, device = pty.openpty()
    termios.tcsetwinsize(device, (40, width))
    process = subprocess.Popen(
        command(*args),
        stdin=device if has_keyboard else subprocess.DEVNULL,
        stdout=stdout or device,
        stderr=stderr or device,
        env=environment({"TERM": "xterm", "COLUMNS": None, **(env or {})}),
    )
    os.close(device)
    terminal = Terminal(process, screen)
    with process:
        try:
            yield terminal
        finally:
            process.kill()
            terminal.wait()
            os.close(screen)
    assert "panicked" not in terminal.raw, terminal.raw
