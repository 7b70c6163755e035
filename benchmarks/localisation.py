"""Trains architectures on composed colon slides, and scores their slides and maps on new ones.

    python benchmarks/localisation.py PATCHES WORK [--archs all] [--seeds 0,1,2] [--annotated]

Composed slides share patches, so cross-validation would flatter every model. Each run's ensemble
is scored instead on slides made of patches that no training slide has.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
from colon import Patches
from sklearn.metrics import average_precision_score, roc_auc_score

import reconmil_core as reconmil
from reconmil_core.maps.prediction import Prediction
from reconmil_core.models.file import load_model

N_SLIDES, N_SIDE, PATIENCE = 100, 16, 4


def heat(prediction: Prediction) -> np.ndarray:
    """The unsmoothed score map or, where there is none, attention."""
    return prediction.shown(
        next(n for n in ("score/carcinoma", "attention") if n in prediction.maps)
    )


def training_cohort(patches: Patches, work: Path) -> Path:
    if not (folder := work / "compare" / "train").exists():
        patches.write_cohort(folder, N_SLIDES, test=False, n_side=N_SIDE)
        (folder / "fifth").mkdir()
        for path in sorted((folder / "annotations").iterdir())[::5]:
            shutil.copy(path, folder / "fifth")
    return folder


def score(patches: Patches, model: Path) -> tuple[float, float]:
    """Slide AUC, and average precision over the positive slides' patches."""
    ensemble, chances, truths, heats = load_model(model), [], [], []
    positives = np.arange(N_SLIDES) % 2 == 1
    for number, positive in enumerate(positives):
        rows = patches.compose([2, number], positive=bool(positive), test=True, n_side=N_SIDE)
        prediction = ensemble.predict(patches.slide(rows), "")
        chances.append(prediction.outputs["p_carcinoma"])
        if positive:
            truths.append(patches.kinds[rows] == "AC")
            heats.append(heat(prediction))
    precision = average_precision_score(np.concatenate(truths), np.concatenate(heats))
    return roc_auc_score(positives, chances), precision


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patches", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--archs", default="reconmil")
    parser.add_argument("--seeds", default="0")
    parser.add_argument("--annotated", action="store_true", help="a fifth of the carcinomas")
    parser.add_argument("--out", type=Path, help="for the runs; by default, under WORK")
    args = parser.parse_args()
    patches = Patches.encode(args.patches, args.work)
    cohort = training_cohort(patches, args.work)
    out = args.out or cohort.parent / ("annotated" if args.annotated else "labels")
    regions = {"annotations": cohort / "fifth", "complete_annotations": True}
    reconmil.compare(
        cohort / "cohort.csv",
        features=cohort / "features",
        label="label",
        out=out,
        archs=args.archs.split(","),
        seeds=[int(seed) for seed in args.seeds.split(",")],
        patience=PATIENCE,
        **(regions if args.annotated else {}),
    )
    print("| Run | Slide AUC | Patch AP |\n|---|---|---|")
    for model in sorted(out.glob("*/model.safetensors")):
        print("| {} | {:.3f} | {:.3f} |".format(model.parent.name, *score(patches, model)))


if __name__ == "__main__":
    main()
