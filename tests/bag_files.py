"""Small feature files for tests."""

import h5py

from reconmil_core.base.recipe import EncoderRecipe

RECIPE = EncoderRecipe(
    name="tiny",
    source="tests/tiny",
    side_um=128.0,
    input_px=224,
    interpolation="bilinear",
    mean=(0.5, 0.5, 0.5),
    std=(0.5, 0.5, 0.5),
    pooling="cls",
    width=8,
)


def save_h5(path, attrs=(), **datasets):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(datasets)
        file.attrs.update(attrs)
    return path
