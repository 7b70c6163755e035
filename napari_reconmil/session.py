"""What the widgets of one viewer share: its slides, the chosen model, and its jobs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from napari import Viewer
from qtpy.QtCore import QObject, Signal

from napari_reconmil.job_queue import Job, JobQueue
from napari_reconmil.open_slides import OpenSlides
from napari_reconmil.slide_view import SlideView
from napari_reconmil.training import Training
from reconmil_core.base.card import ModelCard, read_card
from reconmil_core.base.errors import UsageError
from reconmil_core.maps.prediction import Prediction

ANALYZE = "reconmil_core.jobs.analyze:analyze"
EXPORT = "reconmil_core.jobs.export:export"


@dataclass(frozen=True)
class ChosenModel:
    path: Path
    card: ModelCard


class Session(QObject):
    model_changed = Signal()
    analysis_started = Signal(object)  # the job

    _open: ClassVar[dict[int, "Session"]] = {}

    @classmethod
    def of(cls, viewer: Viewer) -> "Session":
        viewer = getattr(viewer, "__wrapped__", viewer)  # napari hands widgets a proxy
        if id(viewer) not in cls._open:
            cls._open[id(viewer)] = cls(viewer)
        return cls._open[id(viewer)]

    def __init__(self, viewer: Viewer) -> None:
        super().__init__()
        self.viewer = viewer
        self.jobs = JobQueue()
        self.slides = OpenSlides(viewer)
        self.training = Training(self.jobs)
        self.model: ChosenModel | None = None
        self.encoder: str | None = None  # named by the user, for a model that records none
        self._analysis: tuple[Job, SlideView] | None = None
        self.slides.invalidated.connect(self._cancel_analysis)
        self.training.changed.connect(self._let_go_of_unfinished_model)
        self.training.learnt_slide.connect(self._map_learnt_slide)
        # napari has no public event for the end of its window.
        viewer.window._qt_window.destroyed.connect(self.close)

    def close(self) -> None:
        if self._open.pop(id(self.viewer), None) is not None:
            self.jobs.close()
            self.slides.close()

    def choose_model(self, path: Path | None) -> None:
        """Earlier results go, so that what is on screen is always the chosen model's."""
        self.model = self.encoder = None
        for view in self.slides.views:
            view.members = view.source = None
        self._drop_results()
        try:
            if path is not None:
                path = path.expanduser().absolute()
                self.model = ChosenModel(path, read_card(path))
        finally:
            self.model_changed.emit()

    def choose_encoder(self, name: str | None) -> None:
        self.encoder = name
        self._drop_results()

    def analyze(self, view: SlideView | None = None) -> Job:
        """Run the chosen model on a slide, by default the current one."""
        if (view := view or self.slides.current) is None:
            raise UsageError("Open a slide first.")
        job = Job(ANALYZE, "the analysis", self.job_arguments(view))
        job.succeeded.connect(partial(self.show_prediction, view))
        if self._analysis is not None:
            self._cancel_analysis(self._analysis[1])
        self._analysis = job, view
        self.analysis_started.emit(self.jobs.submit(job))
        return job

    def export(
        self,
        source: Path,
        *,
        out: Path,
        maps: Sequence[str],
        formats: Sequence[str],
        slide_mpp: float | None,
    ) -> Job:
        arguments = {"inputs": [source], "out": out, "slide_mpp": slide_mpp}
        arguments |= {"maps": list(maps), "formats": list(formats)}
        return self.jobs.submit(Job(EXPORT, "the export", arguments | self._model_arguments()))

    def job_arguments(self, view: SlideView) -> dict[str, Any]:
        """What every job that runs the chosen model on this slide must be told."""
        arguments = {"source": view.source, "slide_mpp": None, "encoder": None}
        if view.source is None:
            arguments |= {"source": view.slide.path, "slide_mpp": view.slide_mpp()}
            arguments |= self._model_arguments()
        return arguments | {"model": self.require_model().path, "members": view.members}

    def show_prediction(self, view: SlideView, prediction: Prediction) -> None:
        """Paint a finished prediction. It needs no chosen model."""
        negative_class = None if self.model is None else self.model.card.negative_class
        self.slides.paint(view, prediction, _first_map(prediction, negative_class))

    def require_model(self) -> ChosenModel:
        if self.model is None:
            raise UsageError("Choose a model first, or make one in the Train panel.")
        return self.model

    def _model_arguments(self) -> dict[str, Any]:
        model = self.require_model()
        if model.card.features.recipe is not None:
            return {"model": model.path}
        if not self.encoder:
            raise UsageError("This model does not record which encoder it needs. Choose it above.")
        return {"model": model.path, "encoder": self.encoder}

    def _drop_results(self) -> None:
        for view in self.slides.views:
            self.slides.invalidate(view)

    def _cancel_analysis(self, view: SlideView) -> None:
        if self._analysis is not None and self._analysis[1] is view:
            (job, _), self._analysis = self._analysis, None
            self.jobs.cancel(job)

    def _let_go_of_unfinished_model(self) -> None:
        """A resumed run replaces its model's file, and what is on screen came from the old one."""
        request = self.training.request
        if self.training.job and request and self.model and self.model.path.parent == request.out:
            self.choose_model(None)

    def _map_learnt_slide(self, view: SlideView, model: Path) -> None:
        self.choose_model(model)
        if view in self.slides.views:
            self.analyze(view)


def _first_map(prediction: Prediction, negative_class: str | None) -> str:
    """Attention or, for a model that has none, the score of a class that is not normal tissue."""
    scores = [
        name
        for name in prediction.maps
        if name.startswith("score/") and name != f"score/{negative_class}"
    ]
    return next(it for it in ["attention", *scores, *prediction.maps] if it in prediction.maps)
