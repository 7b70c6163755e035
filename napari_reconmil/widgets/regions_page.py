"""Teach a model by outlining tissue on the current slide."""

from itertools import cycle
from pathlib import Path

from qtpy.QtCore import Signal
from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import QCheckBox, QFileDialog, QGridLayout, QPushButton, QWidget

from napari_reconmil.open_slides import OpenSlides
from napari_reconmil.slide_view import SlideView
from napari_reconmil.widgets.parts import (
    Notice,
    Text,
    TextField,
    button,
    column,
    folded,
    row,
    tooltip,
)
from napari_reconmil.widgets.region_mapping import RegionMapping
from napari_reconmil.widgets.slide_picker import SlidePicker
from reconmil_core.base.errors import UsageError
from reconmil_core.base.requests import CohortRequest
from reconmil_core.slides.annotations import write_regions
from reconmil_core.slides.regions import EXCLUDE, class_of_region

NORMAL = "normal"
# They stand out on H&E, and from each other with red-green colour blindness.
COLOURS = {"tumour": "#e00000", NORMAL: "#0055ff", EXCLUDE: "#303030"}
MORE_COLOURS = ("#00b070", "#ff9000", "#00d0e0", "#805000", "#c0c000")
BUTTONS_PER_ROW = 3
MAX_BUTTON_LETTERS = 10


class RegionsPage(QWidget):
    changed = Signal()

    def __init__(self, slides: OpenSlides) -> None:
        super().__init__()
        self._slides = slides
        self._colours, self._spare_colours = dict(COLOURS), cycle(MORE_COLOURS)
        self.slide = SlidePicker(slides)
        self.buttons: dict[str, QPushButton] = {}
        self._grid = QGridLayout()
        self.new_name = TextField("Another name…")
        self.new_name.returnPressed.connect(self._add_typed_name)
        self.undo_button = button("Undo", self._undo)
        self.undo_button.setToolTip("Delete the last outline")
        self.hint, self.notice = Text(), Notice()
        self.complete = QCheckBox("Tissue outside the regions is negative")
        self.complete.setToolTip(tooltip(f"Tick this if you outlined all that is not {NORMAL}."))
        self.complete.toggled.connect(self.changed)
        self.mapping = RegionMapping()
        self.mapping.changed.connect(self.changed)
        more = column(self.complete, self.mapping, button("Save regions as GeoJSON…", self._save))
        self.setLayout(
            column(
                self.slide,
                self.hint,
                self._grid,
                row(self.new_name, button("Add", self._add_typed_name), self.undo_button),
                self.notice,
                folded("More about the regions", more),
            )
        )
        slides.regions_changed.connect(self._refresh)
        self._refresh()

    @property
    def view(self) -> SlideView:
        if self._slides.current is None:
            raise UsageError("Open a slide first.")
        return self._slides.current

    def request(self, annotations: Path) -> CohortRequest:
        view, mapping, is_complete = self.view, self.mapping.mapping, self.complete.isChecked()
        slide_mpp, names = view.slide_mpp(), list(view.regions.counts())
        classes = {class_of_region(name, [], mapping) or name for name in names} - {EXCLUDE}
        if len(classes | ({NORMAL} if is_complete else set())) < 2:
            raise UsageError("Outline two kinds of tissue first, such as tumour and normal.")
        return CohortRequest(
            slides=view.slide.path,
            annotations=annotations,
            regions=mapping,
            complete_annotations=is_complete,
            negative_class=NORMAL if is_complete else None,
            slide_mpp=slide_mpp,
        )

    def _toggle(self, name: str) -> None:
        with self.notice.reporting():
            regions = self.view.regions
            if regions.drawing == name:
                regions.stop_drawing()
            else:
                regions.draw(name, self._colours[name])
        self._refresh()

    def _add_typed_name(self) -> None:
        if typed := " ".join(self.new_name.text().split()):
            self.new_name.clear()
            name = next((it for it in self._colours if it.casefold() == typed.casefold()), typed)
            self._add_button(name)
            self._toggle(name)

    def _add_button(self, name: str) -> None:
        if name in self.buttons:
            return
        if name not in self._colours:
            self._colours[name] = next(self._spare_colours)
        swatch = QPixmap(10, 10)
        swatch.fill(QColor(self._colours[name]))
        made = button(name, lambda: self._toggle(name))
        made.setCheckable(True)
        made.setIcon(QIcon(swatch))
        made.setToolTip(tooltip(f"Outline tissue {_purpose(name)}."))
        self._grid.addWidget(made, *divmod(len(self.buttons), BUTTONS_PER_ROW))
        self.buttons[name] = made

    def _undo(self) -> None:
        with self.notice.reporting():
            self.view.regions.undo()
        self._refresh()

    def _save(self) -> None:
        with self.notice.reporting():
            view = self.view
            start = f"{view.slide.slide_id}.geojson"
            text, _ = QFileDialog.getSaveFileName(self, "Save regions", start, "*.geojson")
            if text:
                write_regions(Path(text), view.regions.regions(), view.slide.bounds_px)

    def _refresh(self) -> None:
        view = self._slides.current
        counts = {} if view is None else view.regions.counts()
        drawing = None if view is None else view.regions.drawing
        for name in [*COLOURS, *counts]:
            self._add_button(name)
        for name, made in self.buttons.items():
            short = (
                name if len(name) <= MAX_BUTTON_LETTERS else f"{name[: MAX_BUTTON_LETTERS - 1]}…"
            )
            text = f"{short} ({counts[name]})" if name in counts else short
            made.setText(text.replace("&", "&&"))
            made.setChecked(name == drawing)
        self.undo_button.setEnabled(bool(counts))
        self.hint.setText(
            "Click a name, then outline such tissue on the slide. Do so for two kinds or more, "
            "and press Train."
            if drawing is None
            else f"Drag the mouse around tissue {_purpose(drawing)}"
            ". Scroll to zoom. To move the slide, click the name again."
        )
        self.mapping.offer(list(counts), [it for it in counts if it != EXCLUDE])


def _purpose(name: str) -> str:
    return "to leave out, such as folds and ink" if name == EXCLUDE else f"that is {name}"
