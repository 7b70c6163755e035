from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from reconmil_core.base.errors import EncoderError
from reconmil_core.encoders import torch_runtime
from reconmil_core.encoders.resolve import resolve_recipe
from tests.encoders.references import assert_close, features_of, on_torch, some_patches

RESNET = resolve_recipe("resnet50")


def running(network, *, precision="float32", **recipe):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch_runtime, "load_network", lambda *_, **__: network)
        patch.setattr(torch_runtime, "precision_on", lambda device: precision)
        return on_torch(replace(RESNET, mean=(0, 0, 0), std=(1 / 255,) * 3, **recipe))


@given(
    side_px=st.integers(8, 200),
    margin_px=st.integers(0, 4),
    method=st.sampled_from(["bilinear", "bicubic"]),
    precision=st.sampled_from(["float32", "float16"]),
)
def test_resizing_on_the_device_gives_pils_pixels(side_px, margin_px, method, precision):
    patch = np.random.default_rng(side_px).integers(0, 256, (side_px, side_px, 3), np.uint8)
    encoder = running(
        torch.nn.Flatten(),
        precision=precision,
        input_px=32,
        margin_px=margin_px,
        interpolation=method,
    )
    size, kept = (32 + 2 * margin_px,) * 2, slice(margin_px, margin_px + 32)
    expected = np.asarray(Image.fromarray(patch).resize(size, Image.Resampling[method.upper()]))
    ours = features_of(encoder, patch[None]).reshape(3, 32, 32).transpose(1, 2, 0)
    errors = ours.astype(float) - expected[kept, kept]
    assert np.abs(errors).max() < 2.01  # a rounding after each axis
    assert np.abs(errors).mean() < 0.15


class SmallMemory(torch.nn.Module):
    def __init__(self, capacity):
        super().__init__()
        self.capacity, self.sizes = capacity, []

    def forward(self, images):
        self.sizes.append(len(images))
        if len(images) > self.capacity:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return images.mean(dim=(2, 3))


def test_running_out_of_memory_halves_the_batch_and_loses_nothing():
    patches, network = some_patches(7, 32), SmallMemory(1)
    assert_close(
        features_of(running(network, input_px=32), patches), patches.mean(axis=(1, 2)), 1e-6
    )
    assert network.sizes == [4, 2] + [1] * 7


def test_no_memory_for_one_patch_is_explained():
    with pytest.raises(EncoderError, match="too little free memory"):
        features_of(running(SmallMemory(0)), some_patches())


class Overflows(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("gain", torch.tensor(1000.0))

    def forward(self, images):
        return images[:, :, 0, 0] * self.gain / self.gain


def test_patches_that_overflow_half_precision_are_redone_in_float32():
    levels = np.array([10, 200, 20, 250, 30], np.uint8)
    patches = np.broadcast_to(levels[:, None, None, None], (5, 8, 8, 3)).copy()
    network = Overflows()
    features = features_of(running(network, precision="float16", input_px=8), patches)
    np.testing.assert_array_equal(features[:, 0], levels)
    assert features.dtype == np.float16
    assert network.gain.dtype == torch.float16


def test_resnet_runs_without_batch_norms_or_its_last_stage():
    network = on_torch(RESNET)._network
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in network.modules())
    assert round(sum(weights.numel() for weights in network.parameters()) / 1e6) == 9
