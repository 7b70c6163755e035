"""How often a colon model flags slides as unlike its training cohort.

    python benchmarks/shift_flag.py PATCHES WORK --other SKIN.svs

PATCHES and WORK are as for colon.py. The limit comes from training alone; every slide here is
made of patches that the model never saw. They share the training patches' source, so real slides
from another day or laboratory will be flagged more often than the held-out rows say.
"""

import argparse
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from colon import UM_PER_PX, Patches, lattice, paste

import reconmil_core
from reconmil_core.base.card import read_card
from reconmil_core.jobs.analyze import analyze
from reconmil_core.maps.prediction import Prediction
from reconmil_core.models.file import load_model

N_TRAINING_SLIDES, N_TEST_SLIDES, N_PASTED_SLIDES = 30, 60, 4


def composed(patches: Patches, model: Path, n_side: int) -> Iterator[Prediction]:
    ensemble = load_model(model)
    for number in range(N_TEST_SLIDES):
        rows = patches.compose([1, number], positive=bool(number % 2), test=True, n_side=n_side)
        yield ensemble.predict(replace(patches.bag.take(rows), grid=lattice(len(rows), n_side)), "")


def one_kind(patches: Patches, model: Path) -> Iterator[Prediction]:
    """Colon that is all one kind of tissue, as no training slide is."""
    ensemble = load_model(model)
    for kind in np.unique(patches.kinds):
        rows = np.flatnonzero((patches.kinds == kind) & patches.is_test)
        yield ensemble.predict(replace(patches.bag.take(rows), grid=lattice(len(rows), 16)), "")


def pasted(patches: Patches, model: Path, scale: float) -> Iterator[Prediction]:
    """Real slide files, given `scale` times their true pixel size."""
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(N_PASTED_SLIDES):
            n_side = round(8 / scale)
            rows = patches.compose([2, number], positive=bool(number % 2), test=True, n_side=n_side)
            paste(
                [patches.files[row] for row in rows], n_side, path := Path(scratch, f"{number}.svs")
            )
            yield analyze(path, model=model, slide_mpp=UM_PER_PX * scale)


def report(case: str, predictions: Iterable[Prediction]) -> None:
    rows = [(np.median(p.maps["unfamiliar"]), p.shift_warning is not None) for p in predictions]
    medians, flags = zip(*rows, strict=True)
    print(f"| {case} | {sum(flags)} of {len(flags)} | {min(medians):.2f} to {max(medians):.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patches", type=Path)
    parser.add_argument("work", type=Path, help="a folder for features and runs")
    parser.add_argument("--other", type=Path, nargs="+", default=[], help="other organs' slides")
    args = parser.parse_args()
    patches = Patches.encode(args.patches, args.work)
    cohort = patches.write_cohort(args.work / "shift", N_TRAINING_SLIDES, test=False, n_side=14)
    model = reconmil_core.train(
        cohort / "cohort.csv",
        features=cohort / "features",
        label="label",
        out=cohort / "run",
        folds=3,
        epochs=6,
    ).model
    print(f"The limit is {read_card(model).unfamiliar_limit:.2f}.\n")
    print("| Slides | Flagged | Median of `unfamiliar` |\n|---|---|---|")
    report("Held-out colon, 196 patches", composed(patches, model, 14))
    report("Held-out colon, 25 patches", composed(patches, model, 5))
    report("Held-out colon of one kind", one_kind(patches, model))
    report("Held-out colon, from slide files", pasted(patches, model, 1))
    shifted = Patches.encode(args.patches, args.work, shifted=True)
    report("Another stain", composed(shifted, model, 14))
    report("Pixel size given as double", pasted(patches, model, 2))
    report("Pixel size given as half", pasted(patches, model, 0.5))
    for path in args.other:
        report(path.name, [analyze(path, model=model)])


if __name__ == "__main__":
    main()
