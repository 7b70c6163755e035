import h5py
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from reconmil_core.base.errors import OutputError
from reconmil_core.maps.file import read_maps, write_maps
from reconmil_core.slides.geometry import Box
from tests.fake_predictions import fake_prediction, lattice

GRID = lattice(3, 2, canvas_xy_px=(900, 700), bounds_px=Box(0, 0, 800, 600))


@given(st.lists(st.text(min_size=1, max_size=6), min_size=1, max_size=4, unique=True))
@example(["a/b", "a", "..", ".", "a%2Fb", "/", "\0", "A", "腺癌"])
def test_any_class_names_survive(tmp_path_factory, classes):
    path = tmp_path_factory.getbasetemp() / "names.maps.h5"
    written = fake_prediction(GRID, classes=tuple(classes))
    write_maps(path, written)
    read = read_maps(path)
    assert list(read.outputs.items()) == list(written.outputs.items())
    assert list(read.maps) == list(written.maps)
    assert read.limits == written.limits
    for name, values in written.maps.items():
        np.testing.assert_array_equal(read.maps[name], values)


@pytest.mark.parametrize("grid", [GRID, None, lattice(2, 2, um_per_px=1.0, is_level0=False)])
def test_the_grid_and_the_cautions_survive(tmp_path, grid):
    path = tmp_path / "a.maps.h5"
    cautions = {"validated": False, "n_unreadable": 3, "shift_warning": "Unlike."}
    write_maps(path, fake_prediction(grid, slide_id="007", **cautions))
    read = read_maps(path)
    assert read.shift_warning == "Unlike."
    assert (read.slide_id, read.validated, read.n_unreadable) == ("007", False, 3)
    if grid is None:
        assert read.grid is None
        return
    np.testing.assert_array_equal(read.grid.coords_xy_px, grid.coords_xy_px)
    for field in ("side_px", "um_per_px", "canvas_xy_px", "bounds_px", "is_level0"):
        assert getattr(read.grid, field) == getattr(grid, field)


def test_scripts_find_the_maps_by_name(tmp_path):
    prediction = fake_prediction(GRID, classes=("normal", "invasive carcinoma"))
    write_maps(tmp_path / "a.maps.h5", prediction)
    with h5py.File(tmp_path / "a.maps.h5") as file:
        np.testing.assert_array_equal(file["coords"], GRID.coords_xy_px)
        for name, values in prediction.maps.items():
            np.testing.assert_array_equal(file[name], values)


def shorten_gate(file):
    del file["gate"]
    file["gate"] = np.zeros(2)


def declare_a_huge_gate(file):
    del file["gate"]
    file.create_dataset("gate", (10**12,), "f4", chunks=(1000,))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.attrs.update(format_version=2), "newer release"),
        (lambda file: file.attrs.clear(), "not a readable maps file"),
        (lambda file: file.attrs.update(prediction="{}"), "slide_id"),
        (lambda file: file.pop("score/tumour"), "score/tumour"),
        (shorten_gate, "a value for each patch"),
        (declare_a_huge_gate, "'gate' is not a list"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(tmp_path, damage, message):
    path = tmp_path / "a.maps.h5"
    write_maps(path, fake_prediction(GRID))
    with h5py.File(path, "r+") as file:
        damage(file)
    with pytest.raises(OutputError, match=rf"a\.maps\.h5.*{message}"):
        read_maps(path)


def test_a_truncated_file_is_refused(tmp_path):
    path = tmp_path / "a.maps.h5"
    write_maps(path, fake_prediction(GRID))
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(OutputError, match="Run the model"):
        read_maps(path)
