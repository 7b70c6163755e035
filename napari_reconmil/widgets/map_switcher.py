"""Choose the map that lies on the tissue, and read what its colours mean."""

import numpy as np
from napari.layers import Image
from qtpy.QtCore import QRect, Qt
from qtpy.QtGui import QColor, QImage, QPainter, QPaintEvent
from qtpy.QtWidgets import QButtonGroup, QGridLayout, QRadioButton, QWidget

from napari_reconmil.open_slides import OpenSlides
from napari_reconmil.widgets.parts import Choice, Slot, Text, column, holding, row, tooltip
from reconmil_core.maps.scales import N_COLOURS, style_of

MAX_CLASS_BUTTONS = 6  # beyond that, the classes' maps join the rarer ones in a drop-down
BUTTON_TEXT_WIDTH_PX = 128
BARE = "Tissue only"
EOSIN = QColor(226, 178, 206)


class ColourBar(QWidget):
    """A layer's colours as they look on pink tissue, since some are see-through."""

    def __init__(self) -> None:
        super().__init__()
        self.setFixedHeight(16)
        self.rgba = np.zeros((1, 4), np.uint8)

    def show_colours(self, layer: Image) -> None:
        colours = layer.colormap.map(np.linspace(0, 1, N_COLOURS))
        self.rgba = np.ascontiguousarray(np.rint(255 * colours), np.uint8)
        self.update()

    def paintEvent(self, event: QPaintEvent | None) -> None:
        image = QImage(self.rgba.tobytes(), len(self.rgba), 1, QImage.Format.Format_RGBA8888).copy()
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), EOSIN)
            painter.drawImage(self.rect(), image, QRect(0, 0, image.width(), 1))


class MapSwitcher(QWidget):
    def __init__(self, slides: OpenSlides) -> None:
        super().__init__()
        self._slides = slides
        self._names: list[str] = []
        self.buttons: dict[str | None, QRadioButton] = {}
        self._group = QButtonGroup(self)
        self._grid = Slot()
        self.more = Choice()
        self.more.activated.connect(self._on_more)
        self.bar, self.low, self.high, self.sentence = ColourBar(), Text(), Text(), Text()
        self.high.setAlignment(Qt.AlignmentFlag.AlignRight)
        legend = column(self.bar, row(self.low, self.high), self.sentence)
        legend.setSpacing(2)
        self._legend = holding(legend)
        self.setLayout(column(Text("Heatmap", bold=True), self._grid, self.more, self._legend))
        self.hide()
        slides.map_changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        maps = None if self._slides.current is None else self._slides.current.maps
        if maps is None:
            self.hide()
            return
        if maps.names != self._names:
            self._offer(maps.names)
        shown = maps.shown
        self._group.setExclusive(shown in self.buttons)
        for name, radio in self.buttons.items():
            radio.setChecked(name == shown)
        self.more.setCurrentIndex(max(0, self.more.findData(shown)))
        self._legend.setVisible(shown is not None)
        if shown is not None:
            style = style_of(shown)
            self.bar.show_colours(maps.layers[shown])
            self.low.setText(style.low_label)
            self.high.setText(style.high_label)
            self.sentence.setText(style.sentence)
        self.show()

    def _offer(self, names: list[str]) -> None:
        self._names = names
        of_classes = [name for name in names if name.startswith(("score/", "evidence/"))]
        in_view = ["attention", "gate", "unfamiliar", "disagreement"]
        in_view += of_classes if len(of_classes) <= MAX_CLASS_BUTTONS else []
        listed = [name for name in names if name not in in_view]
        self.more.offer({"More maps…": None} | {style_of(it).title: it for it in listed})
        self.more.setVisible(bool(listed))
        grid = QGridLayout()
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setVerticalSpacing(3)
        self.buttons = {name: self._radio(name) for name in [*names, None] if name not in listed}
        for index, radio in enumerate(self.buttons.values()):
            grid.addWidget(radio, *divmod(index, 2))
        self._grid.hold(holding(grid))

    def _radio(self, name: str | None) -> QRadioButton:
        title = BARE if name is None else style_of(name).title
        short = self.fontMetrics().elidedText(
            title, Qt.TextElideMode.ElideMiddle, BUTTON_TEXT_WIDTH_PX
        )
        radio = QRadioButton(short.replace("&", "&&"))
        radio.setToolTip(tooltip(title if name is None else f"{title}. {style_of(name).sentence}"))
        radio.clicked.connect(lambda: self._slides.show_map(name))
        self._group.addButton(radio)
        return radio

    def _on_more(self) -> None:
        self._slides.show_map(self.more.currentData())
