"""Encodes on a GPU: raw patches go up as uint8, and are resized there and encoded in float16."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from reconmil_core.base.devices import precision_on
from reconmil_core.base.errors import EncoderError
from reconmil_core.base.progress import OnProgress
from reconmil_core.base.recipe import EncoderRecipe
from reconmil_core.encoders.networks import Normalise, load_network
from reconmil_core.encoders.runtime import Pixels

MAX_BATCH = {"cuda": 256, "mps": 32, "cpu": 4}
MAX_BATCH_BYTES = 2**27
BATCHES_IN_FLIGHT = 2  # the device works on these while the next is uploaded


class _Launched(NamedTuple):
    pixels: Pixels
    features: Tensor
    done: torch.cuda.Event | None


class TorchRuntime:
    transform: Callable[[Pixels], Pixels] | None = None

    def __init__(
        self,
        recipe: EncoderRecipe,
        device: str,
        *,
        trust_remote_code: bool,
        on_progress: OnProgress,
    ) -> None:
        self.recipe = recipe
        self.precision = precision_on(device)
        self._device = torch.device(device)
        self._dtype: torch.dtype = getattr(torch, self.precision)
        self._at_once = MAX_BATCH[self._device.type]
        self._resizers: dict[int, Tensor] = {}
        network = _fold_batch_norm(
            load_network(recipe, trust_remote_code=trust_remote_code, on_progress=on_progress)
        )
        try:
            self._network = network.to(self._device, self._dtype, memory_format=torch.channels_last)
            self._normalise = Normalise(recipe).to(self._device)
            self._uploads = torch.cuda.Stream(self._device) if self._device.type == "cuda" else None
        except RuntimeError as error:
            raise self._failure(error) from error

    def batch_size(self, side_px: int) -> int:
        return max(1, min(MAX_BATCH[self._device.type], MAX_BATCH_BYTES // (3 * side_px**2)))

    def run(self, batches: Iterable[Pixels]) -> Generator[NDArray[np.floating], None, None]:
        in_flight: deque[_Launched] = deque()
        for pixels in batches:
            for launched in self._launch_all(pixels, self._dtype):
                in_flight.append(launched)
                if len(in_flight) > BATCHES_IN_FLIGHT:
                    yield self._collect(in_flight.popleft())
        while in_flight:
            yield self._collect(in_flight.popleft())

    def _launch_all(self, pixels: Pixels, dtype: torch.dtype) -> Generator[_Launched, None, None]:
        """In as many parts as the device's memory needs."""
        while len(pixels):
            part = pixels[: self._at_once]
            try:
                launched = self._launch(part, dtype)
            except RuntimeError as error:
                if not _is_out_of_memory(error) or len(part) == 1:
                    raise self._failure(error) from error
                self._at_once = len(part) // 2
                continue
            pixels = pixels[len(part) :]
            yield launched

    @torch.no_grad()
    def _launch(self, pixels: Pixels, dtype: torch.dtype) -> _Launched:
        """Queue a batch's work without waiting for the device."""
        images = self._normalise(self._resize(self._upload(pixels)))
        features = self._network(images.to(dtype, memory_format=torch.channels_last))
        if self._uploads is None:
            return _Launched(pixels, features, None)
        features = features.contiguous().to("cpu", non_blocking=True)  # into pinned memory
        done = torch.cuda.Event(blocking=True)  # to sleep rather than spin: readers need the core
        done.record(torch.cuda.current_stream(self._device))
        return _Launched(pixels, features, done)

    def _upload(self, pixels: Pixels) -> Tensor:
        if self._uploads is None:
            return torch.from_numpy(pixels).to(self._device)
        compute = torch.cuda.current_stream(self._device)
        with torch.cuda.stream(self._uploads):
            # torch pools pinned blocks, and reuses none until its copy is over.
            uploaded = torch.from_numpy(pixels).pin_memory().to(self._device, non_blocking=True)
        compute.wait_stream(self._uploads)
        uploaded.record_stream(compute)  # or the next upload could overwrite it too soon
        return uploaded

    def _resize(self, pixels: Tensor) -> Tensor:
        """As PIL does it: along rows, then columns, rounding to whole values after each.

        In float32, since rounding twice, first to half precision, would brighten every patch.
        """
        side_px = pixels.shape[1]
        if side_px not in self._resizers:
            weights = _resize_matrix(side_px, self.recipe)
            self._resizers[side_px] = torch.tensor(weights).to(self._device)
        matrix = self._resizers[side_px]  # (input, side)
        images = pixels.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
        images = _to_levels(images @ matrix.T)  # (B, 3, side, input)
        return _to_levels(matrix @ images)  # (B, 3, input, input)

    def _collect(self, launched: _Launched) -> NDArray[np.floating]:
        features = _wait_for(launched)
        overflowed = ~np.isfinite(features).all(axis=1)
        if overflowed.any() and self._dtype != torch.float32:
            with np.errstate(over="ignore"):  # `encode` refuses what is still not finite
                features[overflowed] = self._in_float32(launched.pixels[overflowed])
        return features

    def _in_float32(self, pixels: Pixels) -> NDArray[np.floating]:
        try:
            self._network.float()
            return np.concatenate(list(map(_wait_for, self._launch_all(pixels, torch.float32))))
        except RuntimeError as error:
            raise self._failure(error) from error
        finally:
            self._network.to(self._dtype)

    def _failure(self, error: RuntimeError) -> EncoderError:
        cause = "too little free memory" if _is_out_of_memory(error) else str(error).split("\n")[0]
        return EncoderError(
            f"{self.recipe.name}: cannot run on {self._device} ({cause}). Close other programs "
            "that use the device, or choose another device or encoder."
        )


def _to_levels(values: Tensor) -> Tensor:
    """Halves are common, and PIL rounds them up; `round` would darken a patch slightly."""
    return values.add_(0.5).floor_().clamp_(0, 255)


def _wait_for(launched: _Launched) -> NDArray[np.floating]:
    if launched.done is not None:
        launched.done.synchronize()
    return launched.features.cpu().numpy()


def _is_out_of_memory(error: RuntimeError) -> bool:
    return "out of memory" in str(error)  # Apple's GPU raises no class of its own


def _resize_matrix(side_px: int, recipe: EncoderRecipe) -> NDArray[np.float32]:
    """PIL's own antialiasing weights, found by resizing an identity matrix along one axis."""
    method = Image.Resampling[recipe.interpolation.upper()]
    identity = Image.fromarray(np.eye(side_px, dtype=np.float32))
    weights = np.asarray(identity.resize((side_px, recipe.resized_px), method))
    return weights[recipe.margin_px : recipe.margin_px + recipe.input_px]


def _fold_batch_norm(network: nn.Module) -> Any:
    """Tracing also drops the layers that pooling never reaches."""
    if any(isinstance(module, nn.BatchNorm2d) for module in network.modules()):
        from torch.fx.experimental.optimization import fuse

        with suppress(Exception):  # a network that cannot be traced is right as it is
            return fuse(network)
    return network
