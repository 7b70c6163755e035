"""Time slide to ResNet-50 features beside the plain loop that CLAM and TRIDENT share.

python benchmarks/extract.py SLIDE [--device auto] [--patches 600]

Both get the same patches and cores, and neither is charged for loading its model. Our time includes
opening the slide and finding all of its tissue; the plain loop is handed the coordinates.
"""

import argparse
import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import openslide
from numpy.typing import NDArray

from reconmil_core.base.catalogue import CATALOGUE
from reconmil_core.base.devices import list_devices, usable_cores
from reconmil_core.encoders.encode import Encoder, encode_slide, load_encoder
from reconmil_core.slides.geometry import PatchGrid
from reconmil_core.slides.slide import Slide
from reconmil_core.slides.tiling import lay_grid

RECIPE = CATALOGUE["resnet50"].recipe


class Regions:
    """The plain loop's data set: `read_region`, then PIL's resize, in each worker."""

    def __init__(self, path: Path, grid: PatchGrid, transform: Any) -> None:
        self.path, self.grid, self.transform = path, grid, transform
        self.slide: openslide.OpenSlide | None = None

    def __len__(self) -> int:
        return len(self.grid)

    def __getitem__(self, row: int) -> Any:
        self.slide = self.slide or openslide.OpenSlide(self.path)
        x, y = self.grid.coords_xy_px[row].tolist()
        region = self.slide.read_region((x, y), 0, (self.grid.side_px, self.grid.side_px))
        return self.transform(region.convert("RGB"))


def clocks_s() -> NDArray:
    """Wall time, and the CPU time of this process and its finished children."""
    return np.array([time.perf_counter(), sum(os.times()[:4])])


def plain_loop(
    path: Path, grid: PatchGrid, device: str, batch_size: int
) -> tuple[NDArray, NDArray]:
    import timm
    import torch
    from torchvision import transforms

    model = timm.create_model(
        "resnet50.tv_in1k", pretrained=True, features_only=True, out_indices=(3,)
    )
    model.eval().to(device)
    steps = [transforms.Resize(224), transforms.ToTensor()]
    transform = transforms.Compose([*steps, transforms.Normalize(RECIPE.mean, RECIPE.std)])
    regions: Any = Regions(path, grid, transform)
    is_cuda = device.startswith("cuda")
    loader = torch.utils.data.DataLoader(
        regions, batch_size, num_workers=usable_cores(), pin_memory=is_cuda
    )
    with torch.inference_mode(), torch.autocast("cuda", enabled=is_cuda):
        model(torch.zeros(2, 3, 224, 224, device=device))[0].cpu()
        start_s = clocks_s()
        features = [model(images.to(device))[0].mean((2, 3)).float().cpu() for images in loader]
        return torch.cat(features).numpy(), clocks_s() - start_s


def runtime_rate(encoder: Encoder, side_px: int, n_patches: int) -> float:
    """Patches a second with nothing to read."""
    patch = np.random.default_rng(0).integers(0, 256, (side_px, side_px, 3), np.uint8)
    patch = encoder.transform(patch) if encoder.transform else patch
    batch = np.stack([patch] * encoder.batch_size(side_px))
    start_s = time.perf_counter()
    done = sum(map(len, encoder.run([batch] * -(-n_patches // len(batch)))))
    return done / (time.perf_counter() - start_s)


def prepare(device: str) -> None:
    load_encoder(RECIPE, device)


def peak_memory_mb() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 if sys.platform == "darwin" else peak * 1024 / 1e6


def least_centred_cosine(ours: NDArray, plain: NDArray) -> float:
    ours, plain = ours - plain.mean(axis=0), plain - plain.mean(axis=0)
    norms = np.linalg.norm(ours, axis=1) * np.linalg.norm(plain, axis=1)
    return float(((ours * plain).sum(axis=1) / norms).min())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slide", type=Path)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--patches", type=int, help="default: 600 on a CPU, all on a GPU")
    parser.add_argument("--plain-batch", type=int, default=64, help="default: TRIDENT's")
    options = parser.parse_args()
    device = list_devices(options.device)[0]
    limit = options.patches or (600 if device == "cpu" else None)

    # The first run's download and export would otherwise count towards peak memory.
    with ProcessPoolExecutor(1, get_context("spawn")) as elsewhere:
        elsewhere.submit(prepare, device).result()
    encoder = load_encoder(RECIPE, device)
    runtime_rate(encoder, 256, 1)  # warms up

    start_s = clocks_s()
    with Slide(options.slide) as slide:
        whole = lay_grid(slide, RECIPE.side_um)
        tissue_s = (clocks_s() - start_s)[0]
        bag = encode_slide(encoder, slide, whole.take(np.arange(len(whole))[:limit]))
    ours_s, memory_mb = clocks_s() - start_s, peak_memory_mb()
    assert bag.grid is not None
    alone = runtime_rate(encoder, whole.side_px, len(bag) // 2)
    plain, plain_s = plain_loop(options.slide, bag.grid, device, options.plain_batch)

    print(f"{len(bag)} of {len(whole)} patches of {whole.side_px} px")
    print(f"{device}, {usable_cores()} cores")
    for name, (wall_s, cpu_s) in {"Plain loop": plain_s, "Ours": ours_s}.items():
        cpu_ms = 1000 * cpu_s / len(bag)
        print(f"{name:<20}{len(bag) / wall_s:9.1f} patches/s, {cpu_ms:.2f} ms of CPU each")
    print(f"  speed-up          {plain_s[0] / ours_s[0]:9.2f} x")
    print(f"  open and tissue   {tissue_s:9.2f} s of {ours_s[0]:.2f} s")
    print(f"  runtime alone     {alone:9.1f} patches/s ({type(encoder).__name__})")
    print(f"  peak memory       {memory_mb:9.0f} MB")
    print(f"Least centred cosine {least_centred_cosine(bag.features, plain):.6f}")


if __name__ == "__main__":
    main()
