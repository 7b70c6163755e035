from dataclasses import replace

import numpy as np

from reconmil_core.bags.bag import FeatureBag
from reconmil_core.bags.cache import cached_bag_path, read_cached
from reconmil_core.bags.files import read_bag, write_bag
from tests.bag_files import RECIPE

KEY = {
    "fingerprint": "abc",
    "recipe": RECIPE,
    "precision": "float32",
    "um_per_px": 1.0,
    "tissue_version": 1,
}
BAG = FeatureBag(features=np.ones((3, 8), "f4"), recipe=RECIPE)


def test_every_part_of_the_key_counts(cache):
    changes = [
        {},
        {"fingerprint": "../abd"},
        {"recipe": replace(RECIPE, mean=(0.5, 0.5, 0.4))},
        {"precision": "float16"},
        {"um_per_px": 1.001},
        {"tissue_version": 2},
    ]
    paths = {cached_bag_path(**KEY | change) for change in changes}
    assert len(paths) == len(changes)
    assert {path.parent for path in paths} == {cache / "features"}
    assert cached_bag_path(**KEY | {"um_per_px": 1}) == cached_bag_path(**KEY)
    renamed = replace(RECIPE, name="other")
    assert cached_bag_path(**KEY | {"recipe": renamed}) == cached_bag_path(**KEY)


def test_a_damaged_entry_counts_as_absent():
    path = cached_bag_path(**KEY)
    assert read_cached(path) is None
    write_bag(path, BAG)
    assert read_cached(path).recipe == RECIPE
    whole = path.read_bytes()
    for damaged in (whole[:-20], whole.replace(BAG.features.tobytes(), bytes(BAG.features.nbytes))):
        path.write_bytes(damaged)
        assert read_cached(path) is None


def test_only_the_cache_keeps_a_local_encoders_folder(tmp_path):
    recipe = replace(RECIPE, source=str(tmp_path / "ada" / "net"), weights_sha256="00")
    cached, shared = cached_bag_path(**KEY | {"recipe": recipe}), tmp_path / "a.h5"
    for path in (cached, shared):
        write_bag(path, replace(BAG, recipe=recipe))
    assert read_bag(cached).recipe == recipe
    assert read_bag(shared).recipe.source == "net"
    assert read_bag(shared).recipe.gives_same_features(recipe)
