"""Does fine-tuning help after a change of stain?

    python benchmarks/fine_tuning.py PATCHES WORK MODEL

MODEL is from `localisation.py`. Each model is scored on restained slides, made of patches that no
training slide has.
"""

import argparse
import tempfile
from pathlib import Path

from colon import Patches
from localisation import N_SIDE, score

import reconmil_core as reconmil

N_SLIDES = 24


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("patches", "work", "model"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    patches = Patches.encode(args.patches, args.work, shifted=True)
    print("| Model | Slide AUC | Patch AP |\n|---|---|---|")
    row = "| {} | {:.3f} | {:.3f} |"
    print(row.format("Untouched", *score(patches, args.model)))
    with tempfile.TemporaryDirectory() as scratch:
        new = patches.write_cohort(
            Path(scratch, "new"), N_SLIDES, test=False, seed=1, n_side=N_SIDE
        )
        options = {"features": new / "features", "label": "label", "folds": 3}
        for name, parent in (("From scratch", None), ("Fine-tuned", args.model)):
            run = reconmil.train(new / "cohort.csv", out=new / name, parent=parent, **options)
            print(row.format(name, *score(patches, run.model)))


if __name__ == "__main__":
    main()
