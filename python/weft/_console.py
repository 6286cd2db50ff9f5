"""Shows Weft's log on Python's own streams, which is where a notebook looks."""

import shutil
import sys
import time
from typing import TextIO

SECONDS_BETWEEN_STATUS_LINES = 10


def write(stream: TextIO | None, text: str) -> None:
    if stream is not None:
        encoding = getattr(stream, "encoding", None) or "utf-8"
        stream.write(text.encode(encoding, "replace").decode(encoding))
        stream.flush()


class Console:
    """Keeps a status line under the log, or where it cannot be redrawn, logs it now and then."""

    def __init__(self) -> None:
        is_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._redraws = is_terminal or "ipykernel" in sys.modules
        # A line that wraps could not be erased.
        self._width = shutil.get_terminal_size().columns - 1 if is_terminal else None
        self._status = ""
        self._quiet_since: float | None = None  # While there is a status.

    def line(self, text: str, is_result: bool = False) -> None:
        self._draw("")
        write(sys.stdout if is_result else sys.stderr, text + "\n")

    def status(self, text: str) -> None:
        if self._redraws:
            self._draw(text[: self._width])
        elif not text or self._quiet_since is None:
            self._quiet_since = time.monotonic() if text else None
        elif time.monotonic() - self._quiet_since >= SECONDS_BETWEEN_STATUS_LINES:
            self._quiet_since = time.monotonic()
            self.line(text)

    def _draw(self, status: str) -> None:
        if status or self._status:
            write(sys.stderr, "\r" + status.ljust(len(self._status)) + ("" if status else "\r"))
        self._status = status
