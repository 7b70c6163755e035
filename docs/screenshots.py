"""Take the documentation's screenshots from the folder that `reconmil demo` leaves.

xvfb-run -a -s "-screen 0 1920x1200x24" python docs/screenshots.py reconmil-demo
"""

import argparse
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from PIL import Image

from napari_reconmil.launch import open_viewer
from reconmil_core.jobs.demo import N_FOLDS, Demo

IMAGES = Path(__file__).parent / "images"
WINDOW_PX = 1366, 740  # what a 1366 x 768 screen leaves under a title bar


def wait(until: Callable[[], bool] = lambda: True) -> None:
    from qtpy.QtCore import QEventLoop, QTimer

    while True:
        loop = QEventLoop()
        QTimer.singleShot(700, loop.quit)
        loop.exec()
        if until():
            return


def take(demo: Demo, scratch: Path) -> None:
    viewer = open_viewer(demo.unseen_slide, demo.model, run=True)
    from napari_reconmil.session import Session
    from napari_reconmil.widgets.train import COHORT

    session, (analyze, train, *_) = Session.of(viewer), viewer.window.dock_widgets.values()

    def save(name: str) -> None:
        wait(lambda: session.jobs.is_idle)
        wait()
        IMAGES.mkdir(exist_ok=True)
        picture = Image.fromarray(viewer.window.screenshot(flash=False)).convert("RGB")
        picture.save(IMAGES / name, optimize=True)

    viewer.window.resize(*WINDOW_PX)
    wait(lambda: session.jobs.is_idle)
    if session.slides.current is None or session.slides.prediction is None:
        raise SystemExit(analyze.notice.text())
    session.slides.current.fit_camera()
    # The fields would otherwise show this machine's folders.
    analyze.model.field.set_path(demo.model.relative_to(demo.out))
    save("analyze.png")

    train.parent().raise_()
    train.tabs.setCurrentIndex(COHORT)
    train.cohort.table.table.choose(demo.table)
    train.cohort.folder.choose(demo.slides)
    train.settings.out.choose(scratch / "run")
    train.settings.advanced.folds.value = N_FOLDS
    train.settings.advanced.epochs.value = 10
    train.train()
    wait(lambda: session.jobs.is_idle)
    if session.training.result is None:
        raise SystemExit(session.training.error or train.notice.text())
    train.summary.saved.hide()
    session.slides.show_map("gate")
    save("train.png")
    viewer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("demo", type=Path, help="the --out of `reconmil demo`")
    demo = Demo(parser.parse_args().demo.absolute())
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["NAPARI_CONFIG"] = str(Path(scratch) / "settings.yaml")  # napari's defaults
        take(demo, Path(scratch))


if __name__ == "__main__":
    main()
