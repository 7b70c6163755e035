"""Small pieces that every panel uses. What users named is always shown as plain text."""

import html
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from qtpy.QtCore import QEvent, QObject, QSize, Qt, QUrl, Signal
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import (
    QComboBox,
    QFileDialog,
    QFormLayout,
    QHBoxLayout,
    QLabel,
    QLayout,
    QLineEdit,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QTabBar,
    QVBoxLayout,
    QWidget,
)

from napari_reconmil.widgets.wording import in_panel_words
from reconmil_core.base.errors import ReconMILError, UsageError

PANEL_WIDTH_PX = 350
LABEL_WIDTH_PX, FORM_LABEL_WIDTH_PX = 56, 86
SPACING_PX = 6

Level = Literal["note", "warning", "error"]
# Tints, so that the theme's own text colour reads on them, dark or light.
_TINTS = {"note": "70, 130, 220", "warning": "230, 170, 20", "error": "230, 60, 60"}


class Text(QLabel):
    """Wraps, can be copied, and takes no room while it is empty."""

    def __init__(self, text: str = "", *, bold: bool = False) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setWordWrap(True)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.setMinimumWidth(1)  # or one long path would widen the whole panel
        if bold:
            self.setStyleSheet("font-weight: bold")
        self.setText(text)

    def say(self, text: str) -> None:
        self.setText(text)
        self.setVisible(bool(text))


class Notice(Text):
    def __init__(self) -> None:
        super().__init__()
        self.hide()

    def say(self, text: str, level: Level = "note") -> None:
        tint = _TINTS[level]
        self.setStyleSheet(
            f"background: rgba({tint}, 50); border-left: 3px solid rgb({tint}); padding: 3px"
        )
        super().say(in_panel_words(text))

    def error(self, text: str) -> None:
        self.say(text, "error")

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Clear the notice; then show, and swallow, what the user can put right."""
        self.say("")
        try:
            yield
        except ReconMILError as error:
            self.error(str(error))


class TextField(QLineEdit):
    def __init__(self, hint: str) -> None:
        super().__init__()
        self.setPlaceholderText(hint)


class PathField(QWidget):
    """A path to type or browse for. `chosen` is emitted only for the user's own changes."""

    chosen = Signal()

    def __init__(self, hint: str, *, file_filter: str | None = None) -> None:
        """With no `file_filter`, it browses for a folder."""
        super().__init__()
        self._hint, self._filter = hint, file_filter
        self._edit = TextField(hint)
        self._edit.setToolTip(tooltip(hint))
        self._edit.editingFinished.connect(self._on_edited)
        self.setLayout(row(self._edit, button("Browse…", self._browse), stretch=0))

    @property
    def path(self) -> Path | None:
        text = self._edit.text().strip().strip('"')  # Windows quotes a copied path
        return Path(text).expanduser() if text else None

    def set_path(self, path: Path | None) -> None:
        self._edit.setText("" if path is None else str(path))
        self._edit.setToolTip(tooltip(self._edit.text() or self._hint))

    def choose(self, path: Path | None) -> None:
        self.set_path(path)
        self.chosen.emit()

    def _on_edited(self) -> None:
        if self._edit.isModified():
            self.choose(self.path)

    def _browse(self) -> None:
        start = str(self.path or "")
        if self._filter is None:
            text = QFileDialog.getExistingDirectory(self, self._hint, start)
        else:
            text, _ = QFileDialog.getOpenFileName(self, self._hint, start, self._filter)
        if text:
            self.choose(Path(text))


class Choice(QComboBox):
    """A drop-down that never widens its panel."""

    def __init__(self) -> None:
        super().__init__()
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setMinimumContentsLength(6)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # or after a click it would swallow the keys
        ignore_wheel(self)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)

    def offer(self, choices: Mapping[str, object], chosen: object = None) -> None:
        """Texts and their values; the first is chosen if `chosen` is not among them."""
        self.clear()
        for text, value in choices.items():
            self.addItem(text, value)
        values = list(choices.values())
        self.setCurrentIndex(values.index(chosen) if chosen in values else 0)

    def pick(self, value: object) -> None:
        """As if the user had."""
        self.setCurrentIndex([self.itemData(n) for n in range(self.count())].index(value))
        self.activated.emit(self.currentIndex())


class NumberField(TextField):
    """May be left empty, where any default would be a guess."""

    def __init__(self, name: str, hint: str) -> None:
        super().__init__(hint)
        self._name = name

    def number(self) -> float | None:
        text = self.text().strip()
        try:
            return float(text.replace(",", ".")) if text else None
        except ValueError:
            raise UsageError(f"“{self._name}” is {text}, which is not a number.") from None


