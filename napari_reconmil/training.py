"""The viewer's latest training run. It goes on, and is found again, if its panel is closed."""

from collections.abc import Mapping

from qtpy.QtCore import QObject, Signal

from napari_reconmil.job_queue import Job, JobQueue
from napari_reconmil.slide_view import SlideView
from reconmil_core.base.errors import OutputError, UsageError
from reconmil_core.base.progress import Progress
from reconmil_core.base.requests import TrainRequest
from reconmil_core.base.results import RunResult
from reconmil_core.slides.annotations import write_regions

CHECK = "napari_reconmil.check_job:check"
TRAIN = "reconmil_core.jobs.train:run_training"


class Training(QObject):
    changed = Signal()  # it started or ended
    epoch_ended = Signal()
    learnt_slide = Signal(object, object)  # the view whose drawn regions it learnt, and the model

    def __init__(self, jobs: JobQueue) -> None:
        super().__init__()
        self._jobs = jobs
        self._drawn_on: SlideView | None = None
        self.request: TrainRequest | None = None
        self.job: Job | None = None  # while it runs
        self.epochs: dict[tuple[int, int], Mapping[str, float]] = {}  # by fold and epoch
        self.result: RunResult | None = None
        self.error: str | None = None

    @property
    def can_resume(self) -> bool:
        is_finished = self.result is not None and not self.result.stopped
        return self.request is not None and self.job is None and not is_finished

    def check(self, request: TrainRequest) -> Job:
        return self._jobs.submit(Job(CHECK, "the cohort's check", {"request": request}))

    def start(self, request: TrainRequest, *, drawn_on: SlideView | None = None) -> None:
        """The regions drawn on a slide are first saved where the request expects them."""
        if self.job is not None:
            raise UsageError("Another run is training. Wait for it, or stop it in the Train panel.")
        if drawn_on is not None:
            assert request.cohort.annotations is not None
            if (path := request.cohort.annotations).exists():
                raise OutputError(f"{path}: exists already. Choose another folder to save in.")
            write_regions(path, drawn_on.regions.regions(), drawn_on.slide.bounds_px)
        self.request, self._drawn_on = request, drawn_on
        self.resume()

    def resume(self) -> None:
        self.epochs, self.result, self.error = {}, None, None  # the job tells earlier epochs again
        self.job = Job(TRAIN, "training", {"request": self.request}, winds_down=True)
        self.job.progressed.connect(self._on_progress)
        self.job.succeeded.connect(self._on_result)
        self.job.failed.connect(self._on_error)
        self.job.ended.connect(self._on_end)
        self._jobs.submit(self.job)
        self.changed.emit()

    def _on_progress(self, progress: Progress) -> None:
        if "epoch" in (values := progress.values):
            self.epochs[int(values["fold"]), int(values["epoch"])] = values
            self.epoch_ended.emit()

    def _on_result(self, result: RunResult) -> None:
        self.result = result

    def _on_error(self, message: str) -> None:
        self.error = message

    def _on_end(self) -> None:
        self.job = None
        self.changed.emit()
        if self._drawn_on is not None and self.result is not None and not self.result.stopped:
            self.learnt_slide.emit(self._drawn_on, self.result.model)
