"""Draw around a region, and see the prediction without it and from it alone."""

from functools import partial
from typing import Any

import shapely
from qtpy.QtCore import Qt
from qtpy.QtGui import QHideEvent, QShowEvent
from qtpy.QtWidgets import QGridLayout, QWidget

from napari_reconmil.job_queue import Job
from napari_reconmil.preload import preload_drawing
from napari_reconmil.region_layer import RegionLayer
from napari_reconmil.session import Session
from napari_reconmil.slide_view import SlideView
from napari_reconmil.timers import timer
from napari_reconmil.widgets.job_bar import JobBar
from napari_reconmil.widgets.parts import Notice, Slot, Text, button, column, holding, row
from reconmil_core.base.errors import UsageError
from reconmil_core.maps.what_if import Outputs, WhatIf, figure, percent, title

WHOLE_SLIDE = "reconmil_core.jobs.what_if:whole_slide"
WHAT_IF = "reconmil_core.jobs.what_if:what_if"
NAME, COLOUR = "What if", "#000000"  # which no map has
MAX_ROWS = 3
ZOOM_REST_MS = 150
INTRODUCTION = "Does the prediction rest on one region? See it without that, and from that alone."
HOW = "Drag around a region on the slide. Draw more to add to it."
CAVEAT = "This shows what the model relies on, not what the tissue is."


