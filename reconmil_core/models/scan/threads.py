"""Share a kernel's work among torch's own threads.

After each operation torch's OpenMP workers may spin for milliseconds, waiting for the next. A
second pool, Numba's or Python's, would have to fight them for the cores.
"""

import ctypes
import functools
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def run_in_threads(kernel: Callable[..., None], calls: Sequence[tuple[Any, ...]]) -> None:
    """Call a kernel that releases the GIL with each tuple of arguments, side by side."""
    waiting = iter(calls)
    errors: list[BaseException] = []

    def work(_: object = None) -> None:
        try:
            for arguments in waiting:
                _run_without_denormals(kernel, arguments)
        except BaseException as error:  # Nothing, not even Ctrl-C, can be raised through C.
            errors.append(error)

    if len(calls) > 1:
        if start_team := _openmp_parallel():
            start_team(_Callback(work), None, torch.get_num_threads(), 0)
        else:
            with ThreadPoolExecutor(len(calls)) as pool:
                pool.map(work, calls)
    work()
    if errors:
        raise errors[0]


@functools.cache
def _openmp_parallel() -> Any:
    """The entry point that `#pragma omp parallel` compiles to, if torch's runtime has it."""
    return getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


def _run_without_denormals(kernel: Callable[..., None], arguments: tuple[Any, ...]) -> None:
    """States and gradients decay through the denormals, which some processors crawl through."""
    was_flushing = sys.float_info.min / 2 == 0  # The mode is per thread, and torch has no getter.
    torch.set_flush_denormal(True)
    try:
        kernel(*arguments)
    finally:
        torch.set_flush_denormal(was_flushing)
