"""The viewer's latest comparison. It goes on, and is found again, if its window is closed."""

from qtpy.QtCore import QObject, Signal

from napari_reconmil.job_queue import Job
from napari_reconmil.session import Session
from reconmil_core.base.requests import CompareRequest
from reconmil_core.base.results import CompareResult

COMPARE = "reconmil_core.jobs.compare:run_comparison"


class Comparing(QObject):
    changed = Signal()  # it started or ended

    @classmethod
    def of(cls, session: Session) -> "Comparing":
        return session.findChild(cls) or cls(session)

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._jobs = session.jobs
        self.request: CompareRequest | None = None
        self.job: Job | None = None  # while it runs
        self.result: CompareResult | None = None
        self.error: str | None = None

    @property
    def is_stopped(self) -> bool:
        has_ended = self.request is not None and self.job is None and self.error is None
        return has_ended and (self.result is None or self.result.stopped)

    def start(self, request: CompareRequest) -> None:
        self.request, self.result, self.error = request, None, None
        self.job = Job(COMPARE, "the comparison", {"request": request}, winds_down=True)
        self.job.succeeded.connect(self._on_result)
        self.job.failed.connect(self._on_error)
        self.job.ended.connect(self._on_end)
        self._jobs.submit(self.job)
        self.changed.emit()

    def _on_result(self, result: CompareResult) -> None:
        self.result = result

    def _on_error(self, message: str) -> None:
        self.error = message

    def _on_end(self) -> None:
        self.job = None
        self.changed.emit()
