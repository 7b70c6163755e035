"""For viewer.py: how long Qt's thread goes without returning to its event loop.

Painting is all that Qt does to put the window on the screen: widgets, napari's canvas and
compositing. Without a graphics card, OpenGL does that on this thread and on the job's cores.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

from qtpy.QtCore import QEvent, QEventLoop, QObject, Qt, QTimer
from qtpy.QtWidgets import QWidget

BEAT_MS = 2
LIMIT_S = 600


@dataclass(frozen=True)
class Stall:
    all_ms: float
    unpainted_ms: float  # without the painting in it
    unpainted_cpu_ms: float  # the thread's own share of that, which other programs cannot lengthen


class Watch(QObject):
    def __init__(self, window: QWidget) -> None:
        super().__init__()
        self.stalls: list[Stall] = []
        self.n_frames = 0
        self.painting_s = self.painting_cpu_s = 0.0
        self._last = self._clocks()
        window.installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() != QEvent.Type.UpdateRequest:
            return False
        start_s, start_cpu_s = time.perf_counter(), time.thread_time()
        watched.event(event)
        self.painting_s += time.perf_counter() - start_s
        self.painting_cpu_s += time.thread_time() - start_cpu_s
        self.n_frames += 1
        return True

    def run(self, action: Callable[[], object], until: Callable[[], object]) -> float:
        """Seconds from `action` until the condition holds. Both count towards the stalls."""
        loop, beat, start_s = QEventLoop(), QTimer(), time.perf_counter()

        def on_beat() -> None:
            now = self._clocks()
            self.stalls.append(
                Stall(*(1000 * (b - a) for a, b in zip(self._last, now, strict=True)))
            )
            self._last = now
            if until() or now[0] - start_s > LIMIT_S:
                loop.quit()

        self._last = self._clocks()
        action()
        beat.setTimerType(Qt.TimerType.PreciseTimer)
        beat.timeout.connect(on_beat)
        beat.start(BEAT_MS)
        loop.exec()
        beat.stop()
        if (seconds := time.perf_counter() - start_s) > LIMIT_S:
            raise SystemExit("The viewer never got there.")
        return seconds

    def rest(self, seconds: float) -> None:
        end_s = time.perf_counter() + seconds
        self.run(lambda: None, lambda: time.perf_counter() > end_s)

    def longest(self) -> str:
        """Since this was last asked."""
        stalls, self.stalls = self.stalls, []
        return (
            f"{max(it.unpainted_ms for it in stalls):.0f} ms "
            f"({max(it.unpainted_cpu_ms for it in stalls):.0f} of CPU); "
            f"{max(it.all_ms for it in stalls):.0f} ms with painting"
        )

    def _clocks(self) -> tuple[float, float, float]:
        now_s = time.perf_counter()
        return now_s, now_s - self.painting_s, time.thread_time() - self.painting_cpu_s
