"""Threads that all slides share.

glibc gives new threads other heaps, and each heap keeps some of what was freed on it. With threads
of its own, every slide opened would grow the process.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

READ_THREADS = min(8, os.cpu_count() or 1)

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_threads(pool: str, task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Nothing still runs when this returns or raises. A task must not use its own `pool`."""
    if len(items) <= 1:
        return list(map(task, items))
    futures = [_pool(pool, os.getpid()).submit(task, item) for item in items]
    wait(futures)
    return [future.result() for future in futures]


@cache
def _pool(name: str, pid: int) -> ThreadPoolExecutor:
    """A forked process needs its own, as it inherits no threads."""
    return ThreadPoolExecutor(READ_THREADS, name)