class _WheelFilter(QObject):
    def eventFilter(self, watched: QObject | None, event: QEvent | None) -> bool:
        if event is None or event.type() != QEvent.Type.Wheel:
            return False
        event.ignore()
        return True


class Slot(QWidget):
    """A place for one widget that is built anew when its contents change."""

    def __init__(self) -> None:
        super().__init__()
        self.held = QWidget()
        self._layout = column(self.held)
        self.setLayout(self._layout)

    def hold(self, widget: QWidget) -> None:
        self._layout.replaceWidget(self.held, widget)
        self.held.hide()
        self.held.deleteLater()  # it may be sending the signal that led here
        self.held = widget
        widget.show()


class Tabs(QWidget):
    """Unlike Qt's, it is only as tall as the page in view."""

    def __init__(self, pages: Mapping[str, QWidget]) -> None:
        super().__init__()
        self._pages = list(pages.values())
        self.bar = QTabBar()
        self.bar.setDrawBase(False)
        self.bar.setUsesScrollButtons(False)
        ignore_wheel(self.bar)
        for title in pages:
            self.bar.addTab(title)
        self.setLayout(column(self.bar, *self._pages))
        self.bar.currentChanged.connect(self._show_page)
        self._show_page(0)

    def turn_to(self, page: QWidget) -> None:
        self.bar.setCurrentIndex(self._pages.index(page))

    def _show_page(self, index: int) -> None:
        for page in self._pages:
            page.setVisible(page is self._pages[index])


class Panel(QScrollArea):
    """A column of widgets that scrolls where the screen is short."""

    def __init__(self, *items: QWidget | QLayout) -> None:
        super().__init__()
        self.setWidgetResizable(True)
        self.setFrameShape(QScrollArea.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setMinimumWidth(PANEL_WIDTH_PX)
        layout = column(*items)
        layout.setContentsMargins(SPACING_PX, SPACING_PX, SPACING_PX, SPACING_PX)
        layout.addStretch()
        self.setWidget(holding(layout))

    def sizeHint(self) -> QSize:
        return QSize(PANEL_WIDTH_PX, 600)


def button(text: str, on_click: Callable[[], object], *, primary: bool = False) -> QPushButton:
    made = QPushButton(text.replace("&", "&&"))
    made.setAutoDefault(False)
    made.clicked.connect(lambda: on_click())
    if primary:
        made.setStyleSheet(
            "QPushButton:enabled { background: #2f6fd0; color: white; font-weight: bold }"
            "QPushButton:hover { background: #4684e0 } QPushButton { padding: 6px }"
        )
    return made


def row(*items: QWidget | QLayout, stretch: int | None = None) -> QHBoxLayout:
    layout = QHBoxLayout()
    _fill(layout, items)
    if stretch is not None:
        layout.setStretch(stretch, 1)
    return layout


def column(*items: QWidget | QLayout) -> QVBoxLayout:
    layout = QVBoxLayout()
    _fill(layout, items)
    return layout


def side_label(text: str, width_px: int = LABEL_WIDTH_PX) -> QLabel:
    label = QLabel(text)
    label.setMinimumWidth(width_px)
    return label


def form(rows: dict[str, QWidget | QLayout]) -> QFormLayout:
    layout = QFormLayout()
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(SPACING_PX)
    layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    for label, field in rows.items():
        layout.addRow(side_label(label, FORM_LABEL_WIDTH_PX), field)
    return layout


def holding(layout: QLayout) -> QWidget:
    widget = QWidget()
    widget.setLayout(layout)
    return widget


def folded(title: str, layout: QLayout) -> QWidget:
    """A heading that opens `layout` when it is clicked."""
    content, heading = holding(layout), QPushButton()
    heading.setCheckable(True)
    heading.setStyleSheet("QPushButton { background: none; text-align: left; padding: 2px }")

    def show(is_open: bool) -> None:
        heading.setText(f"{'▼' if is_open else '►'} {title}")
        content.setVisible(is_open)

    fold = holding(column(heading, content))
    heading.toggled.connect(show)
    show(False)
    return fold


def ignore_wheel(widget: QWidget) -> None:
    """Or scrolling a panel would change the settings that pass under the mouse."""
    widget.installEventFilter(_WheelFilter(widget))


def tooltip(text: str) -> str:
    return f"<p>{html.escape(text)}</p>"


def open_outside(path: Path) -> None:
    """In the user's browser or file manager."""
    QDesktopServices.openUrl(QUrl.fromLocalFile(str(path)))


def _fill(layout: QHBoxLayout | QVBoxLayout, items: tuple[QWidget | QLayout, ...]) -> None:
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(SPACING_PX)
    for item in items:
        if isinstance(item, QLayout):
            layout.addLayout(item)
        else:
            layout.addWidget(item)
