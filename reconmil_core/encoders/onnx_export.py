"""Turns a network into an ONNX graph from one uint8 patch to its features."""

import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from reconmil_core.base.progress import OnProgress, Progress
from reconmil_core.base.recipe import EncoderRecipe
from reconmil_core.encoders.networks import load_network


class FromPixels(nn.Module):
    def __init__(self, network: nn.Module, recipe: EncoderRecipe) -> None:
        super().__init__()
        self.network = network
        self.mean = 255 * torch.tensor(recipe.mean).view(3, 1, 1)
        self.scale = 1 / (255 * torch.tensor(recipe.std).view(3, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.network((pixels.permute(0, 3, 1, 2).float() - self.mean) * self.scale)


def export_graph(
    recipe: EncoderRecipe, path: Path, *, trust_remote_code: bool, on_progress: OnProgress
) -> None:
    network = load_network(recipe, trust_remote_code=trust_remote_code, on_progress=on_progress)
    on_progress(Progress("Preparing the encoder"))
    pixels = torch.zeros(1, recipe.input_px, recipe.input_px, 3, dtype=torch.uint8)
    with warnings.catch_warnings(action="ignore"):
        model = FromPixels(network, recipe).eval()
        torch.onnx.export(model, (pixels,), str(path), input_names=["pixels"], dynamo=False)
