"""Open the viewer, ready to use. napari is imported only when that is about to happen."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from reconmil_core.base.card import read_card
from reconmil_core.base.errors import ReconMILError

if TYPE_CHECKING:
    from napari import Viewer

PLUGIN = "napari-reconmil"


def has_display() -> bool:
    if sys.platform in ("win32", "darwin"):
        return True
    return bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def launch(slide: Path | None, model: Path | None, *, run: bool = False) -> None:
    """Block until the window is closed."""
    viewer = open_viewer(slide, model, run=run)
    import napari

    from napari_reconmil.session import Session

    session = Session.of(viewer)
    try:
        napari.run()
    finally:
        session.close()


def open_viewer(slide: Path | None, model: Path | None, *, run: bool = False) -> "Viewer":
    """`launch` without the event loop, for scripts that have their own."""
    from napari_reconmil.pyramid import open_pyramid

    if model is not None:
        read_card(model)
    pyramid = None if slide is None else open_pyramid(slide)
    try:
        viewer = _new_viewer()
    except ReconMILError:
        if pyramid is not None:
            pyramid.close()
        raise
    from napari_reconmil.session import Session

    session = Session.of(viewer)
    analyze_dock, analyze = viewer.window.add_plugin_dock_widget(PLUGIN, "Analyze")
    train_dock, _ = viewer.window.add_plugin_dock_widget(PLUGIN, "Train")
    viewer.show()
    (train_dock if model is None else analyze_dock).raise_()
    if pyramid is not None:
        session.slides.add(pyramid)
    session.choose_model(model)
    if run:
        analyze.run()
    return viewer


def _new_viewer() -> "Viewer":
    if not has_display():
        raise ReconMILError(
            "There is no display to open the viewer on. Run this on a desktop, or write the "
            "heatmaps as pictures with `reconmil export`."
        )
    # Slides then load off the window's thread. Unlike napari's setting, this is not saved.
    os.environ.setdefault("NAPARI_ASYNC", "1")
    try:
        import pyqtgraph  # noqa: F401
        import qtpy.QtWidgets  # noqa: F401
        from napari import Viewer
    except ImportError as error:
        raise ReconMILError(
            f"The viewer cannot start ({error}). Install it with: "
            'pip install "napari-reconmil[viewer]"'
        ) from error
    return Viewer(title="ReconMIL", show=False)
