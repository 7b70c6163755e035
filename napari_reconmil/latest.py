"""A slow read of which only the newest is wanted."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from qtpy.QtCore import QObject

from napari_reconmil.errands import Errands


class Latest:
    def __init__(self, owner: QObject) -> None:
        self._errands = Errands(owner)
        self._wanted: Future[Any] | None = None

    @property
    def is_idle(self) -> bool:
        return self._wanted is None

    def start(self, task: Callable[[], Any], on_result: Callable[[Any], None]) -> None:
        def deliver(future: Future[Any]) -> None:
            if future is self._wanted:
                self._wanted = None
                on_result(future.result())

        self.cancel()
        self._wanted = self._errands.run(task, deliver)

    def cancel(self) -> None:
        if self._wanted is not None:
            self._wanted.cancel()
        self._wanted = None
