"""ReconMIL. Numbers in brackets are the paper's equations.

B bags, T patches in all, D features, d the model's width, C outputs.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reconmil_core.base.card import Architecture
from reconmil_core.models.local import NeighbourConv
from reconmil_core.models.mamba import Mamba
from reconmil_core.models.neighbours import N_NEIGHBOURS
from reconmil_core.models.packing import PackedBags

ATTENTION_WIDTH = 128
DROPOUT = 0.25
N_TIME_BINS = 4


@dataclass(frozen=True)
class Output:
    logits: Tensor  # (B, C)
    patch_logits: Tensor  # (T, C): the head applied to each patch alone
    attention: Tensor  # (T,), summing to 1 over each bag
    reconstruction_error: Tensor  # (T,), the mean over D
    local_shares: Tensor  # (blocks, T): 0 is all global, 1 all local


def mlp(n_in: int, n_hidden: int, n_out: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(n_in, n_hidden), nn.GELU(), nn.Linear(n_hidden, n_out))


class BiStreamBlock(nn.Module):
    def __init__(self, width: int, n_neighbours: int) -> None:
        super().__init__()
        self.norm_in, self.norm_out = nn.LayerNorm(width), nn.LayerNorm(width)
        self.mamba = Mamba(width)
        self.depthwise = NeighbourConv(width, n_neighbours)
        self.pointwise = nn.Linear(width, width)
        # The two halves of W_proj, apart so that each stream's share can be measured.
        self.project_global = nn.Linear(width, width, bias=False)
        self.project_local = nn.Linear(width, width, bias=False)
        self.gate = nn.Linear(2 * width, width, bias=False)
        self.mlp = mlp(width, 2 * width, width)

    def forward(self, z: Tensor, bags: PackedBags) -> tuple[Tensor, Tensor]:
        x = self.norm_in(z)
        global_ = self.mamba(x, bags.lengths)  # (4)
        local = self.pointwise(F.gelu(self.depthwise(x, bags.neighbours)))  # (5)
        # Our addition: unchecked, the global stream grows until the gate map is flat.
        global_, local = (F.rms_norm(s, s.shape[1:], eps=1e-6) for s in (global_, local))
        gate = self.gate(torch.cat([global_, local], dim=1)).sigmoid()  # (6)
        from_global = gate * self.project_global(global_)
        from_local = gate * self.project_local(local)
        z = z + self.mlp(self.norm_out(z + from_global + from_local))  # (7)
        size_global, size_local = from_global.detach().norm(dim=1), from_local.detach().norm(dim=1)
        return z, size_local / (size_local + size_global).clamp_min(1e-12)


class ReconMIL(nn.Module):
    feature_mean: Tensor
    feature_std: Tensor
    typical_error: Tensor

    def __init__(self, architecture: Architecture, n_features: int, n_outputs: int) -> None:
        super().__init__()
        width, n_neighbours = architecture.width, N_NEIGHBOURS[architecture.neighbours]
        self.register_buffer("feature_mean", torch.zeros(n_features))
        self.register_buffer("feature_std", torch.ones(n_features))
        self.register_buffer("typical_error", torch.ones(()))  # of reconstruction, on its cohort
        self.dropout = nn.Dropout(DROPOUT)
        self.encoder = mlp(n_features, width, width)
        self.skip = nn.Linear(n_features, width)
        self.decoder = mlp(width, width, n_features)
        self.blocks = nn.ModuleList(
            BiStreamBlock(width, n_neighbours) for _ in range(architecture.n_blocks)
        )
        self.norm = nn.LayerNorm(width)
        self.attention_in = nn.Linear(width, 2 * ATTENTION_WIDTH)
        self.attention_out = nn.Linear(ATTENTION_WIDTH, 1, bias=False)
        self.head = nn.Linear(width, n_outputs)
        # One output means survival: a log-risk, which is added to each time bin's logit.
        self.baseline_logits = nn.Parameter(torch.zeros(N_TIME_BINS)) if n_outputs == 1 else None

    def reconstruct(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Latent space reconstruction: (T, D) -> latents (T, d) and errors (T,)."""
        h = (features - self.feature_mean) / self.feature_std
        z = self.encoder(h) + self.skip(h)  # (1)
        return z, (self.decoder(z) - h).square().mean(dim=1)  # (2), (3)

    def forward(self, bags: PackedBags) -> Output:
        z, error = self.reconstruct(bags.features)
        z, local_shares = self.dropout(z), []
        for block in self.blocks:
            z, local_share = block(z, bags)
            local_shares.append(local_share)
        z = self.dropout(self.norm(z))
        content, gate = self.attention_in(z).chunk(2, dim=1)
        scores = self.attention_out(content.tanh() * gate.sigmoid()).squeeze(1)
        attention = bags.softmax_by_bag(scores.float())
        # The head is linear and attention sums to 1, so pooling after it equals pooling before it.
        patch_logits = self.head(z).float()
        logits = bags.sum_by_bag(attention[:, None] * patch_logits)
        return Output(logits, patch_logits, attention, error, torch.stack(local_shares))


ARCHITECTURES = {"reconmil": ReconMIL}


def build_network(architecture: Architecture, n_features: int, n_outputs: int) -> ReconMIL:
    return ARCHITECTURES[architecture.name](architecture, n_features, n_outputs)
