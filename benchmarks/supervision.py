"""Do annotations help localisation, and does fine-tuning help after a change of stain?

    python benchmarks/supervision.py PATCHES WORK

Every score is on composed slides whose patches no model of the run was trained on.
"""

import shutil
import tempfile
from pathlib import Path

from colon import Patches, arguments

import reconmil_core as reconmil


def train(cohort: Path, out: Path, **options) -> Path:
    table, features = cohort / "cohort.csv", cohort / "features"
    return reconmil.train(
        table, features=features, label="label", out=out, folds=3, **options
    ).model


def report(name: str, model: Path, cohort: Path) -> None:
    with tempfile.TemporaryDirectory() as out:
        metrics = reconmil.evaluate(
            cohort / "cohort.csv",
            features=cohort / "features",
            annotations=cohort / "annotations",
            complete_annotations=True,
            label="label",
            model=model,
            out=out,
        ).metrics
    overall, found = metrics["overall"], metrics["localisation"]
    auc = "{value:.3f} ({low:.3f} to {high:.3f})".format(**overall["auc"])
    print(
        f"| {name} | {auc} | {overall['balanced_accuracy']['value']:.3f} "
        f"| {found['auroc']:.3f} | {found['average_precision']:.3f} |",
        flush=True,
    )


def main() -> None:
    args = arguments(__doc__)
    plain, shifted = (Patches.encode(args.patches, args.work, shifted=s) for s in (False, True))
    work, seed = args.work / f"supervision-{args.seed}", args.seed
    first = plain.write_cohort(work / "first", 80, test=False, seed=seed)
    test = plain.write_cohort(work / "test", 100, test=True, seed=seed)
    (fifth := work / "fifth").mkdir()
    for path in sorted((first / "annotations").iterdir())[::5]:
        shutil.copy(path, fifth)
    print("| Model | Slide AUC | Balanced accuracy | Patch AUROC | Patch AP |\n" + "|---" * 5 + "|")
    parent = train(first, work / "labels", seed=seed)
    report("Slide labels alone", parent, test)
    options = {"annotations": fifth, "complete_annotations": True, "seed": seed}
    report("... and a fifth annotated", train(first, work / "regions", **options), test)

    second = shifted.write_cohort(work / "second", 24, test=False, seed=seed + 1000)
    test = shifted.write_cohort(work / "shifted-test", 100, test=True, seed=seed + 1000)
    report("New stain: untouched", parent, test)
    report("New stain: from scratch", train(second, work / "scratch", seed=seed), test)
    report("New stain: fine-tuned", train(second, work / "tuned", parent=parent, seed=seed), test)


if __name__ == "__main__":
    main()