class WhatIfTools(QWidget):
    """The region and its answer go when the slide's result does, or another slide is chosen."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._view: SlideView | None = None
        self._whole: Outputs | None = None
        self._jobs: dict[str, Job] = {}  # the latest of each function, until it ends
        self._asked, self._n_edits = shapely.GeometryCollection(), 0
        self.outline: RegionLayer | None = None
        self.draw_button = button("Draw a region", self._toggle)
        self.draw_button.setCheckable(True)
        self.clear_button = button("Clear", self.clear)
        self.hint, self.notice, self.bar = Text(), Notice(), JobBar(session.jobs)
        self.answer = Slot()
        buttons = row(self.draw_button, self.clear_button, stretch=0)
        self.setLayout(column(buttons, self.hint, self.notice, self.bar, self.answer))

        # napari is part way through its own work when it tells of a change.
        self._follow_soon = timer(self, self._follow_outline, 0, once=True)
        self._fit_soon = timer(self, self._fit_outline, ZOOM_REST_MS, once=True)
        viewer = session.viewer
        viewer.layers.events.removed.connect(self._on_outline)
        viewer.layers.selection.events.active.connect(self._on_outline)
        viewer.scene.camera.events.zoom.connect(self._on_zoom)
        session.slides.current_changed.connect(self._follow_slide)
        session.slides.invalidated.connect(self._on_invalidated)
        self.clear()

    def clear(self) -> None:
        view, outline = self._view, self.outline
        self._view = self._whole = self.outline = None
        self._asked, self._n_edits = shapely.GeometryCollection(), 0
        self._cancel(WHAT_IF)
        self._cancel(WHOLE_SLIDE)
        if view is not None and outline is not None and outline.layer is not None:
            view.remove_companion(outline.layer)
        self.answer.hide()
        self.notice.say("")
        self._refresh()

    def showEvent(self, event: QShowEvent | None) -> None:
        preload_drawing()

    def hideEvent(self, event: QHideEvent | None) -> None:
        if self.outline is not None:
            self.outline.stop_drawing()

    def _toggle(self) -> None:
        with self.notice.reporting():
            if self.outline is not None and self.outline.drawing:
                self.outline.stop_drawing()
            else:
                self._draw()
        self._refresh()

    def _draw(self) -> None:
        view = self._session.slides.current
        if view is None or self._session.slides.prediction is None:
            raise UsageError("Run the model on a slide first.")
        self._ready(view)  # while the user draws
        if self.outline is None:
            self._view, self.outline = view, RegionLayer(self._session.viewer, self._on_outline)
            self.outline.place(view.um_per_px)
        self.outline.draw(NAME, COLOUR)
        assert self.outline.layer is not None
        if self.outline.layer not in view.companions:
            self.outline.layer.name = NAME
            view.companions.append(self.outline.layer)

    def _follow_outline(self) -> None:
        if self.outline is None or self._view is None:
            return
        if self.outline.present is None:
            self.clear()
            return
        self._refresh()
        if self.outline.n_edits == self._n_edits:
            return
        self._n_edits = self.outline.n_edits
        region = shapely.GeometryCollection([it.polygon for it in self.outline.regions()])
        if shapely.equals_identical(region, self._asked):
            return
        self._asked = region
        self._cancel(WHAT_IF)
        self.answer.hide()
        with self.notice.reporting():
            if not region.is_empty:
                self._ready(self._view)
                self._submit(WHAT_IF, self._view, region=region)
        self._refresh()

    def _ready(self, view: SlideView) -> None:
        """The result on screen may be from a file, so the chosen model is asked for its own."""
        if self._whole is None and WHOLE_SLIDE not in self._jobs:
            self._submit(WHOLE_SLIDE, view)

    def _submit(self, function: str, view: SlideView, **more: Any) -> None:
        job = Job(function, "the what-if", self._session.job_arguments(view) | more)
        self._jobs[function] = job
        job.succeeded.connect(self._take_whole if function == WHOLE_SLIDE else self._show_answer)
        job.failed.connect(self.notice.error)
        job.ended.connect(partial(self._forget, job))
        self._session.jobs.submit(job)
        if self.bar.job is None or self.bar.job.is_cancelling:
            self.bar.follow(job)

    def _cancel(self, function: str) -> None:
        if (job := self._jobs.pop(function, None)) is not None:
            self._session.jobs.cancel(job)

    def _forget(self, job: Job) -> None:
        if self._jobs.get(job.function) is not job:
            return
        del self._jobs[job.function]
        if self._whole is None:  # it failed or was stopped, and an answer would mean nothing
            self._cancel(WHAT_IF)
        elif WHAT_IF in self._jobs:
            self.bar.follow(self._jobs[WHAT_IF])

    def _take_whole(self, outputs: Outputs) -> None:
        self._whole = outputs

    def _show_answer(self, answer: WhatIf) -> None:
        assert self._whole is not None
        share = percent(answer.n_in_region / answer.n_patches)
        size = f"It has {answer.n_in_region:,} of the {answer.n_patches:,} patches ({share})."
        words = Text(f"{answer.in_words(self._whole)} {size} {CAVEAT}")
        self.answer.hold(holding(column(_table(answer, self._whole), words)))
        self.answer.show()
        self._refresh()

    def _refresh(self) -> None:
        is_drawing = self.outline is not None and self.outline.drawing is not None
        self.draw_button.setChecked(is_drawing)
        self.clear_button.setEnabled(self.outline is not None)
        hint = HOW if is_drawing else INTRODUCTION
        self.hint.say(hint if self.answer.isHidden() else "")

    def _follow_slide(self) -> None:
        if self._view is None or self._view is not self._session.slides.current:
            self.clear()

    def _on_invalidated(self, view: SlideView) -> None:
        if view is self._view:
            self.clear()

    def _on_outline(self) -> None:
        self._follow_soon.start()

    def _on_zoom(self) -> None:
        self._fit_soon.start()

    def _fit_outline(self) -> None:
        if self.outline is not None:
            self.outline.fit_outlines()


def _table(answer: WhatIf, whole: Outputs) -> QGridLayout:
    columns = {"Whole slide": whole, "Without it": answer.without, "It alone": answer.alone}
    names = answer.telling_outputs(whole, MAX_ROWS)
    grid = QGridLayout()
    grid.setVerticalSpacing(3)
    grid.setColumnStretch(0, 1)
    for index, name in enumerate(names, start=1):
        grid.addWidget(Text(title(name)), index, 0)
    for place, (heading, outputs) in enumerate(columns.items(), start=1):
        cells = [Text(heading, bold=True), *(Text(figure(name, outputs[name])) for name in names)]
        for index, cell in enumerate(cells):
            cell.setWordWrap(False)
            cell.setMinimumWidth(0)
            grid.addWidget(cell, index, place, Qt.AlignmentFlag.AlignRight)
    return grid
