"""The ways in which a model's output becomes one vector a patch. B patches, T tokens, D wide."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _tokens(model: Any, images: Tensor) -> Tensor:
    """(B, T, D), the class token first."""
    if hasattr(model, "forward_features"):
        return model.forward_features(images)
    return model(pixel_values=images).last_hidden_state


def _class_token(model: Any, images: Tensor) -> Tensor:
    return _tokens(model, images)[:, 0]


def _class_token_and_mean(model: Any, images: Tensor) -> Tensor:
    tokens = _tokens(model, images)
    first_patch = getattr(model, "num_prefix_tokens", 1)  # registers follow the class token
    return torch.cat([tokens[:, 0], tokens[:, first_patch:].mean(dim=1)], dim=1)


def _stage3(resnet: Any, images: Tensor) -> Tensor:
    stem = resnet.maxpool(resnet.act1(resnet.bn1(resnet.conv1(images))))
    return resnet.layer3(resnet.layer2(resnet.layer1(stem))).mean(dim=(2, 3))


def _output(model: Any, images: Tensor) -> Tensor:
    return model(images)


def _pooler(model: Any, images: Tensor) -> Tensor:
    return model(pixel_values=images).pooler_output.flatten(1)


def _projection(model: Any, images: Tensor) -> Tensor:
    return model.get_image_features(pixel_values=images).pooler_output


POOLINGS: dict[str, Callable[[Any, Tensor], Tensor]] = {
    "cls": _class_token,
    "cls+mean": _class_token_and_mean,
    "stage3": _stage3,
    "output": _output,
    "pooler": _pooler,
    "projection": _projection,
}


def usual_pooling(model: Any) -> str:
    """For a model from outside the catalogue."""
    if hasattr(model, "forward_features"):
        return "cls" if getattr(model, "global_pool", None) == "" else "output"
    if hasattr(model, "get_image_features"):
        return "projection"
    names = (name for name, _ in model.named_parameters())
    has_class_token = any(name.endswith(("cls_token", "class_embedding")) for name in names)
    return "cls" if has_class_token else "pooler"
