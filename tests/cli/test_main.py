import os
import subprocess
import sys

import numpy as np
import pytest

from tests.command_line import reconmil
from tests.fake_slides import glass_image, tissue_image, write_slide


def assert_one_message(done, status, *parts):
    (message,) = [line for line in done.stderr.splitlines() if line.startswith("Error: ")]
    assert done.returncode == status
    assert "Traceback" not in done.stderr
    assert all(part in message for part in parts), message


def test_help_imports_nothing_heavy():
    script = "import sys, reconmil_core.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "torch", "pandas", "napari", "rich"} & set(loaded)


def truncated(path):
    whole = write_slide(path, tissue_image(0, (1024, 1024)), compression="jpeg").read_bytes()
    path.write_bytes(whole[: len(whole) // 2])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.write_bytes(np.random.default_rng(0).bytes(999)), ""),
        (truncated, "cut short"),
        (
            lambda path: write_slide(path, tissue_image(0, (512, 512)), um_per_px=None),
            "--slide-mpp",
        ),
        (lambda path: write_slide(path, glass_image((1024, 1024))), "tissue"),
    ],
)
def test_a_bad_slide_gives_one_message(tmp_path, make, cause):
    make(tmp_path / "bad.tif")
    done = reconmil("extract", tmp_path / "bad.tif", "--out", tmp_path / "out")
    assert_one_message(done, 1, "bad.tif", cause)


def test_no_network_for_the_first_download_gives_one_message(tmp_path):
    slides = [write_slide(tmp_path / f"{n}.tif", tissue_image(n, (512, 512))) for n in range(2)]
    empty = {name: str(tmp_path / name) for name in ("HF_HOME", "HF_HUB_CACHE", "RECONMIL_CACHE")}
    offline = os.environ | empty | {"HF_HUB_OFFLINE": "1"}
    done = reconmil("extract", *slides, "--out", tmp_path / "out", env=offline)
    assert_one_message(done, 1, "resnet50")


def test_the_wrong_model_gives_one_message(small_cohort, small_run, demo_run, tmp_path):
    bag = small_cohort.features / "s000-0.h5"
    done = reconmil("predict", bag, "--model", small_cohort.table, "--out", tmp_path)
    assert_one_message(done, 1, "cohort.csv", "not a ReconMIL model")
    done = reconmil("predict", bag, "--model", demo_run.model, "--out", tmp_path)
    assert_one_message(done, 1, "s000-0.h5", "24 features", "1024")


def test_a_wrong_call_has_status_2(small_cohort, small_run, tmp_path):
    words = ["export", small_cohort.features, "--model", small_run.model, "--out", tmp_path]
    assert_one_message(reconmil(*words, "--maps", "heat"), 2, "heat", "attention")
    assert_one_message(reconmil(*words, "--device", "abacus"), 2, "abacus")
    check = ["check", small_cohort.table, "--features", small_cohort.features]
    assert_one_message(reconmil(*check, "--time", "months"), 2, "--censored")


def test_check_and_info_describe_their_input(small_cohort, small_run):
    done = reconmil(
        "check", small_cohort.table, "--features", small_cohort.features, "--label", "label"
    )
    assert done.returncode == 0
    assert "tumour" in done.stdout
    assert "normal, tumour" in reconmil("info", small_run.model).stdout
    assert "36 patches of 24" in reconmil("info", small_cohort.features / "s000-0.h5").stdout
    machine = reconmil("info").stdout.splitlines()
    assert any("numba" in line for line in machine)
    assert any("uni2-h" in line and "gated" in line for line in machine)
