"""The real jobs behind the real viewer, on the demo's model and slides."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import shapely

from reconmil_core.maps.file import read_maps
from reconmil_core.slides.annotations import read_regions
from tests.viewer.driving import texts

RUN_AND_EXPORT = """
import json, sys
from pathlib import Path
from napari_reconmil.launch import open_viewer
from tests.viewer.driving import Desk

slide, model, out = map(Path, sys.argv[1:])
desk = Desk(open_viewer(slide, model, run=True))
desk.wait_for_jobs()
desk.analyze.switcher.buttons["gate"].click()
dialog = desk.analyze.ask_export()
dialog.out.choose(out)
dialog.formats.geojson.value = True
dialog.export_button.click()
desk.train.tabs.setCurrentIndex(1)
desk.train.cohort.table.table.choose(model.parents[1] / "cohort.csv")
desk.train.cohort.folder.choose(model.parents[1] / "slides")
desk.train.check.run()
desk.wait_for_jobs()
print(json.dumps({
    "outputs": desk.slides.prediction.outputs,
    "gate": desk.viewer.layers["Gate"].data.tolist(),
    "said": [desk.analyze.export_notice.text(), desk.train.check.verdict.text()],
    "heavy": [name for name in ("torch", "triton", "timm", "onnxruntime") if name in sys.modules],
}))
desk.viewer.close()
"""


def test_the_viewer_gives_the_command_lines_numbers_without_torch(surroundings, demo_run, tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", RUN_AND_EXPORT, demo_run.unseen_slide, demo_run.model, tmp_path],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert seen["heavy"] == []
    assert seen["said"][0] == f"Exported 1 of 1 to {tmp_path}"
    assert seen["said"][1].startswith("Ready")

    theirs = read_maps(demo_run.exports / "unseen.maps.h5")
    assert seen["outputs"] == pytest.approx(dict(theirs.outputs), abs=1e-5)
    gate = np.array(seen["gate"])
    np.testing.assert_allclose(gate[~np.isnan(gate)], theirs.maps["gate"], atol=1e-5)
    with (tmp_path / "predictions.csv").open(encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    assert float(row["p_lesion"]) == pytest.approx(seen["outputs"]["p_lesion"], abs=1e-4)
    for name in ("unseen.attention.png", "unseen.gate.png", "unseen.geojson", "index.html"):
        assert (tmp_path / name).is_file()


def test_two_outlines_and_train_map_the_rest_of_the_slide(desk, demo_run):
    (lesion,) = (
        it.polygon for it in read_regions(demo_run.unseen_slide.with_suffix(".geojson"), None)
    )
    desk.open(demo_run.unseen_slide)
    half = lesion & shapely.box(0, 0, lesion.centroid.x, 1e4)
    far_x = 2300 if lesion.centroid.x < 1536 else 770
    normal = shapely.box(far_x - 250, 800, far_x + 250, 1800) - lesion.buffer(100)
    for name, area in (("tumour", half), ("normal", normal)):
        largest = max(shapely.get_parts(area), key=shapely.area)
        desk.outline(name, largest.simplify(30).exterior.coords)
    desk.train.train_button.click()
    desk.wait_for_jobs()

    assert desk.visible() == {"unseen", "Score: tumour", "Regions"}
    said = "\n".join(texts(desk.train))
    assert "Share of this slide's tissue" in said and "Unvalidated" in said and "AUC" not in said
    prediction = desk.slides.prediction
    corners, side = prediction.grid.coords_xy_px, prediction.grid.side_px
    patches = shapely.box(*corners.T, *(corners + side).T)
    cover = shapely.area(shapely.intersection(patches, lesion)) / side**2
    is_undrawn = shapely.area(shapely.intersection(patches, half | normal)) < side**2 / 2
    scores = prediction.maps["score/tumour"]
    inside, outside = scores[is_undrawn & (cover > 0.8)], scores[is_undrawn & (cover == 0)]
    # Patches at the tissue's edge are like neither outline, so their sign is anyone's guess.
    assert np.median(outside) < 0 < inside.min() and (outside < inside.min()).mean() > 0.9
