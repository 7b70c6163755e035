"""Which patches look alike, from their features alone. N patches, D features, K clusters."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from reconmil_core.maps.prediction import Prediction
from reconmil_core.maps.scales import CLUSTER_LIMITS, N_CLUSTERS, SIMILAR_LIMITS
from reconmil_core.slides.geometry import PatchGrid

SAMPLED_PATCHES = 3000
N_COMPONENTS = 32
N_POWER_STEPS = 3
N_STARTS = 8
N_CANDIDATES = 16  # for each new centre; with one, a large group is often split and two joined
N_STEPS = 25
SLAB_ROWS = 1024
LOWEST_RELATIVE_STD = 0.1  # a nearly constant feature is not blown up to the size of the others


@dataclass(frozen=True, eq=False)
class Likeness:
    """Small enough to hand to a viewer, which can then answer each click by itself."""

    slide_id: str
    grid: PatchGrid
    points: NDArray[np.float32]  # from `embed`
    clusters: NDArray[np.float32]  # (N,); 1 is the largest

    @classmethod
    def of(cls, slide_id: str, grid: PatchGrid, features: NDArray[np.floating]) -> "Likeness":
        points = embed(features)
        return cls(slide_id, grid, points, (cluster(points, N_CLUSTERS) + 1).astype(np.float32))

    def maps(self, patch: int | None = None) -> Prediction:
        """The map "clusters" and, given a patch's row, "similar"."""
        maps = {"clusters": self.clusters}
        if patch is not None:
            maps["similar"] = self.points @ self.points[patch]
        limits = {"clusters": CLUSTER_LIMITS, "similar": SIMILAR_LIMITS}
        return Prediction(
            slide_id=self.slide_id, outputs={}, maps=maps, limits=limits, grid=self.grid
        )


def main_directions(centred: NDArray, n_directions: int) -> NDArray:
    """(D, n): an orthonormal basis of about the leading principal components, by power steps."""
    shape = centred.shape[1], n_directions
    basis = np.random.default_rng(0).standard_normal(shape).astype(centred.dtype)
    for _ in range(N_POWER_STEPS):
        basis = np.linalg.qr(centred.T @ (centred @ basis)).Q
    return basis


def embed(features: NDArray[np.floating]) -> NDArray[np.float32]:
    """Unit vectors in the main directions along which this slide's patches differ."""
    rng = np.random.default_rng(0)
    sample = _sample(features, rng).astype(np.float32)
    mean, std = sample.mean(axis=0), sample.std(axis=0)
    std = np.maximum(std, LOWEST_RELATIVE_STD * std.mean() or 1)
    sample = (sample - mean) / std
    basis = main_directions(sample, N_COMPONENTS) / std[:, None]
    slabs = np.split(features, range(SLAB_ROWS, len(features), SLAB_ROWS))
    points = np.concatenate([(slab.astype(np.float32) - mean) @ basis for slab in slabs])
    return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-12)


def cluster(points: NDArray[np.float32], n_clusters: int) -> NDArray[np.intp]:
    """(N,) numbers from 0, the largest cluster first: the tightest of several seeded k-means."""
    rng = np.random.default_rng(0)
    sample = _sample(points, rng)
    tries = [_k_means(sample, n_clusters, rng) for _ in range(N_STARTS)]
    centres = max(tries, key=lambda each: (sample @ each.T).max(axis=1).sum())
    nearest = (points @ centres.T).argmax(axis=1)
    return np.argsort(np.argsort(-np.bincount(nearest), kind="stable"))[nearest]


def _k_means(points: NDArray, n_clusters: int, rng: np.random.Generator) -> NDArray:
    """By cosine. scikit-learn's takes longer to import than a whole map may take."""
    centres = points[rng.integers(len(points), size=1)]
    for _ in range(n_clusters - 1):  # k-means++: far points are likelier, so small groups start too
        gaps = np.maximum(1 - (points @ centres.T).max(axis=1), 1e-9).astype(float)
        candidates = points[rng.choice(len(points), N_CANDIDATES, p=gaps / gaps.sum())]
        left = np.minimum(gaps[:, None], 1 - points @ candidates.T).sum(axis=0)
        centres = np.vstack([centres, candidates[left.argmin()]])
    for _ in range(N_STEPS):
        members = (points @ centres.T).argmax(axis=1) == np.arange(len(centres))[:, None]  # (K, N)
        totals = members.astype(points.dtype) @ points
        centres = totals / np.maximum(np.linalg.norm(totals, axis=1, keepdims=True), 1e-12)
    return centres


def _sample(rows: NDArray, rng: np.random.Generator) -> NDArray:
    return rows[np.sort(rng.permutation(len(rows))[:SAMPLED_PATCHES])]
