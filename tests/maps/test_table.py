import csv

import numpy as np

from reconmil_core.maps.table import write_predictions


def rows_of(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file))


def test_a_row_for_each_slide_with_names_kept_as_text(tmp_path):
    rows = [
        ("007", {"p_a,b": 1 / 3, "p_c": 2 / 3}),
        ("=1+1", {"p_a,b": np.float32(0.25), "p_c": 0.75}),
    ]
    write_predictions(tmp_path / "predictions.csv", rows)
    assert rows_of(tmp_path / "predictions.csv") == [
        ["slide_id", "p_a,b", "p_c"],
        ["007", repr(1 / 3), repr(2 / 3)],
        ["'=1+1", "0.25", "0.75"],
    ]


def test_an_empty_batch_has_a_header(tmp_path):
    write_predictions(tmp_path / "predictions.csv", [])
    assert rows_of(tmp_path / "predictions.csv") == [["slide_id"]]
