"""A quick hash of a slide's content, whatever its name and place."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from reconmil_core.slides.discovery import slide_files

# A file is hashed whole up to their product, and in evenly spread samples beyond it.
N_SAMPLES = 256
SAMPLE_BYTES = 32 * 2**10


def fingerprint(path: Path, tile_byte_counts: Iterable[Sequence[int]]) -> str:
    digest = hashlib.sha256()
    for file_digest in sorted(_file_digest(file) for file in slide_files(path)):
        digest.update(file_digest)
    # A compressed tile that changes nearly always changes its length.
    for counts in tile_byte_counts:
        digest.update(np.array(counts, "<u8").tobytes())
    return digest.hexdigest()[:32]


def _file_digest(path: Path) -> bytes:
    size = path.stat().st_size
    digest = hashlib.sha256(size.to_bytes(8, "little"))
    with path.open("rb") as file:
        if size <= N_SAMPLES * SAMPLE_BYTES:
            digest.update(file.read())
        else:
            for sample in range(N_SAMPLES):
                file.seek(sample * (size - SAMPLE_BYTES) // (N_SAMPLES - 1))
                digest.update(file.read(SAMPLE_BYTES))
    return digest.digest()
