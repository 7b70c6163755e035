"""The viewer's speed and memory, beside napari-wsi, as a Markdown table.

python benchmarks/viewer.py LARGE.svs GIANT.svs [--parts reading,opening,jobs,what-if,memory]

benchmarks/large_slide.py writes both slides: one of its default size, and one of 100,000 x 80,000
at about 0.5 µm a pixel. It needs napari-wsi, a display, and the ResNet-50 encoder.
"""

import argparse
import os
import tempfile
from pathlib import Path

PARTS = ("reading", "opening", "jobs", "what-if", "memory")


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

    print("| What | Measured | Target |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        # The masks and features made here must never reach the user's own.
        for name in ("RECONMIL_CACHE", "RECONMIL_DATA", "NAPARI_CONFIG"):
            os.environ[name] = str(Path(folder) / name)
        os.environ["NAPARI_CONFIG"] += ".yaml"
        from viewer_reading import reading
        from viewer_window import in_window

        rows = [reading(large)] if "reading" in parts else []
        if in_viewer := [part for part in parts if part != "reading"]:
            rows.append(in_window(in_viewer, large, giant, Path(folder)))
        for part in rows:
            for row in part:
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
