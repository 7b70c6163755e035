import subprocess
import sys

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from skimage.color import rgb2lab

from reconmil_core.base.errors import UsageError
from reconmil_core.maps.scales import CLUSTER_LIMITS, colourise, select_maps, style_of
from tests.fake_predictions import fake_prediction, lattice

MAPS = list(fake_prediction(None).maps)
STAINS = np.array([(230, 160, 200), (110, 60, 140)]) / 255  # eosin, haematoxylin
# Viénot, Brettel and Mollon (1999), on linear RGB.
VISION = {
    "typical": np.eye(3),
    "protanopia": [[0.1124, 0.8876, 0], [0.1124, 0.8876, 0], [0.004, -0.004, 1]],
    "deuteranopia": [[0.2928, 0.7072, 0], [0.2928, 0.7072, 0], [-0.0223, 0.0223, 1]],
}


def seen(rgba, stain, vision):
    blend = rgba[:, :3] * rgba[:, 3:] + stain * (1 - rgba[:, 3:])
    return rgb2lab((blend**2.2 @ np.transpose(VISION[vision])).clip(0, 1) ** (1 / 2.2))


@pytest.mark.parametrize("vision", VISION)
@pytest.mark.parametrize("name", ["attention", "gate", "score/tumour"])
def test_stronger_values_stand_further_from_the_stain(name, vision):
    colours = style_of(name).colours
    clear = colours[:, 3].argmin()
    for stain in STAINS:
        lab = seen(colours, stain, vision)
        distance = np.linalg.norm(lab - lab[clear], axis=1)
        quarters = np.linspace(clear, 255, 5).astype(int)
        assert (np.diff(distance[quarters]) > 2).all()
        assert distance[-1] > 40
        assert np.linalg.norm(lab[-1] - lab[0]) > 40


def test_a_slide_with_nothing_on_it_is_quiet():
    prediction = fake_prediction(lattice(3, 3), np.zeros(9))
    for name in prediction.maps:
        assert colourise(prediction.shown(name), name, prediction.limits[name])[:, 3].max() <= 1
    unlike, like = colourise(np.array([-9.0, 9.0]), "score/tumour", (-3, 3))[:, 3]
    assert unlike < like / 2


def test_colours_follow_the_table_and_saturate():
    values = np.array([[-np.inf, 1, 2, 2.4], [4, 9, np.inf, np.nan]], np.float32)
    table = np.rint(style_of("unfamiliar").colours * 255)
    rgba = colourise(values, "unfamiliar", (2, 4))
    assert rgba.dtype == np.uint8 and rgba.shape == (2, 4, 4)
    np.testing.assert_array_equal(rgba.reshape(-1, 4)[:7], table[[0, 0, 0, 51, 255, 255, 255]])
    assert rgba[1, 3, 3] == 0


def test_an_empty_range_is_a_step():
    alpha = colourise(np.array([0.4, 0.5, 0.6]), "gate", (0.5, 0.5))[:, 3]
    assert alpha[1] <= 1 and alpha[0] == alpha[2] > 200


def test_styles_name_their_class_and_ends():
    assert (style_of("gate").low_label, style_of("gate").high_label) == ("global", "local")
    assert style_of("score/a/b").title == "Score: a/b"
    assert style_of("evidence/risk").high_label == "raises risk"
    with pytest.raises(UsageError, match="attention"):
        style_of("saliency")


@pytest.mark.parametrize(
    ("requested", "expected"),
    [
        (["all"], MAPS),
        (["score"], ["score/normal", "score/tumour"]),
        (["gate", "evidence", "gate"], ["gate", "evidence/normal", "evidence/tumour"]),
        ([" Attention", "SCORE/Tumour"], ["attention", "score/tumour"]),
    ],
)
def test_select_maps(requested, expected):
    assert select_maps(requested, MAPS) == expected


def test_an_exact_name_wins_over_one_in_another_case():
    assert select_maps(["score/A"], ["score/a", "score/A"]) == ["score/A"]


def test_an_unknown_map_lists_the_choices():
    with pytest.raises(UsageError, match=r"'score/tumor'.*score/tumour.*evidence, all"):
        select_maps(["score/tumor"], MAPS)


def test_front_ends_can_import_the_names_cheaply():
    code = (
        "import sys, reconmil_core.maps.scales, reconmil_core.maps.export;"
        "print(*{'matplotlib', 'scipy', 'pandas', 'h5py', 'torch', 'tifffile'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_a_gates_layers_have_their_own_titles_and_are_chosen_by_name():
    assert (style_of("gate-2").title, style_of("gate-2").high_label) == ("Gate: layer 2", "local")
    assert select_maps(["gate", "Gate-2"], ["gate", "gate-1", "gate-2"]) == ["gate", "gate-2"]


@pytest.mark.parametrize("vision", VISION)
def test_every_cluster_has_a_colour_of_its_own(vision):
    colours = np.array(style_of("clusters").categories)
    drawn = colourise(np.arange(1.0, len(colours) + 1), "clusters", CLUSTER_LIMITS)
    np.testing.assert_allclose(drawn, colours * 255, atol=0.51)
    for stain in STAINS:
        assert pdist(seen(colours, stain, vision)).min() > 15
