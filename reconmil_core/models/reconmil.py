"""ReconMIL. Numbers in brackets are the paper's equations.

B bags, T patches in all, D features, d the model's width, C outputs.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reconmil_core.base.card import Architecture
from reconmil_core.models.inference import Linear, in_slabs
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
    local_shares: Tensor  # (blocks, T): 0 is all global, 1 all local
    reconstruction_error: Tensor  # (T,), the mean over D


def mlp(n_in: int, n_hidden: int, n_out: int) -> nn.Sequential:
    return nn.Sequential(Linear(n_in, n_hidden), nn.GELU(), Linear(n_hidden, n_out))


class BiStreamBlock(nn.Module):
    def __init__(self, width: int, n_neighbours: int) -> None:
        super().__init__()
        self.norm_in, self.norm_out = nn.LayerNorm(width), nn.LayerNorm(width)
        self.mamba = Mamba(width)
        self.depthwise = NeighbourConv(width, n_neighbours)
        self.pointwise = Linear(width, width)
        # The two halves of W_proj, apart so that each stream's share can be measured.
        self.project_global = Linear(width, width, bias=False)
        self.project_local = Linear(width, width, bias=False)
        self.gate = Linear(2 * width, width, bias=False)
        self.mlp = mlp(width, 2 * width, width)

    def forward(self, z: Tensor, bags: PackedBags) -> tuple[Tensor, Tensor]:
        x = self.norm_in(z)
        global_ = bags.scan(self.mamba, x)  # (4)
        return in_slabs(self._fuse, z, global_, self.depthwise(x, bags.neighbours))

    def _fuse(self, z: Tensor, global_: Tensor, depthwise: Tensor) -> tuple[Tensor, Tensor]:
        local = self.pointwise(F.gelu(depthwise))  # (5)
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
        self.skip = Linear(n_features, width)
        self.decoder = mlp(width, width, n_features)
        self.blocks = nn.ModuleList(
            BiStreamBlock(width, n_neighbours) for _ in range(architecture.n_blocks)
        )
        self.norm = nn.LayerNorm(width)
        self.attention_in = Linear(width, 2 * ATTENTION_WIDTH)
        self.attention_out = Linear(ATTENTION_WIDTH, 1, bias=False)
        self.head = Linear(width, n_outputs)
        # One output means survival: a log-risk, which is added to each time bin's logit.
        self.baseline_logits = nn.Parameter(torch.zeros(N_TIME_BINS)) if n_outputs == 1 else None

    def encode(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """(T, D) -> standardised features (T, D) and latents (T, d)."""
        h = (features - self.feature_mean) / self.feature_std
        return h, self.encoder(h) + self.skip(h)  # (1)

    def reconstruct(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Latent space reconstruction: (T, D) -> latents (T, d) and errors (T,)."""
        h, z = self.encode(features)
        return z, (self.decoder(z) - h).square().mean(dim=1)  # (2), (3)

    def forward(self, bags: PackedBags) -> Output:
        z, error = in_slabs(self.reconstruct, bags.features)
        return Output(*self._read(z, bags), error)

    def logits(self, bags: PackedBags) -> tuple[Tensor, Tensor]:
        """The bags' (B, C) and the patches' (T, C), without the decoder's work."""
        z = in_slabs(lambda features: self.encode(features)[1], bags.features)
        return self._read(z, bags)[:2]

    def _read(self, z: Tensor, bags: PackedBags) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        z, local_shares = self.dropout(z), []
        for block in self.blocks:
            z, local_share = block(z, bags)
            local_shares.append(local_share)
        scores, patch_logits = in_slabs(self._score, z)
        attention = bags.softmax_by_bag(scores)
        # The head is linear and attention sums to 1, so pooling after it equals pooling before it.
        logits = bags.sum_by_bag(attention[:, None] * patch_logits)
        return logits, patch_logits, attention, torch.stack(local_shares)

    def _score(self, z: Tensor) -> tuple[Tensor, Tensor]:
        z = self.dropout(self.norm(z))
        content, gate = self.attention_in(z).chunk(2, dim=1)
        scores = self.attention_out(content.tanh() * gate.sigmoid()).squeeze(1)
        return scores.float(), self.head(z).float()


ARCHITECTURES = {"reconmil": ReconMIL}


def build_network(architecture: Architecture, n_features: int, n_outputs: int) -> ReconMIL:
    return ARCHITECTURES[architecture.name](architecture, n_features, n_outputs)
