"""Slow reads, run one at a time off Qt's thread and answered on it."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from qtpy.QtCore import QObject

from napari_reconmil.timers import timer

POLL_MS = 10

T = TypeVar("T")


class Errands(QObject):
    def __init__(self, owner: QObject) -> None:
        super().__init__(owner)
        self._pool = ThreadPoolExecutor(1, "errands")
        self._pending: deque[tuple[Future, Callable[[Future], None]]] = deque()
        self._timer = timer(self, self._deliver, POLL_MS, once=False)

    @property
    def is_idle(self) -> bool:
        return not self._pending

    def run(self, work: Callable[[], T], on_done: Callable[[Future[T]], None]) -> Future[T]:
        """`on_done` is called unless the future is cancelled before the work starts."""
        future = self._pool.submit(work)
        self._pending.append((future, on_done))
        self._timer.start()
        return future

    def close(self) -> None:
        self._timer.stop()
        self._pending.clear()
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _deliver(self) -> None:
        while self._pending and self._pending[0][0].done():
            future, on_done = self._pending.popleft()
            if not future.cancelled():
                on_done(future)
        if not self._pending:
            self._timer.stop()
