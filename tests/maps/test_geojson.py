import json

import numpy as np
import pytest
import shapely

from reconmil_core.maps.export import write_exports
from tests.fake_predictions import fake_prediction, lattice


def export(prediction, folder, maps):
    (path,) = write_exports(prediction, None, folder, maps=maps, formats=["geojson"])
    collection = json.loads(path.read_bytes(), parse_constant=pytest.fail)
    assert collection["type"] == "FeatureCollection"
    return [
        [f for f in collection["features"] if f["properties"]["objectType"] == kind]
        for kind in ("tile", "annotation")
    ]


def test_each_patch_is_a_tile_with_every_map(tmp_path):
    prediction = fake_prediction(lattice(30, 20))
    tiles, annotations = export(prediction, tmp_path, ["gate"])
    assert annotations == []
    corners = [shapely.geometry.shape(tile["geometry"]).bounds[:2] for tile in tiles]
    np.testing.assert_array_equal(corners, prediction.grid.coords_xy_px)
    for name, values in prediction.maps.items():
        assert [tile["properties"]["measurements"][name] for tile in tiles] == values.tolist()


def test_values_that_are_not_numbers_are_left_out(tmp_path):
    prediction = fake_prediction(lattice(3, 1))
    prediction.maps["unfamiliar"][:2] = np.nan, np.inf
    tiles, _ = export(prediction, tmp_path, ["all"])
    assert ["unfamiliar" in t["properties"]["measurements"] for t in tiles] == [False, False, True]


def test_regions_keep_their_holes_and_have_classes_that_qupath_accepts(tmp_path):
    ring = np.pad([[0]], 1, constant_values=1).ravel()
    prediction = fake_prediction(lattice(3, 3), ring, classes=("normal", 'G3: "high"\ngrade'))
    _, (region,) = export(prediction, tmp_path, ["score"])
    outline = shapely.geometry.shape(region["geometry"])
    assert outline.area == 8 * 256**2 and len(outline.interiors) == 1
    assert outline.exterior.is_ccw
    classification = region["properties"]["classification"]
    assert classification["name"] == 'Score G3 "high" grade'
    assert [type(channel) for channel in classification["color"]] == [int] * 3


def test_a_speckled_map_gives_only_its_hottest_regions(tmp_path):
    heat = np.zeros((40, 40))
    heat[::2, ::2] = np.linspace(0.6, 1, 400).reshape(20, 20)
    prediction = fake_prediction(lattice(40, 40), heat.ravel())
    _, regions = export(prediction, tmp_path, ["score/tumour"])
    assert len(regions) == 200
    assert min(shapely.geometry.shape(r["geometry"]).bounds[1] for r in regions) == 20 * 256
