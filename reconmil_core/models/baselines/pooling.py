"""The baselines that look at each patch alone. T patches in all, C outputs."""

import torch
from torch import Tensor
from torch.nn import functional as F

from reconmil_core.models.baselines.common import AttentionPooling, Baseline, second_head
from reconmil_core.models.network import DROPOUT, Lesson, Output, attend
from reconmil_core.models.packing import Bags, PackedBags

CLAM_ATTENTION_WIDTH = 256
CLAM_SAMPLES = 8  # from each end of the attention's ranking
CLAM_BAG_WEIGHT = 0.7


class MeanPooling(Baseline):
    def forward(self, bags: PackedBags) -> Output:
        patch_logits = self.head(self.embed(bags))
        logits = bags.sum_by_bag(patch_logits) / bags.sizes[:, None]
        return Output(logits=logits, patch_logits=patch_logits)


class MaxPooling(Baseline):
    def forward(self, bags: PackedBags) -> Output:
        patch_logits = self.head(self.embed(bags))
        return Output(logits=bags.max_by_bag(patch_logits), patch_logits=patch_logits)


class ABMIL(Baseline):
    def build(self, width: int, n_outputs: int) -> None:
        self.aggregator = AttentionPooling(width)

    def forward(self, bags: PackedBags) -> Output:
        return self._read(self.embed(bags), bags)

    def _read(self, z: Tensor, bags: Bags) -> Output:
        return attend(bags, self.aggregator.scores(z), self.head(z))


class CLAM(ABMIL):
    def build(self, width: int, n_outputs: int) -> None:
        self.aggregator = AttentionPooling(width, CLAM_ATTENTION_WIDTH, DROPOUT)
        self.head.instances = second_head(width, n_outputs)  # a binary classifier for each class

    def learn(self, bags: PackedBags, lesson: Lesson) -> tuple[Output, Tensor]:
        if lesson.labels is None:
            return super().learn(bags, lesson)
        z = self.embed(bags)
        output = self._read(z, bags)
        assert output.attention is not None
        logits = self.head.get_submodule("instances")(z)
        on_instances = instance_loss(logits, output.attention.detach(), bags, lesson.labels)
        on_bags = lesson.bag_loss(output.logits)
        return output, CLAM_BAG_WEIGHT * on_bags + (1 - CLAM_BAG_WEIGHT) * on_instances


def instance_loss(logits: Tensor, attention: Tensor, bags: Bags, labels: Tensor) -> Tensor:
    """The most attended patches are of the bag's class and no other; the least are not of it."""
    ranks, sizes = bags.rank_by_bag(attention)[:, None], bags.sizes[bags.bag_index, None]
    n_samples = (sizes // 2).clamp_max(CLAM_SAMPLES)
    is_top, is_bottom = ranks < n_samples, ranks >= sizes - n_samples
    is_own = F.one_hot(labels[bags.bag_index], logits.shape[1]).bool()  # (T, C)
    # Every classifier weighs the same, and the bag's own has twice the samples.
    weights = torch.where(is_own, (is_top | is_bottom) / 2, is_top) / n_samples.clamp_min(1)
    targets = (is_own & is_top).float()
    total = F.binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum")
    return total / (len(labels) * logits.shape[1])
