"""Runs work in threads. Arrow and NumPy release the GIL, so no processes are needed."""

import contextlib
import contextvars
import ctypes
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

MAX_THREADS = 8
MIN_PARALLEL_SIZE = 10_000  # entries an item; below this, threads cost more than they save


def thread_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], item_size: int
) -> list[Result]:
    """Returns `function(item)` for each item, in order, using threads if the items are large.

    `item_size` is about how many entries one call handles.
    """
    if item_size < MIN_PARALLEL_SIZE:
        return [function(item) for item in items]
    context = contextvars.copy_context()  # so that messages spell options as the caller does
    with ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1)) as pool:
        return list(pool.map(lambda item: context.copy().run(function, item), items))


def prefetch[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Yields the same items, computing the next one in a thread while the caller has the last.

    The first two are computed in the caller's thread, so an iterator of one item starts no thread.
    """
    context = contextvars.copy_context()

    def fetch() -> list[Item]:
        """Returns a list of the next item, or an empty list at the end."""
        return list(itertools.islice(items, 1))

    yield from fetch()
    ready = fetch()
    with ThreadPoolExecutor(1) as pool:
        while ready:
            pending = pool.submit(context.run, fetch)
            yield ready.pop()
            ready = pending.result()


def release_memory() -> None:
    """Returns to the system the memory that worker threads have freed.

    The allocators would keep it in those threads' arenas, where training cannot use it.
    """
    pa.default_memory_pool().release_unused()
    with contextlib.suppress(AttributeError):  # only glibc has this call
        ctypes.CDLL(None).malloc_trim(0)
