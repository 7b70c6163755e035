"""The Analyze dock widget: a slide, a model, Run, and the result."""

from pathlib import Path

from napari import Viewer
from qtpy.QtCore import Qt

from napari_reconmil.job_queue import Job
from napari_reconmil.session import Session
from napari_reconmil.widgets.export_dialog import ExportDialog
from napari_reconmil.widgets.job_bar import JobBar
from napari_reconmil.widgets.map_switcher import MapSwitcher
from napari_reconmil.widgets.model_picker import ModelPicker
from napari_reconmil.widgets.outputs import Outputs
from napari_reconmil.widgets.parts import Notice, Panel, Text, button, open_outside, row
from napari_reconmil.widgets.slide_picker import SlidePicker
from reconmil_core.base.results import BatchResult

MAX_FAILURES_LISTED = 3


class AnalyzeWidget(Panel):
    def __init__(self, napari_viewer: Viewer) -> None:
        self.session = session = Session.of(napari_viewer)
        self.slide, self.model = SlidePicker(session.slides), ModelPicker(session)
        self.run_button = button("Run", self.run, primary=True)
        self.export_button = button("Export…", self.ask_export)
        self.run_bar, self.export_bar = JobBar(session.jobs), JobBar(session.jobs)
        self.notice, self.export_notice = Notice(), Notice()
        self.outputs, self.switcher = Outputs(session.slides), MapSwitcher(session.slides)
        self.open_button = button("Open the exported overview", self._open_export)
        self._exported: Path | None = None
        super().__init__(
            self.slide,
            self.model,
            row(self.run_button, self.export_button, stretch=0),
            self.run_bar,
            self.notice,
            self.export_bar,
            self.export_notice,
            self.open_button,
            self.outputs,
            self.switcher,
            Text("For research, not for diagnosis."),
        )
        self.open_button.hide()
        self.run_bar.busy_changed.connect(self.run_button.setDisabled)
        self.export_bar.busy_changed.connect(self.export_button.setDisabled)
        session.analysis_started.connect(self._follow_analysis)
        session.model_changed.connect(self._clear_notices)
        session.slides.current_changed.connect(self._clear_notices)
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
        self._exported = result.out / "index.html"
        self.open_button.show()

    def _open_export(self) -> None:
        if self._exported is not None:
            open_outside(self._exported)

    def _clear_notices(self) -> None:
        self.notice.say("")
        self.export_notice.say("")
        self.open_button.hide()
