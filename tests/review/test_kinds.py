import json

import numpy as np
import pytest

from reconmil_core.review.kinds import PEEK_BYTES, kind_of
from tests.bag_files import save_h5

GEOMETRY = {"type": "Polygon", "coordinates": [[[n, n % 7] for n in range(PEEK_BYTES)]]}
FEATURE = {"type": "Feature", "geometry": GEOMETRY}
TEXTS = {
    "qupath.json": (json.dumps([FEATURE | {"properties": {"objectType": "annotation"}}]), True),
    "plain.GEOJSON": (json.dumps(FEATURE), True),
    "asap.xml": ('<?xml version="1.0"?><!-- <b> --><ASAP_Annotations/>', True),
    "halo.annotations": ("<Annotations><Annotation><Regions/></Annotation></Annotations>", True),
    "counties.geojson": (json.dumps({"crs": {"type": "name"}} | FEATURE), False),
    "counties.json": (json.dumps(FEATURE), False),
    "coco.json": ('{"annotations": [], "classification": 1}', False),
    "voc.xml": ("<annotation><object/></annotation>", False),
    "notes.xml": ("<Annotations><Note/></Annotations>", False),
    "bdv.xml": ("<SpimData><Annotations><Regions/></Annotations></SpimData>", False),
    "empty.h5": ("", False),
    "weights.pt": ("not a tensor", False),
}


@pytest.mark.parametrize("name", TEXTS)
def test_only_slide_annotations_are_claimed(tmp_path, name):
    text, is_ours = TEXTS[name]
    (tmp_path / name).write_text(text)
    assert kind_of(tmp_path / name) == ("annotations" if is_ours else None)


def test_only_placed_features_and_our_results_are_claimed(tmp_path, small_run, small_cohort):
    table = np.zeros((4, 8))
    save_h5(tmp_path / "clam.h5", features=table, coords=np.zeros((4, 2)))
    save_h5(tmp_path / "table.h5", features=table)
    save_h5(tmp_path / "ilastik.h5", {"format_version": 1}, prediction=table)
    (tmp_path / "slides.json").write_text("[]")
    assert (
        kind_of(tmp_path / "clam.h5")
        == kind_of(next(small_cohort.features.iterdir()))
        == "features"
    )
    assert kind_of(small_run.out) == "results"
    for other in ("table.h5", "ilastik.h5", "absent.h5", "absent.xml", "slides.json", ""):
        assert kind_of(tmp_path / other) is None
