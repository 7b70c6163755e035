"""Bags laid end to end, so that many small ones make one step with no padding.

B bags, T patches in all, D features, K neighbours.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reconmil_core.bags.bag import FeatureBag
from reconmil_core.models.neighbours import ABSENT, grid_neighbours, sequence_neighbours


@dataclass(frozen=True)
class PackedBags:
    features: Tensor  # (T, D)
    neighbours: Tensor  # (K, T) rows of `features`; T where there is none
    bag_index: Tensor  # (T,)
    lengths: tuple[int, ...]  # (B,)

    def sum_by_bag(self, values: Tensor) -> Tensor:
        """(T, ...) -> (B, ...)"""
        if len(self.lengths) == 1:
            return values.sum(0, keepdim=True)
        total = values.new_zeros(len(self.lengths), *values.shape[1:])
        return total.index_add(0, self.bag_index, values)

    def softmax_by_bag(self, scores: Tensor) -> Tensor:
        """(T,) -> (T,)"""
        return torch.cat([part.softmax(0) for part in scores.split(list(self.lengths))])


def neighbour_table(bag: FeatureBag, kind: str) -> NDArray[np.int64]:
    if kind == "sequence":
        return sequence_neighbours(len(bag))
    assert bag.grid is not None
    return grid_neighbours(bag.grid)


def pack(
    features: Sequence[NDArray], tables: Sequence[NDArray], device: torch.device | str
) -> PackedBags:
    """Join bags, each given as (N, D) features in canonical order and an (N, K) table."""
    lengths = [len(bag) for bag in features]
    starts = np.cumsum([0, *lengths])
    neighbours = np.concatenate(
        [
            np.where(table == ABSENT, starts[-1], table + start)
            for table, start in zip(tables, starts, strict=False)
        ]
    )
    joined = features[0] if len(features) == 1 else np.concatenate(features)
    return PackedBags(
        features=torch.as_tensor(joined, device=device),
        neighbours=torch.as_tensor(neighbours.T.copy(), device=device),
        bag_index=torch.as_tensor(np.repeat(np.arange(len(lengths)), lengths), device=device),
        lengths=tuple(lengths),
    )
