"""Turns a network into an ONNX graph from one uint8 patch to its features."""

import warnings
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from reconmil_core.base.progress import OnProgress, Progress
from reconmil_core.base.recipe import EncoderRecipe
from reconmil_core.encoders.networks import Normalise, explained, load_network
from reconmil_core.encoders.runtime import NotExportable

OPSET = 20  # the first with GELU as one operator


class FromPixels(nn.Module):
    def __init__(self, network: nn.Module, recipe: EncoderRecipe) -> None:
        super().__init__()
        self.normalise = Normalise(recipe)
        self.network = network

    def forward(self, pixels: Tensor) -> Tensor:
        return self.network(self.normalise(pixels.permute(0, 3, 1, 2).float()))


def export_graph(
    recipe: EncoderRecipe,
    path: Path,
    probe: NDArray[np.uint8],
    *,
    trust_remote_code: bool,
    on_progress: OnProgress,
) -> NDArray[np.float32]:
    """Return torch's features for `probe`. Weights past 2 GB go into files beside `path`."""
    network = load_network(recipe, trust_remote_code=trust_remote_code, on_progress=on_progress)
    on_progress(Progress("Preparing the encoder, once", open_ended=True))
    model, pixels = FromPixels(network, recipe).eval(), torch.from_numpy(probe)
    with explained(recipe.source):
        expected = model(pixels).numpy()
    # The exporter turns its log on whatever it is told, and on failure prints the whole graph.
    model.register_forward_hook(lambda *_: torch._C._jit_set_onnx_log_enabled(False))
    try:
        # The tracing exporter needs no further package. It warns that shapes are fixed, as meant.
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                model,
                (torch.zeros_like(pixels),),
                str(path),
                input_names=["pixels"],
                opset_version=OPSET,
                dynamo=False,
            )
    except OSError:
        raise
    except Exception as error:
        raise NotExportable(str(error).partition("\n")[0]) from error
    return expected
