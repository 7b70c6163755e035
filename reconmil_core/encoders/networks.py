"""Builds the network of a recipe."""

import timm
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from reconmil_core.base.progress import OnProgress
from reconmil_core.base.recipe import EncoderRecipe
from reconmil_core.encoders.weights import find_weights


class Stage3(nn.Module):
    def __init__(self, resnet: nn.Module) -> None:
        super().__init__()
        names = ("conv1", "bn1", "act1", "maxpool", "layer1", "layer2", "layer3")
        self.stages = nn.Sequential(*map(resnet.get_submodule, names))

    def forward(self, images: Tensor) -> Tensor:
        return self.stages(images).mean(dim=(2, 3))


def load_network(
    recipe: EncoderRecipe, *, trust_remote_code: bool, on_progress: OnProgress
) -> nn.Module:
    with torch.device("meta"):
        model = timm.create_model("resnet50")
    model.load_state_dict(load_file(find_weights(recipe.source, on_progress)), assign=True)
    return Stage3(model).eval().requires_grad_(False)
