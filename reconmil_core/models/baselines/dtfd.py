"""DTFD-MIL: one tier of attention pools pseudo-bags, and a second pools what it passes up.

B bags, P pseudo-bags in all, T patches in all, d the width.
"""

import torch
from torch import Tensor

from reconmil_core.models.baselines.common import (
    AttentionPooling,
    Baseline,
    second_head,
    shuffled_positions,
)
from reconmil_core.models.network import Lesson, Output
from reconmil_core.models.packing import Bags, PackedBags

N_PSEUDO_BAGS = 4


class DTFD(Baseline):
    def build(self, width: int, n_outputs: int) -> None:
        self.first_tier, self.second_tier = AttentionPooling(width), AttentionPooling(width)
        self.head.pseudo_bags = second_head(width, n_outputs)

    def forward(self, bags: PackedBags) -> Output:
        return self._tiers(bags)[0]

    def learn(self, bags: PackedBags, lesson: Lesson) -> tuple[Output, Tensor]:
        output, distilled, upper = self._tiers(bags)
        logits = self.head.get_submodule("pseudo_bags")(distilled)
        # A bag with too few patches for all its pseudo-bags repeats those that it has.
        losses = [
            lesson.bag_loss(logits[upper.starts + k % upper.sizes]) for k in range(N_PSEUDO_BAGS)
        ]
        return output, lesson.bag_loss(output.logits) + torch.stack(losses).mean()

    def _tiers(self, bags: PackedBags) -> tuple[Output, Tensor, Bags]:
        """The output, the pseudo-bags' pooled vectors (P, d), and which bag each is from."""
        z = self.embed(bags)
        upper = Bags.of([min(n, N_PSEUDO_BAGS) for n in bags.lengths], z.device)
        places = shuffled_positions(bags) if self.training else bags.positions
        pseudo_bag = upper.starts[bags.bag_index] + places % N_PSEUDO_BAGS  # (T,)
        order = pseudo_bag.argsort(stable=True)
        lower = Bags.of(pseudo_bag.bincount().tolist(), z.device)
        distilled, (within,) = self.first_tier(z.index_select(0, order), lower)
        # Each tier has an optimiser of its own, so the second's loss must not reach the first.
        summary, (between,) = self.second_tier(distilled.detach(), upper)
        output = Output(
            logits=self.head(summary),
            patch_logits=self.head(z),
            attention=within[order.argsort()] * between[pseudo_bag],
            is_additive=True,
        )
        return output, distilled, upper
