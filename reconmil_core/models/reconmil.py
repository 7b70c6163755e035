"""ReconMIL, and the paper's ablations of it. Numbers in brackets are the paper's equations.

T patches in all, D features, d the model's width.
"""

from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reconmil_core.base.card import Architecture
from reconmil_core.models.inference import Linear, in_slabs
from reconmil_core.models.local import NeighbourConv
from reconmil_core.models.mamba import Mamba
from reconmil_core.models.neighbours import N_NEIGHBOURS
from reconmil_core.models.network import DROPOUT, GatedAttention, Lesson, Network, Output, attend
from reconmil_core.models.packing import PackedBags

ATTENTION_WIDTH = 128
Fusion = Literal["gate", "concatenate", "add", "global"]  # the last has no local stream


def mlp(n_in: int, n_hidden: int, n_out: int) -> nn.Sequential:
    return nn.Sequential(Linear(n_in, n_hidden), nn.GELU(), Linear(n_hidden, n_out))


class BiStreamBlock(nn.Module):
    def __init__(self, width: int, n_neighbours: int, fusion: Fusion, balanced: bool) -> None:
        super().__init__()
        self.fusion, self.balanced = fusion, balanced
        self.norm_in, self.norm_out = nn.LayerNorm(width), nn.LayerNorm(width)
        self.mamba = Mamba(width)
        self.mlp = mlp(width, 2 * width, width)
        if fusion != "global":
            self.depthwise = NeighbourConv(width, n_neighbours)
            self.pointwise = Linear(width, width)
        if fusion in ("gate", "concatenate"):
            # The two halves of W_proj, apart so that each stream's share can be measured.
            self.project_global = Linear(width, width, bias=False)
            self.project_local = Linear(width, width, bias=False)
        if fusion == "gate":
            self.gate = Linear(2 * width, width, bias=False)

    def forward(self, z: Tensor, bags: PackedBags) -> tuple[Tensor, Tensor]:
        """The new latents (T, d), and the local stream's share of what was fused (T,)."""
        x = self.norm_in(z)
        global_ = bags.scan(self.mamba, x)  # (4)
        mixed = x if self.fusion == "global" else self.depthwise(x, bags.neighbours)
        return in_slabs(self._update, z, global_, mixed)

    def _update(self, z: Tensor, global_: Tensor, mixed: Tensor) -> tuple[Tensor, Tensor]:
        from_global, from_local = self.fuse(global_, mixed)
        z = z + self.mlp(self.norm_out(z + from_global + from_local))  # (7)
        size_global, size_local = from_global.detach().norm(dim=1), from_local.detach().norm(dim=1)
        return z, size_local / (size_local + size_global).clamp_min(1e-12)

    def fuse(self, global_: Tensor, mixed: Tensor) -> tuple[Tensor, Tensor]:
        """The two terms whose sum is Fused."""
        if self.fusion == "global":
            return self._balance(global_), torch.zeros_like(global_)
        local = self.pointwise(F.gelu(mixed))  # (5)
        global_, local = self._balance(global_), self._balance(local)
        if self.fusion == "add":
            return global_, local
        gate = self.gate(torch.cat([global_, local], 1)).sigmoid() if self.fusion == "gate" else 1
        return gate * self.project_global(global_), gate * self.project_local(local)  # (6)

    def _balance(self, stream: Tensor) -> Tensor:
        """Our addition: unchecked, the global stream grows until the gate map is flat."""
        return F.rms_norm(stream, stream.shape[1:], eps=1e-6) if self.balanced else stream


class ReconMIL(Network):
    typical_error: Tensor

    def __init__(
        self,
        architecture: Architecture,
        n_features: int,
        n_outputs: int,
        *,
        lsr: bool = True,
        fusion: Fusion = "gate",
        balanced: bool = True,
    ) -> None:
        super().__init__(n_features, n_outputs)
        width, n_neighbours = architecture.width, N_NEIGHBOURS[architecture.neighbours]
        self.lsr, self.fusion = lsr, fusion
        self.skip = Linear(n_features, width)
        if lsr:
            self.encoder = mlp(n_features, width, width)
            self.decoder = mlp(width, width, n_features)
            self.register_buffer("typical_error", torch.ones(()))  # of reconstruction, when trained
        self.blocks = nn.ModuleList(
            BiStreamBlock(width, n_neighbours, fusion, balanced)
            for _ in range(architecture.n_blocks)
        )
        self.dropout = nn.Dropout(DROPOUT)
        self.norm = nn.LayerNorm(width)
        self.attention = GatedAttention(width, ATTENTION_WIDTH)
        self.head = Linear(width, n_outputs)

    def forward(self, bags: PackedBags) -> Output:
        if not self.lsr:
            return self.quickly(bags)
        z, error = in_slabs(self.reconstruct, bags.features)
        return replace(self._read(z, bags), reconstruction_error=error)

    def quickly(self, bags: PackedBags) -> Output:
        z = in_slabs(lambda features: self._encode(self.standardise(features)), bags.features)
        return self._read(z, bags)

    def learn(self, bags: PackedBags, lesson: Lesson) -> tuple[Output, Tensor]:
        output, loss = super().learn(bags, lesson)
        error = output.reconstruction_error
        return output, loss if error is None else loss + error.mean()  # (3)

    def reconstruct(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Latent space reconstruction: (T, D) -> latents (T, d) and errors (T,)."""
        h = self.standardise(features)
        z = self._encode(h)
        return z, (self.decoder(z) - h).square().mean(dim=1)  # (2)

    def _encode(self, h: Tensor) -> Tensor:
        return self.encoder(h) + self.skip(h) if self.lsr else self.skip(h)  # (1)

    def _read(self, z: Tensor, bags: PackedBags) -> Output:
        z, local_shares = self.dropout(z), []
        for block in self.blocks:
            z, local_share = block(z, bags)
            local_shares.append(local_share)
        output = attend(bags, *in_slabs(self._score, z))
        if self.fusion == "global":
            return output
        return replace(output, local_shares=torch.stack(local_shares))

    def _score(self, z: Tensor) -> tuple[Tensor, Tensor]:
        z = self.dropout(self.norm(z))
        return self.attention(z), self.head(z).float()
