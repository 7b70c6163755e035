"""The viewer's speed and memory, beside napari-wsi, as a Markdown table.

python benchmarks/viewer.py LARGE.svs GIANT.svs [--parts reading,opening,jobs,what-if,memory]

benchmarks/large_slide.py writes both slides: one of its default size, and one of 100,000 x 80,000
at about 0.5 µm a pixel. It needs napari-wsi, a display, and the ResNet-50 encoder.
"""

import argparse
import os
import tempfile
from multiprocessing import get_context
from pathlib import Path

# Each has a process of its own: memory that an earlier part had freed would hide a leak.
GROUPS = (("reading",), ("opening", "jobs", "what-if"), ("memory",))
PARTS = [part for group in GROUPS for part in group]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("large", type=Path)
    parser.add_argument("giant", type=Path)
    parser.add_argument("--parts", default=",".join(PARTS))
    options = parser.parse_args()
    large, giant = options.large.absolute(), options.giant.absolute()
    parts = options.parts.split(",")
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part {', '.join(unknown)}")

    print("| What | Measured | Target |\n|---|---|---|", flush=True)
    for group in GROUPS:
        if chosen := [part for part in group if part in parts]:
            process = get_context("spawn").Process(target=measure, args=(chosen, large, giant))
            process.start()
            process.join()
            if process.exitcode:
                raise SystemExit(1)


def measure(parts: list[str], large: Path, giant: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        # The masks and features made here must never reach the user's own.
        for name in ("RECONMIL_CACHE", "RECONMIL_DATA", "NAPARI_CONFIG"):
            os.environ[name] = str(Path(folder) / name)
        os.environ["NAPARI_CONFIG"] += ".yaml"
        from viewer_reading import reading
        from viewer_window import in_window

        is_reading = parts == ["reading"]
        for row in reading(large) if is_reading else in_window(parts, large, giant, Path(folder)):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
