"""The Train dock widget: learn from regions drawn on a slide, or from a cohort."""

from pathlib import Path

from napari import Viewer
from qtpy.QtWidgets import QApplication, QSizePolicy, QTabBar, QWidget

from napari_reconmil.job_queue import Job
from napari_reconmil.launch import PLUGIN
from napari_reconmil.places import regions_path
from napari_reconmil.session import Session
from napari_reconmil.widgets.cohort_check import CohortCheck
from napari_reconmil.widgets.cohort_page import CohortPage
from napari_reconmil.widgets.job_bar import JobBar
from napari_reconmil.widgets.map_switcher import MapSwitcher
from napari_reconmil.widgets.outputs import Outputs
from napari_reconmil.widgets.parts import (
    SPACING_PX,
    Notice,
    Panel,
    Text,
    button,
    column,
    folded,
    holding,
)
from napari_reconmil.widgets.regions_page import RegionsPage
from napari_reconmil.widgets.run_summary import RunSummary
from napari_reconmil.widgets.train_settings import TrainSettings
from reconmil_core.base.errors import ReconMILError
from reconmil_core.base.requests import TrainRequest
from reconmil_core.cohorts.cohort import Cohort

REGIONS, COHORT, RESULT = range(3)


class TrainWidget(QWidget):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__()
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        self.session = session = Session.of(napari_viewer)
        self.tabs = QTabBar()
        self.tabs.setDrawBase(False)
        for title in ("Draw regions", "Use a cohort", "Result"):
            self.tabs.addTab(title)
        self.regions, self.cohort = RegionsPage(session.slides), CohortPage()
        self.settings, self.summary = TrainSettings(), RunSummary(session.training)
        self.check = CohortCheck(session, self._cohort_request)
        self.command = Text()
        self._map = holding(column(Outputs(session.slides), MapSwitcher(session.slides)))
        command = column(self.command, button("Copy", self._copy_command))
        self.panel = Panel(
            *(self.regions, self.cohort, self.check, self.settings, self._map, self.summary),
            folded("The same on the command line", command),
        )
        self.train_button = button("Train", self.train, primary=True)
        self.resume_button = button("Resume", session.training.resume, primary=True)
        self.notice = Notice()
        self.bar, self._map_bar = JobBar(session.jobs, "Stop"), JobBar(session.jobs)
        footer = column(
            *(self.notice, self.bar, self._map_bar, self.check.verdict),
            *(self.train_button, self.resume_button, self.summary.buttons),
        )
        footer.setContentsMargins(SPACING_PX, 0, SPACING_PX, SPACING_PX)
        layout = column(self.tabs, self.panel, footer)
        layout.setStretch(1, 1)
        self.setLayout(layout)

        self.tabs.currentChanged.connect(self._on_tab)
        for part in (self.regions, self.cohort, self.settings):
            part.changed.connect(self._on_settings)
        self.check.checked.connect(self._offer_region_names)
        self.summary.use_requested.connect(self._use_model)
        session.slides.regions_changed.connect(self._show_command)
        session.training.changed.connect(self._on_training)
        session.analysis_started.connect(self._follow_analysis)
        session.model_changed.connect(self._show_parts)
        self._on_training()
        session.jobs.warm_up()

    def train(self) -> None:
        with self.notice.reporting():
            view = self.regions.view if self.tabs.currentIndex() == REGIONS else None
            self.session.training.start(self._request(), drawn_on=view)
            if view is not None:
                view.regions.stop_drawing()

    def _request(self) -> TrainRequest:
        if self.tabs.currentIndex() == COHORT:
            return self._cohort_request()
        return self.settings.request(
            self.regions.request(regions_path(self.settings.require_out()))
        )

    def _cohort_request(self) -> TrainRequest:
        return self.settings.request(self.cohort.request())

    def _on_tab(self) -> None:
        self._show_parts()
        self._on_settings()
        self.panel.ensureVisible(0, 0)

    def _on_settings(self) -> None:
        self.notice.say("")
        self._show_command()
        if self.tabs.currentIndex() == COHORT:
            self.check.run_soon()

    def _on_training(self) -> None:
        training = self.session.training
        self.tabs.setTabVisible(RESULT, training.request is not None)
        if training.job is not None:
            self.bar.follow(training.job)
            self.tabs.setCurrentIndex(RESULT)
        else:
            self.settings.propose_out()
        self._show_parts()
        self._show_command()

    def _show_parts(self) -> None:
        tab, training, model = self.tabs.currentIndex(), self.session.training, self.session.model
        result = training.result
        self.regions.setVisible(tab == REGIONS)
        self.cohort.setVisible(tab == COHORT)
        self.check.setVisible(tab == COHORT)
        self.check.verdict.setVisible(tab == COHORT)
        self.summary.buttons.setVisible(tab == RESULT and result is not None)
        self.settings.setVisible(tab != RESULT)
        self.summary.setVisible(tab == RESULT)
        is_in_use = result is not None and model is not None and model.path == result.model
        self._map.setVisible(tab == RESULT and is_in_use)
        self.train_button.setVisible(tab != RESULT and training.job is None)
        self.resume_button.setVisible(tab == RESULT and training.can_resume)

    def _show_command(self) -> None:
        last = self.session.training.request
        try:
            request = last if last and self.tabs.currentIndex() == RESULT else self._request()
            self.command.setText(request.command_line())
        except ReconMILError as error:
            self.command.setText(f"# {error}")

    def _copy_command(self) -> None:
        if (clipboard := QApplication.clipboard()) is not None:
            clipboard.setText(self.command.text())

    def _offer_region_names(self, cohort: Cohort, names: list[str]) -> None:
        has_table = self.cohort.table.table.path is not None
        self.cohort.mapping.offer(names, cohort.classes if has_table else names)

    def _follow_analysis(self, job: Job) -> None:
        if self._map.isVisible():
            self._map_bar.follow(job)
            job.failed.connect(self.notice.error)

    def _use_model(self, model: Path) -> None:
        with self.notice.reporting():
            if self.session.model is None or self.session.model.path != model:
                self.session.choose_model(model)
            dock, _ = self.session.viewer.window.add_plugin_dock_widget(PLUGIN, "Analyze")
            dock.show()
            dock.raise_()
