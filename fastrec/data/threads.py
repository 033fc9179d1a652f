"""Works on several columns at once. Arrow and NumPy release the GIL, so threads are enough."""

import contextlib
import contextvars
import ctypes
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

MOST_THREADS = 8
LEAST_ENTRIES = 10_000  # with fewer, handing out the work takes longer than doing it

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_threads(work: Callable[[Item], Result], items: Iterable[Item], entries: int) -> list[Result]:
    """`work(item)` for each item, in order. `entries` is about how many each call handles."""
    if entries < LEAST_ENTRIES:
        return [work(item) for item in items]
    context = contextvars.copy_context()  # so that messages spell options as the caller does
    with ThreadPoolExecutor(min(MOST_THREADS, os.cpu_count() or 1)) as pool:
        return list(pool.map(lambda item: context.copy().run(work, item), items))


def prefetched(items: Iterator[Item]) -> Iterator[Item]:
    """The same items. From the third on, each is made in another thread while the caller works on
    the one before. So a small source starts no thread."""
    context = contextvars.copy_context()

    def take() -> list[Item]:
        return list(itertools.islice(items, 1))

    yield from take()
    ahead = take()
    with ThreadPoolExecutor(1) as pool:
        while ahead:
            coming = pool.submit(context.run, take)
            yield ahead.pop()
            ahead = coming.result()


def release_memory() -> None:
    """Returns to the system what worker threads have freed, since the allocators would keep it
    for those threads, where training cannot use it."""
    pa.default_memory_pool().release_unused()
    with contextlib.suppress(AttributeError):  # only glibc has this call
        ctypes.CDLL(None).malloc_trim(0)
