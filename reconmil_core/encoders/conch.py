"""CONCH v1.5's image tower: a ViT-L/16 and attention pooling, named as in its published file."""

import math

from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, cat, empty, nn
from torch.nn import functional

WEIGHTS_FILE = "pytorch_model_vision.bin"
PATCH_PX = 16
TRAINED_GRID = 14  # positions a side
TOKEN_WIDTH = 1024
FEATURE_WIDTH = 768
POOLING_HEADS = 8


class AttentionPool(nn.Module):
    """One learnt query attends to every token."""

    def __init__(self) -> None:
        super().__init__()
        self.query = nn.Parameter(empty(1, FEATURE_WIDTH))
        self.ln_q = nn.LayerNorm(FEATURE_WIDTH)
        self.ln_k = nn.LayerNorm(TOKEN_WIDTH)
        self.to_q = nn.Linear(FEATURE_WIDTH, FEATURE_WIDTH, bias=False)
        self.to_kv = nn.Linear(TOKEN_WIDTH, 2 * FEATURE_WIDTH, bias=False)
        self.to_out = nn.Linear(FEATURE_WIDTH, FEATURE_WIDTH, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        """B patches, T tokens, H heads of width E."""
        n_patches, n_tokens, _ = tokens.shape
        query = self.to_q(self.ln_q(self.query)).view(1, POOLING_HEADS, 1, -1)
        pairs = self.to_kv(self.ln_k(tokens)).view(n_patches, n_tokens, 2, POOLING_HEADS, -1)
        keys, values = pairs.permute(2, 0, 3, 1, 4).unbind()  # each (B, H, T, E)
        pooled = functional.scaled_dot_product_attention(
            query.expand(n_patches, -1, -1, -1), keys, values
        )  # (B, H, 1, E)
        return self.to_out(pooled.flatten(1))


class Conch(nn.Module):
    def __init__(self, input_px: int, *, depth: int = 24) -> None:
        super().__init__()
        self.trunk = VisionTransformer(
            img_size=input_px,
            patch_size=PATCH_PX,
            embed_dim=TOKEN_WIDTH,
            depth=depth,
            num_heads=16,
            init_values=1.0,
            num_classes=0,
        )
        self.attn_pool_contrast = AttentionPool()
        self.ln_contrast = nn.LayerNorm(FEATURE_WIDTH)

    def forward(self, images: Tensor) -> Tensor:
        return self.ln_contrast(self.attn_pool_contrast(self.trunk.forward_features(images)))


def positions_for(stored: Tensor, input_px: int) -> Tensor:
    """The (1, 1 + n², D) position embedding, resampled just as CONCH does it on every call."""
    n_stored = math.isqrt(stored.shape[1] - 1)
    grid = stored[:, 1:].unflatten(1, (n_stored, n_stored)).permute(0, 3, 1, 2)
    grid = functional.interpolate(grid, size=TRAINED_GRID, mode="bilinear")
    if input_px != TRAINED_GRID * PATCH_PX:
        # The 0.1 shifts every sample a little, so asking for the size gives other features.
        scale = (input_px // PATCH_PX + 0.1) / TRAINED_GRID
        grid = functional.interpolate(grid, scale_factor=scale, mode="bicubic")
    return cat([stored[:, :1], grid.flatten(2).transpose(1, 2)], dim=1)
