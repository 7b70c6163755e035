"""Cross-validates on the public TCGA region features, beside the linear model.

    python benchmarks/tcga.py TABLES FEATURES WORK [lung_subtype ...] [--shuffle] [--given-splits]

TABLES holds NAME_subtype.csv, NAME_survival.csv and splits/NAME_subtype/.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

import reconmil_core as reconmil


def shuffled(table: Path, out: Path, seed: int) -> Path:
    """Give each patient another patient's outcome."""
    frame = pd.read_csv(table, dtype=str)
    outcomes = frame.drop(columns="slide_id").groupby("case_id").first()
    outcomes.index = np.random.default_rng(seed).permutation(outcomes.index)
    out.parent.mkdir(parents=True, exist_ok=True)
    frame[["case_id", "slide_id"]].join(outcomes, on="case_id").to_csv(out, index=False)
    return out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("tables", "features", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--shuffle", action="store_true")
    parser.add_argument("--given-splits", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print("| Cohort | Slides | ReconMIL | Mean of folds | Linear | Seconds |\n" + "|---" * 6 + "|")
    for name in args.names or sorted(path.stem for path in args.tables.glob("*.csv")):
        table, title = args.tables / f"{name}.csv", name + "-shuffled" * args.shuffle
        if args.shuffle:
            table = shuffled(table, args.work / f"{title}.csv", args.seed)
        if name.endswith("survival"):
            metric, options = "c_index", {"time": "survival_months", "censored": "censorship"}
        else:
            splits = args.tables / "splits" / name if args.given_splits else None
            metric, options = "auc", {"label": "label", "splits": splits}
        start_s = time.perf_counter()
        metrics = reconmil.train(
            table, features=args.features, out=args.work / title, seed=args.seed, **options
        ).metrics
        ours, linear = metrics["overall"][metric], metrics["linear_baseline"]["overall"][metric]
        print(
            f"| {title} | {metrics['n_slides']} "
            "| {value:.3f} ({low:.3f} to {high:.3f}) | {mean:.3f} ".format(**ours)
            + f"| {linear['value']:.3f} | {time.perf_counter() - start_s:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
