"""Do the maps tell the truth? For models from `localisation.py`, on new composed slides.

    python benchmarks/faithfulness.py PATCHES WORK MODEL...

Gate maps are compared between the models that have them, so give ReconMIL's runs of several seeds.
"""

import argparse
from dataclasses import replace
from itertools import combinations, product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from colon import ADENOMAS, Patches, ragged_blob
from scipy.special import logit
from scipy.stats import spearmanr
from sklearn.metrics import average_precision_score

from reconmil_core.models.ensemble import Ensemble
from reconmil_core.models.file import load_model
from reconmil_core.models.reconmil import BiStreamBlock

SHARES, SHAPES = (0.001, 0.01, 0.1), ("ragged", "scattered")
LARGE_SIDE, N_LARGE = 55, 4  # 3,025 patches, of which 0.1% are three
SIDE, N_SLIDES = 20, 10
DELETED_SHARE = 0.05
STREAK_PATCHES = 3
SCORE = "score/carcinoma"


def with_lesion(patches: Patches, seed: int, n_side: int, share: float, shape: str) -> np.ndarray:
    rng, kinds = np.random.default_rng([3, seed]), np.full(n_side**2, "H", "U2")
    for kind in rng.choice(ADENOMAS, 2):
        kinds[ragged_blob(rng, n_side, 0.04)] = kind
    lesion = ragged_blob(rng, n_side, share)
    kinds[lesion if shape == "ragged" else rng.permutation(n_side**2)[: len(lesion)]] = "AC"
    return patches.draw(kinds, rng, test=True)


def localisation(patches: Patches, model: Ensemble) -> dict[str, str]:
    found = {}
    for shape, share in product(SHAPES, SHARES):
        slides = [with_lesion(patches, n, LARGE_SIDE, share, shape) for n in range(N_LARGE)]
        predictions = [model.predict(patches.slide(rows), "") for rows in slides]
        truth = patches.kinds[np.concatenate(slides)] == "AC"
        scores = np.concatenate([prediction.maps[SCORE] for prediction in predictions])
        n_called = sum(p.outputs["p_carcinoma"] > model.card.threshold for p in predictions)
        found[f"{share:.1%} {shape}: AP (slides called, of {N_LARGE})"] = (
            f"{average_precision_score(truth, scores):.2f} ({n_called})"
        )
    return found


def on_one_slide(patches: Patches, model: Ensemble, rows: np.ndarray) -> dict[str, float]:
    bag = patches.slide(rows)
    whole = model.predict(bag, "")
    scores, is_lesion = whole.maps[SCORE], patches.kinds[rows] == "AC"
    n_deleted = round(DELETED_SHARE * len(rows))

    def fall_without(order: np.ndarray) -> float:
        rest = model.outputs(bag.take(np.sort(order[n_deleted:])))
        return logit(whole.outputs["p_carcinoma"]) - logit(rest["p_carcinoma"])

    def agreement(turned_xy_px: np.ndarray) -> float:
        grid = replace(bag.grid, coords_xy_px=turned_xy_px)
        turned = model.predict(replace(bag, grid=grid), "").maps[SCORE]
        return np.corrcoef(scores[grid.row_order()], turned)[0, 1]

    # Healthy patches just after the lesion in the scan, against those just before it.
    is_healthy = patches.kinds[rows] == "H"
    after, before = (
        np.any([np.roll(is_lesion, way * n) for n in range(1, STREAK_PATCHES + 1)], axis=0)
        for way in (1, -1)
    )
    streak = scores[after & is_healthy].mean() - scores[before & is_healthy].mean()
    contrast = scores[is_lesion].mean() - scores[is_healthy].mean()
    xy_px, by_evidence = bag.grid.coords_xy_px, np.argsort(-whole.maps["evidence/carcinoma"])
    found = {
        "Fall in logit without the top 5% by evidence": fall_without(by_evidence),
        "Size of its change without a random 5%": abs(
            fall_without(np.random.default_rng(0).permutation(len(rows)))
        ),
        "Streak after a lesion, over the lesion's contrast": streak / contrast,
        "Score map's correlation when turned by 180°": agreement(xy_px.max() - xy_px),
        "Score map's correlation when transposed": agreement(xy_px[:, ::-1]),
    }
    if "gate" in whole.maps:
        with patch.object(BiStreamBlock, "fuse", without_local(BiStreamBlock.fuse)):
            change = np.abs(model.predict(bag, "").maps[SCORE] - scores)
        gate = whole.maps["gate"]
        low, high = np.quantile(gate, (0.2, 0.8))
        found["Local stream silenced: change in score, gate's top fifth over its bottom"] = (
            change[gate >= high].mean() / change[gate <= low].mean()
        )
    return found


def without_local(fuse):
    def silenced(*args):
        from_global, from_local = fuse(*args)
        return from_global, torch.zeros_like(from_local)

    return silenced


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patches", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    args = parser.parse_args()
    patches = Patches.encode(args.patches, args.work)
    slides = [with_lesion(patches, 100 + n, SIDE, 0.04, "ragged") for n in range(N_SLIDES)]
    columns, gates = {}, []
    for path in args.models:
        model = load_model(path)
        each = [on_one_slide(patches, model, rows) for rows in slides]
        means = {name: f"{np.mean([found[name] for found in each]):.2f}" for name in each[0]}
        columns[path.parent.name] = localisation(patches, model) | means
        if "gate" in model.card.map_names:
            gates.append([model.predict(patches.slide(rows), "").maps["gate"] for rows in slides])
    print("| | " + " | ".join(columns) + " |\n" + "|---" * (len(columns) + 1) + "|")
    for name in max(columns.values(), key=len):
        print(f"| {name} | " + " | ".join(c.get(name, "") for c in columns.values()) + " |")
    for first, second in combinations(gates, 2):
        ranks = [spearmanr(*maps)[0] for maps in zip(first, second, strict=True)]
        print(f"Two runs' gate maps: rank correlation within a slide {np.mean(ranks):.2f}")


if __name__ == "__main__":
    main()
