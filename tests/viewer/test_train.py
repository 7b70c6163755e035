import shlex

import numpy as np
import pytest
import shapely

from reconmil_core.base.card import read_card
from reconmil_core.slides.annotations import Region, read_regions, write_regions
from tests.fake_cohorts import write_cohort
from tests.fake_predictions import marker_slide
from tests.viewer.driving import pause, texts, wait_until

REGIONS, COHORT, RESULT = range(3)


@pytest.fixture
def train(desk):
    """A fresh Train panel, opened from napari's menu of plugins."""
    desk.viewer.window.remove_dock_widget(desk.train)
    desk.train.deleteLater()
    _, desk.train = desk.viewer.window.add_plugin_dock_widget("napari-reconmil", "Train")
    desk.train.tabs.setCurrentIndex(REGIONS)
    return desk.train


def fill_in(train, cohort):
    train.tabs.setCurrentIndex(COHORT)
    train.cohort.table.table.choose(cohort.table)
    train.cohort.folder.choose(cohort.features)


def checked(train):
    wait_until(lambda: train.check.cohort or "--" in train.check.notice.text())
    return "\n".join(texts(train.check))


def command(train):
    return shlex.split(train.command.text())


def test_a_cohort_is_previewed_and_checked_before_training(train, tmp_path):
    cohort = write_cohort(tmp_path)
    (cohort.features / "s003-0.h5").rename(cohort.features / "stray.h5")
    fill_in(train, cohort)
    form = train.cohort.table
    assert [form.preview.item(1, x).text() for x in range(3)] == ["s001-0", "p001", "tumour"]
    chosen = [it.currentText() for it in (form.slide, form.patient, form.label, train.cohort.kind)]
    assert chosen == ["slide_id", "patient_id", "label", "Feature files"]
    said = checked(train)
    for part in ("Rows with no file: 1", "s003-0", "stray.h5", "tumour: 11 slides"):
        assert part in said
    assert train.check.verdict.text().startswith("Ready, with warnings")

    (cohort.features / "s004-0.h5").write_text("damaged")
    train.check.run()
    assert "“Go on without unusable slides”" in checked(train)
    assert train.check.verdict.text().startswith("Not ready")
    train.cohort.skip_missing.click()
    checked(train)
    assert train.check.verdict.text().startswith("Ready") and "--skip-missing" in command(train)


def test_what_a_status_of_1_means_is_never_guessed(desk, train, small_cohort):
    fill_in(train, small_cohort)
    form = train.cohort.table
    form.task.pick("survival")
    form.status.pick("died")
    train.train_button.click()
    assert train.notice.text() == "Choose what a status of 1 means."
    assert desk.session.training.job is None
    counts = {}
    for meaning in ("event", "censored"):
        form.meaning.pick(meaning)
        checked(train)
        assert command(train)[command(train).index(f"--{meaning}") + 1] == "died"
        counts[meaning] = sum(case.event for case in train.check.cohort.cases)
    assert counts["event"] == 36 - counts["censored"] > 18


def test_region_names_are_mapped_to_classes(train, tmp_path):
    cohort = write_cohort(tmp_path)
    for path in cohort.annotations.iterdir():
        write_regions(path, [Region("IDC", it.polygon) for it in read_regions(path, None)], None)
    fill_in(train, cohort)
    train.cohort.annotations.choose(cohort.annotations)
    assert "match no class" in checked(train)
    assert train.cohort.mapping.choices["IDC"].currentText() == "is not used"
    train.cohort.mapping.choices["IDC"].pick("tumour")
    assert "IDC (12 regions): tumour" in checked(train)
    assert "IDC=tumour" in command(train)


