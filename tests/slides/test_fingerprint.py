import shutil

from reconmil_core.slides import fingerprint
from reconmil_core.slides.slide import Slide
from tests.fake_slides import tissue_image, write_dicom, write_slide

RGB = tissue_image(0, (768, 512))
CHANGED = RGB.copy()
CHANGED[300:330, 300:330] = 0


def fingerprint_of(path):
    with Slide(path) as slide:
        return slide.fingerprint()


def test_copying_and_renaming_change_nothing(tmp_path):
    path = write_slide(tmp_path / "a.svs", RGB)
    assert fingerprint_of(shutil.copy(path, tmp_path / "other.tif")) == fingerprint_of(path)


def test_a_change_between_the_samples_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprint, "N_SAMPLES", 2)
    monkeypatch.setattr(fingerprint, "SAMPLE_BYTES", 8)
    paths = [write_slide(tmp_path / f"{n}.svs", rgb) for n, rgb in enumerate([RGB, CHANGED])]
    for path in paths:  # the same size and the same ends
        path.write_bytes(path.read_bytes().ljust(2_000_000))
    assert fingerprint_of(paths[0]) != fingerprint_of(paths[1])


def test_a_dicom_series_is_hashed_whole(tmp_path):
    full, small = write_dicom(tmp_path / "a", RGB)
    write_dicom(tmp_path / "a", CHANGED, names=["neighbour.dcm"])
    before = fingerprint_of(small)
    (tmp_path / "a/neighbour.dcm").unlink()
    full = full.rename(full.with_name("0.dcm"))
    assert fingerprint_of(full) == before
    full.write_bytes(full.read_bytes()[:-3] + bytes(3))
    assert fingerprint_of(small) != before


def test_a_mirax_slide_is_hashed_with_its_folder(tmp_path):
    for name, data in (("a", "1"), ("b", "1"), ("c", "2")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "Data0000.dat").write_text(data)
        (tmp_path / f"{name}.mrxs").write_text("preview")
    a, b, c = (fingerprint.fingerprint(tmp_path / f"{name}.mrxs", []) for name in "abc")
    assert a == b != c
