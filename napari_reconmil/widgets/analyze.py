"""The Analyze dock widget: a slide, a model, Run, and the result."""

from pathlib import Path

from napari import Viewer
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QWidget

from napari_reconmil.job_queue import Job
from napari_reconmil.keys import EXPLANATIONS
from napari_reconmil.launch import review_folder
from napari_reconmil.session import Session
from napari_reconmil.widgets.display_tools import DisplayTools
from napari_reconmil.widgets.export_dialog import ExportDialog
from napari_reconmil.widgets.hotspot_gallery import HotspotGallery
from napari_reconmil.widgets.job_bar import JobBar
from napari_reconmil.widgets.lost_slide import LostSlide
from napari_reconmil.widgets.map_switcher import MapSwitcher
from napari_reconmil.widgets.model_picker import ModelPicker
from napari_reconmil.widgets.outputs import Outputs
from napari_reconmil.widgets.parts import (
    Notice,
    Panel,
    Tabs,
    Text,
    button,
    form,
    holding,
    open_outside,
    row,
)
from napari_reconmil.widgets.slide_picker import SlidePicker
from napari_reconmil.widgets.tissue_tools import TissueTools
from napari_reconmil.widgets.what_if import WhatIfTools
from reconmil_core.base.results import BatchResult

MAX_FAILURES_LISTED = 3


class AnalyzeWidget(Panel):
    def __init__(self, napari_viewer: Viewer) -> None:
        self.session = session = Session.of(napari_viewer)
        self.slide, self.model = SlidePicker(session.slides), ModelPicker(session)
        self.lost_slide = LostSlide(session)
        self.run_button = button("Run", self.run, primary=True)
        self.export_button = button("Export…", self.ask_export)
        self._run_row = holding(row(self.run_button, self.export_button, stretch=0))
        self.run_bar, self.export_bar = JobBar(session.jobs), JobBar(session.jobs)
        self.explore_bar = JobBar(session.jobs)
        self.notice, self.export_notice = Notice(), Notice()
        self.outputs = Outputs(session.slides)
        self.switcher = MapSwitcher(session.slides, explores=True)
        self.display, self.hotspots = DisplayTools(session), HotspotGallery(session)
        self.what_if, self.tissue = WhatIfTools(session), TissueTools(session)
        self.tabs = Tabs(
            {
                "Display": self.display,
                "Hotspots": self.hotspots,
                "What if": self.what_if,
                "Tissue": self.tissue,
                "Keys": _key_list(),
            }
        )
        self.open_button = button("Open the overview", self._open_export)
        self.review_button = button("Review these slides", self._review_export)
        self._export_row = holding(row(self.open_button, self.review_button))
        self._exported: Path | None = None
        super().__init__(
            self.slide,
            self.lost_slide,
            self.model,
            self._run_row,
            self.run_bar,
            self.explore_bar,
            self.notice,
            self.export_bar,
            self.export_notice,
            self._export_row,
            self.outputs,
            self.switcher,
            self.tabs,
        )
        self.run_bar.busy_changed.connect(self.run_button.setDisabled)
        self.export_bar.busy_changed.connect(self.export_button.setDisabled)
        session.analysis_started.connect(self._follow_analysis)
        session.exploration_started.connect(self._follow_exploration)
        session.map_failed.connect(self.notice.error)
        session.model_changed.connect(self._refresh)
        session.slides.current_changed.connect(self._refresh)
        self._refresh()
        session.jobs.warm_up()

    def run(self) -> None:
        with self.notice.reporting():
            self.session.analyze()

    def ask_export(self) -> ExportDialog | None:
        with self.notice.reporting():
            dialog = ExportDialog(self.session, self)
            dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
            dialog.started.connect(self._follow_export)
            dialog.open()
            return dialog
        return None

    def _follow_analysis(self, job: Job) -> None:
        self._clear_notices()
        self.run_bar.follow(job)
        job.failed.connect(self.notice.error)

    def _follow_exploration(self, job: Job) -> None:
        self.notice.say("")
        self.explore_bar.follow(job)

    def _refresh(self) -> None:
        """Only what can be used is seen, so that a newcomer has few things to choose from."""
        self._clear_notices()
        self._run_row.setVisible(self.session.model is not None)
        self.tabs.setVisible(self.session.slides.current is not None)

    def _follow_export(self, job: Job) -> None:
        self._clear_notices()
        self.export_bar.follow(job)
        job.failed.connect(self.export_notice.error)
        job.succeeded.connect(self._show_export)

    def _show_export(self, result: BatchResult) -> None:
        failures, total = result.failures, len(result.slides)
        lines = [f"Exported {total - len(failures)} of {total} to {result.out}"]
        lines += [str(slide.error) for slide in failures[:MAX_FAILURES_LISTED]]
        if len(failures) > MAX_FAILURES_LISTED:
            lines.append("The overview lists every failure.")
        self.export_notice.say("\n".join(lines), "error" if failures else "note")
        self._exported = result.out
        self._export_row.show()

    def _open_export(self) -> None:
        if self._exported is not None:
            open_outside(self._exported / "index.html")

    def _review_export(self) -> None:
        if self._exported is not None:
            review_folder(self.session.viewer, self._exported)

    def _clear_notices(self) -> None:
        self.notice.say("")
        self.export_notice.say("")
        self._export_row.hide()


def _key_list() -> QWidget:
    layout = form({key: Text(meaning) for key, meaning in EXPLANATIONS.items()})
    layout.setVerticalSpacing(2)
    return holding(layout)