def test_train_stop_resume_use_and_fine_tune(desk, train, small_cohort, surroundings):
    training, advanced = desk.session.training, train.settings.advanced
    fill_in(train, small_cohort)
    advanced.folds.value, advanced.epochs.value = 3, 6
    out = train.settings.out.path
    assert out.is_relative_to(surroundings / "Documents")
    train.train_button.click()
    training.epoch_ended.connect(train.bar.stop_button.click)
    desk.wait_for_jobs()
    training.epoch_ended.disconnect(train.bar.stop_button.click)
    assert training.result.stopped and "best so far" in train.summary.heading.text()
    first_epochs = dict(training.epochs)

    train.resume_button.click()
    desk.wait_for_jobs()
    assert training.result.out == out and not training.result.stopped
    assert train.resume_button.isHidden() and "AUC" in train.summary.summary.text()
    assert first_epochs.items() < training.epochs.items()
    lines = train.summary.curves.score.listDataItems()
    scores = [values["val_score"] for _, values in sorted(training.epochs.items())]
    assert len(lines) == 3 and np.concatenate([it.yData for it in lines]).tolist() == scores

    train.summary.use_button.click()
    parent = desk.analyze.model.field.path
    assert parent == desk.session.model.path == out / "model.safetensors"

    before = parent.read_bytes()
    train.tabs.setCurrentIndex(COHORT)
    train.settings.parent_model.choose(parent)
    train.settings.head_only.click()
    advanced.epochs.value = 1
    train.train_button.click()
    desk.wait_for_jobs()
    assert training.error is None and training.result.out != out
    assert {"--from", str(parent), "--head-only"} <= set(command(train))
    assert read_card(training.result.model).n_members == 3 and parent.read_bytes() == before


def test_a_folder_in_use_is_left_alone(desk, train, small_cohort, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    fill_in(train, small_cohort)
    train.settings.out.choose(tmp_path)
    train.train_button.click()
    desk.wait_for_jobs()
    assert str(tmp_path) in train.summary.notice.text()
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["thesis.txt"]
    assert not train.settings.out.path.exists()


@pytest.mark.parametrize("case", ["40x", "odd"])
def test_an_outline_is_saved_where_it_was_drawn(desk, train, tmp_path, monkeypatch, case):
    monkeypatch.setattr("napari_reconmil.training.TRAIN", "tests.viewer.stand_ins:refuse")
    made = marker_slide(tmp_path, case)
    view = desk.open(made.path)
    x, y, side, _ = made.marker_px
    marker = shapely.box(x, y, x + side, y + side)
    desk.look_at(marker.centroid.coords[0], 1, view.um_per_px)
    desk.outline("tumour", marker.exterior.coords)
    train.train_button.click()
    assert "two kinds of tissue" in train.notice.text()

    train.regions.buttons["normal"].click()
    view.regions.layer.add_ellipses([[y, x - 300], [100, 200]])  # centre and radii
    desk.outline("exclude", marker.buffer(-100).exterior.coords)
    train.regions.undo_button.click()
    assert [it.text() for it in train.regions.buttons.values()] == [
        *("tumour (1)", "normal (1)", "exclude")
    ]
    train.settings.out.choose(tmp_path / "run")
    train.train_button.click()
    desk.wait_for_jobs()
    saved = tmp_path / "run.regions.geojson"
    tumour, normal = read_regions(saved, made.bounds_px)
    assert (tumour.name, normal.name) == ("tumour", "normal")
    assert tumour.polygon.hausdorff_distance(marker) <= 1.5
    assert normal.polygon.area == pytest.approx(np.pi * 100 * 200, rel=0.01)

    before = saved.read_bytes()
    train.tabs.setCurrentIndex(REGIONS)
    train.settings.out.choose(tmp_path / "run")
    train.train_button.click()
    assert "exists already" in train.notice.text() and saved.read_bytes() == before


def test_outlines_stay_with_their_slide(desk, train, tmp_path):
    first, second = (marker_slide(tmp_path, case).path for case in ("20x", "bounds"))
    view = desk.open(first)
    train.regions.new_name.setText(" Stroma ")
    train.regions.new_name.returnPressed.emit()
    view.regions.layer.add_rectangles([[0, 0], [300, 300]])
    assert not desk.open(second).regions.regions() and desk.visible() == {"bounds"}
    desk.viewer.layers.remove(view.layer)
    pause()
    assert [region.name for region in desk.open(first).regions.regions()] == ["Stroma"]
    assert desk.visible() == {"20x", "Regions"}
