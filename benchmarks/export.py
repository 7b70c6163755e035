"""Time the export of a 30,000-patch slide from its maps file.

    python benchmarks/export.py [--slide SLIDE --maps ID.maps.h5] [--repeats 3]

Without arguments, the slide and the maps are synthetic. Each run is a fresh process, so its time
includes starting Python, the imports, and opening the slide. Needs Linux or macOS.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

N_PATCHES, SIDE_PX, CELLS_XY = 30_000, 256, (272, 208)
SELECTIONS = ("attention,gate", "all")


def write_slide(path: Path) -> None:
    """A 3.7-gigapixel JPEG pyramid. All tiles point at one, which costs as much to decode."""
    import imagecodecs
    import tifffile

    from reconmil_core.slides.synthetic import draw_slide

    tissue = draw_slide(0, has_lesion=True, size_xy_px=(2048, 2048)).rgb
    tile = imagecodecs.jpeg_encode(tissue[512:1536:4, 512:1536:4].copy(), level=85)
    with tifffile.TiffWriter(path) as tiff:
        for downsample in (1, 4, 16):
            columns, rows = (cells // downsample for cells in CELLS_XY)
            tiff.write(
                iter([tile] + [b""] * (columns * rows - 1)),
                shape=(rows * SIDE_PX, columns * SIDE_PX, 3),
                dtype="u1",
                tile=(SIDE_PX, SIDE_PX),
                compression="jpeg",
                description="Aperio-compatible\n|MPP = 0.5",
                metadata=None,
            )
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for page in tiff.pages:
            for tag in (page.tags["TileOffsets"], page.tags["TileByteCounts"]):
                tag.overwrite([tag.value[0]] * tag.count)


def write_noisy_maps(path: Path) -> None:
    """Two classes and so eight maps. Noise is the slowest thing to outline and to compress."""
    import numpy as np

    from reconmil_core.maps.file import write_maps
    from reconmil_core.maps.prediction import Prediction
    from reconmil_core.slides.geometry import PatchGrid

    cells_xy = np.argwhere(np.ones(CELLS_XY))
    central = np.argsort(np.hypot(*(cells_xy / CELLS_XY - 0.5).T))[:N_PATCHES]
    grid = PatchGrid(coords_xy_px=cells_xy[central] * SIDE_PX, side_px=SIDE_PX, um_per_px=0.5)
    score, *noise = np.random.default_rng(0).standard_normal((5, N_PATCHES), np.float32)
    attention = np.exp(noise[0]) / np.exp(noise[0]).sum()
    maps = {
        "attention": (attention, (0, 2)),
        "gate": (0.5 + 0.1 * noise[1], (0.3, 0.7)),
        "score/normal": (-score, (-2, 2)),
        "score/tumour": (score, (-2, 2)),
        "evidence/normal": (-score * attention, (-2, 2)),
        "evidence/tumour": (score * attention, (-2, 2)),
        "unfamiliar": (1 + abs(noise[2]), (1, 3)),
        "disagreement": (abs(noise[3]), (0, 2)),
    }
    prediction = Prediction(
        slide_id="synthetic",
        outputs={"p_normal": 0.5, "p_tumour": 0.5},
        maps={name: values for name, (values, _) in maps.items()},
        limits={name: limits for name, (_, limits) in maps.items()},
        grid=grid,
    )
    write_maps(path, prediction)


def export_once(slide_path: Path, maps_path: Path, selection: str) -> None:
    from reconmil_core.maps.export import FORMATS, write_exports
    from reconmil_core.maps.file import read_maps
    from reconmil_core.slides.slide import Slide

    with tempfile.TemporaryDirectory() as folder, Slide(slide_path) as slide:
        prediction = read_maps(maps_path)
        paths, maps = [], selection.split(",")
        for name in FORMATS:  # one at a time, as a batch does, so as to record each
            paths += write_exports(prediction, slide, Path(folder), maps=maps, formats=[name])
        written_mb = sum(path.stat().st_size for path in paths) / 1e6
    usage = resource.getrusage(resource.RUSAGE_SELF)
    peak_mb = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    print(
        f"{len(prediction.maps['attention']):,} patches, {len(paths)} files ({written_mb:.0f} MB), "
        f"CPU {usage.ru_utime + usage.ru_stime:.2f} s, peak memory {peak_mb:.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slide", type=Path)
    parser.add_argument("--maps", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--once", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if (options.slide is None) != (options.maps is None):
        parser.error("--slide and --maps go together")
    if options.once:
        return export_once(options.slide, options.maps, options.once)

    with tempfile.TemporaryDirectory() as folder:
        slide, maps = options.slide, options.maps
        if slide is None:
            slide, maps = Path(folder, "synthetic.svs"), Path(folder, "synthetic.maps.h5")
            write_slide(slide)
            write_noisy_maps(maps)
        for selection in SELECTIONS:
            command = [sys.executable, __file__, "--slide", slide, "--maps", maps]
            runs = []
            for _ in range(options.repeats):
                start_s = time.perf_counter()
                report = subprocess.check_output([*command, "--once", selection], text=True)
                runs.append((time.perf_counter() - start_s, report.strip()))
            wall_s, report = sorted(runs)[len(runs) // 2]
            print(f"Every format, maps {selection}: median {wall_s:.2f} s; {report}")


if __name__ == "__main__":
    main()
