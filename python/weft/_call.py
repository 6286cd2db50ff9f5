"""Runs Weft on a thread of its own, while the caller's shows the log and waits for an interrupt."""

import contextlib
import json
import queue
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from . import _native
from ._console import Console

Result = TypeVar("Result")
OnMetrics = Callable[[dict[str, Any]], object]

# A signal may be delivered to one of Weft's threads, and Python then sees it only when it wakes.
POLL_SECONDS = 0.1

_one_at_a_time = threading.Lock()
_caller = threading.local()


@contextlib.contextmanager
def exiting_on_sigterm() -> Iterator[None]:
    """Schedulers send it, and it would end the process with nothing saved."""

    def leave(number: int, frame: object) -> None:
        signal.signal(number, lambda *_: None)  # They also repeat it.
        raise SystemExit(128 + number)

    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


class Relay(Generic[Result]):
    """Brings one call's log, metrics and outcome from Weft's threads to the caller's."""

    def __init__(
        self, on_metrics: OnMetrics | None, on_result: Callable[[str], None] | None
    ) -> None:
        self._on_metrics = on_metrics
        self._on_result = on_result
        self._console = Console()
        self._events: queue.SimpleQueue[tuple[str, str]] = queue.SimpleQueue()
        self._may_go_on = threading.Semaphore(0)
        self._outcome: Future[Result] = Future()
        # It guards the next two, so that a call never stops the one whose turn it is.
        self._state = threading.Lock()
        self._call: _native.Call | None = None
        self._is_stopped = False

    def run(self, work: Callable[[_native.Call], Result]) -> Result:
        try:
            threading.Thread(target=self._work, args=(work,), name="weft").start()
            self._show_events()
        except BaseException:
            if self._stop():
                # A second interrupt ends this wait, but the save goes on.
                self._show_events()
                self._report_failed_save()
            raise
        finally:
            self._console.status("")
        return self._outcome.result()

    def _work(self, work: Callable[[_native.Call], Result]) -> None:
        with _one_at_a_time:
            with self._state:
                if self._is_stopped:
                    return
                self._call = _native.Call(self._listen)
            try:
                self._outcome.set_result(work(self._call))
            except BaseException as error:
                self._outcome.set_exception(error.with_traceback(None))
            with self._state:
                self._call = None
        self._events.put(("end", ""))

    def _listen(self, kind: str, text: str) -> None:
        if kind != "record":
            self._events.put((kind, text))
        elif self._on_metrics is not None and not self._is_stopped:
            # The run waits, so that a callback that raises stops it at this very step.
            self._events.put((kind, text))
            self._may_go_on.acquire()

    def _stop(self) -> bool:
        """Returns whether the work has started."""
        with self._state:
            self._is_stopped = True
            if self._call is not None:
                self._call.stop()
            self._may_go_on.release()
            return self._call is not None or self._outcome.done()

    def _show_events(self) -> None:
        while not (self._outcome.done() and self._events.empty()):
            try:
                kind, text = self._events.get(timeout=POLL_SECONDS)
            except queue.Empty:
                continue
            if kind == "record" and self._on_metrics is not None and not self._is_stopped:
                self._on_metrics(json.loads(text))
                self._may_go_on.release()
            elif kind == "result" and self._on_result is not None:
                self._on_result(text)
            elif kind in ("result", "log"):
                self._console.line(text, is_result=kind == "result")
            elif kind == "status":
                self._console.status(text)

    def _report_failed_save(self) -> None:
        if isinstance(error := self._outcome.exception(), _native.Error):
            self._console.line(f"error: {error}")


def run(
    work: Callable[[_native.Call], Result],
    on_metrics: OnMetrics | None = None,
    on_result: Callable[[str], None] | None = None,
) -> Result:
    """Whatever is raised meanwhile, by a signal or a callback, first stops the work."""
    if getattr(_caller, "is_waiting", False):
        raise _native.Error("Weft runs one call at a time, so on_metrics cannot call it")
    _caller.is_waiting = True
    try:
        with exiting_on_sigterm():
            return Relay[Result](on_metrics, on_result).run(work)
    finally:
        _caller.is_waiting = False
