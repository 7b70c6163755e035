"""How jobs report progress, and how front ends estimate the time left."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Progress:
    stage: str
    done: int = 0
    total: int = 0  # 0 when the stage's length is unknown
    values: Mapping[str, float] = field(default_factory=dict)  # training curves
    detail: str = ""  # what is being done within the stage
    preview: Any = None  # a provisional result
    open_ended: bool = False  # a long silence, as in a download, is then no sign of a hang


# A job stops when its callback raises `Cancelled`.
OnProgress = Callable[[Progress], None]


def ignore_progress(progress: Progress) -> None:
    """The default callback."""


class TimeLeft:
    """Extrapolates the current stage's rate, counted from when it began to move."""

    def __init__(self) -> None:
        self._first: Progress | None = None
        self._first_s = 0.0

    def seconds(self, progress: Progress) -> float | None:
        now_s = time.monotonic()
        first = self._first
        if first is None or first.stage != progress.stage or progress.done <= first.done:
            self._first, self._first_s = progress, now_s
            return None
        if not progress.total:
            return None
        seconds_each = (now_s - self._first_s) / (progress.done - first.done)
        return seconds_each * (progress.total - progress.done)
