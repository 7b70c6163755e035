"""A depthwise convolution over patches that are neighbours on the slide, not in the list."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reconmil_core.models.inference import in_slabs


class NeighbourConv(nn.Module):
    def __init__(self, width: int, n_neighbours: int) -> None:
        super().__init__()
        bound = n_neighbours**-0.5  # as torch initialises a depthwise convolution
        self.weight = nn.Parameter(torch.empty(n_neighbours, width).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(width).uniform_(-bound, bound))

    def forward(self, x: Tensor, neighbours: Tensor) -> Tensor:
        """(T, d), (K, T) -> (T, d). Index T stands for glass, which counts as zeros."""
        padded = F.pad(x, (0, 0, 0, 1))
        return in_slabs(lambda table: self._gather(padded, table.T), neighbours.T)

    def _gather(self, padded: Tensor, neighbours: Tensor) -> Tensor:
        total: Tensor = self.bias
        for weight, rows in zip(self.weight, neighbours, strict=True):
            total = torch.addcmul(total, padded.index_select(0, rows), weight)
        return total
